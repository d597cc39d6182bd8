"""One card and its partitions, joined with whoever holds them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from core.config import Sharing
from core.devices import TaintRule, card_name_of, partition_name, without_replica
from core.fleet.snapshot import Holding
from core.fleet.taints import RuleTaint, repelled, taints_of
from core.report import CardReport, Door, PartitionReport


@dataclass(frozen=True)
class CardHolder:
    """A claim and its pods or, under the device-plugin API, one pod."""

    claim: str | None
    pods: tuple[str, ...]
    shares: int
    admin_access: bool = False
    memory_bytes: int = 0
    resource: str | None = None
    """The extended resource by which its pod asked, if it did not ask by a claim of its own."""
    pod_groups: tuple[str, ...] = ()


@dataclass(frozen=True)
class Tainting:
    """The DeviceTaintRules of a node's pool, and the names of its published devices."""

    rules: Sequence[TaintRule]
    names: Sequence[str]


@dataclass(frozen=True)
class Use:
    """Of a whole card, or of one partition."""

    sharing: str | None
    replicas: int
    memory_bytes: int | None
    holders: tuple[CardHolder, ...]
    offered: bool
    known: bool
    """False if claims may not be read."""
    divided: bool = False
    """Partitions stand in the way of having it whole."""
    taints: tuple[RuleTaint, ...] = ()
    untainted: int | None = None
    """How many more replicas the rules let claims have, if any rule keeps claims away."""

    @property
    def held(self) -> int | None:
        return sum(holder.shares for holder in self.holders) if self.known else None

    @property
    def free(self) -> int:
        taken = sum(holder.memory_bytes for holder in self.holders)
        used_up = self.sharing == Sharing.MEMORY.value and taken >= (self.memory_bytes or 0)
        if self.held is None or self.divided or used_up or not self.offered:
            return 0
        left = max(self.replicas - self.held, 0)
        return left if self.untainted is None else min(left, self.untainted)


@dataclass(frozen=True)
class PartitionStatus:
    partition: PartitionReport
    """One that is made on demand has an empty UUID, and is listed only while a claim has it."""
    use: Use


@dataclass(frozen=True)
class CardStatus:
    card: CardReport
    use: Use
    partitions: tuple[PartitionStatus, ...]
    tainted: bool
    """Rules leave nothing of it to claims without a toleration."""

    @property
    def device_names(self) -> list[str]:
        return [self.card.name, *(each.partition.name for each in self.partitions)]


def card_status(
    card: CardReport,
    holdings: Mapping[str, Sequence[Holding]],
    serving: bool,
    claims_known: bool,
    tainting: Tainting,
) -> CardStatus:
    """`holdings` are the node's, by device name."""
    names = [name for name in tainting.names if card_name_of(name) == card.name]

    def use(device: CardReport | PartitionReport, memory_bytes: int | None) -> Use:
        held, own = holdings.get(device.name, ()), [it for it in names if without_replica(it) == device.name]
        pods = Counter(device.pods).items()
        holders = (
            *by_claim(held),
            *(CardHolder(None, (pod,), n, resource=device.resource) for pod, n in pods),
        )
        offered = serving and card.api is not Door.NONE and not (card.problem or device.problem)
        known = claims_known or card.api is not Door.DRA
        taints = taints_of(tainting.rules, own)
        untainted = _untainted(device, own, repelled(taints), held)
        return Use(
            device.sharing, device.replicas, memory_bytes, holders, offered, known, False, taints, untainted
        )

    sizes = {profile.name: profile.memory_bytes for profile in card.profiles}
    parts = {it.name: it for it in (*_made_on_demand(card, list(holdings)), *card.partitions)}
    in_order = sorted(parts.values(), key=lambda it: it.slices.start)
    partitions = tuple(PartitionStatus(it, use(it, sizes.get(it.profile))) for it in in_order)
    # A partition that could be made has no entry of its own, so its taints show on the card.
    taints = taints_of(tainting.rules, [name for name in names if without_replica(name) not in parts])
    whole = replace(use(card, card.memory_bytes), divided=bool(partitions), taints=taints)
    if card.on_demand:
        tainted = bool(names) and repelled(taints_of(tainting.rules, names)) == set(names)
    else:
        tainted = all(it.untainted == 0 for it in [part.use for part in partitions] or [whole])
    return CardStatus(card, whole, partitions, tainted)


def by_claim(holdings: Sequence[Holding]) -> tuple[CardHolder, ...]:
    groups = defaultdict[CardHolder, list[Holding]](list)
    for it in holdings:
        groups[CardHolder(it.claim, it.pods, 0, it.admin_access, 0, it.resource, it.pod_groups)].append(it)
    return tuple(
        # Admin access takes nothing from anyone.
        holder
        if holder.admin_access
        else replace(
            holder, shares=sum(it.shares for it in own), memory_bytes=sum(it.memory_bytes for it in own)
        )
        for holder, own in groups.items()
    )


def _untainted(
    device: CardReport | PartitionReport, names: Sequence[str], barred: set[str], held: Sequence[Holding]
) -> int | None:
    """Claims get the device by its own name only while it lists no free replica."""
    if not barred:
        return None
    taken = {holding.device for holding in held if not holding.admin_access}
    if free_replicas := set(names) - taken - {device.name}:
        return len(free_replicas - barred)
    return device.replicas if device.name in set(names) - barred else 0


def _made_on_demand(card: CardReport, held: Sequence[str]) -> Iterator[PartitionReport]:
    """A partition's device name ends in its profile's ID and its first slice."""
    for profile in card.profiles if card.on_demand else ():
        pattern = re.escape(partition_name(card.name, "")) + f".+-{profile.id}-([0-9]{{1,2}})"
        for found in filter(None, (re.fullmatch(pattern, name) for name in held)):
            start = int(found[1])
            yield PartitionReport(found[0], profile.name, range(start, start + profile.memory_slices), "")
