"""One card and its partitions, joined with whoever holds them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from core.config import Sharing
from core.devices import partition_name
from core.fleet.snapshot import Holding
from core.report import CardReport, Door, PartitionReport


@dataclass(frozen=True)
class CardHolder:
    """A claim and its pods or, under the device-plugin API, one pod."""

    claim: str | None
    pods: tuple[str, ...]
    shares: int
    admin_access: bool = False
    memory_bytes: int = 0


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

    @property
    def held(self) -> int | None:
        return sum(holder.shares for holder in self.holders) if self.known else None

    @property
    def free(self) -> int:
        taken = sum(holder.memory_bytes for holder in self.holders)
        used_up = self.sharing == Sharing.MEMORY.value and taken >= (self.memory_bytes or 0)
        if self.held is None or self.divided or used_up or not self.offered:
            return 0
        return max(self.replicas - self.held, 0)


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

    @property
    def device_names(self) -> list[str]:
        return [self.card.name, *(each.partition.name for each in self.partitions)]


def card_status(
    card: CardReport, holdings: Mapping[str, Sequence[Holding]], serving: bool, claims_known: bool
) -> CardStatus:
    """`holdings` are the node's, by device name."""

    def use(device: CardReport | PartitionReport, memory_bytes: int | None) -> Use:
        pods = (CardHolder(None, (pod,), shares) for pod, shares in Counter(device.pods).items())
        holders = (*by_claim(holdings.get(device.name, ())), *pods)
        offered = serving and card.api is not Door.NONE and not (card.problem or device.problem)
        known = claims_known or card.api is not Door.DRA
        return Use(device.sharing, device.replicas, memory_bytes, holders, offered, known)

    sizes = {profile.name: profile.memory_bytes for profile in card.profiles}
    parts = {it.name: it for it in (*_made_on_demand(card, list(holdings)), *card.partitions)}.values()
    in_order = sorted(parts, key=lambda it: it.slices.start)
    partitions = tuple(PartitionStatus(it, use(it, sizes.get(it.profile))) for it in in_order)
    return CardStatus(card, replace(use(card, card.memory_bytes), divided=bool(partitions)), partitions)


def by_claim(holdings: Sequence[Holding]) -> tuple[CardHolder, ...]:
    groups = defaultdict(list)
    for holding in holdings:
        groups[holding.claim, holding.pods, holding.admin_access].append(holding)
    return tuple(
        # Admin access takes nothing from anyone.
        CardHolder(claim, pods, 0, True)
        if admin
        else CardHolder(claim, pods, sum(it.shares for it in own), False, sum(it.memory_bytes for it in own))
        for (claim, pods, admin), own in groups.items()
    )


def _made_on_demand(card: CardReport, held: Sequence[str]) -> Iterator[PartitionReport]:
    """A partition's device name ends in its profile's ID and its first slice."""
    for profile in card.profiles if card.on_demand else ():
        pattern = re.escape(partition_name(card.name, "")) + f".+-{profile.id}-([0-9]{{1,2}})"
        for found in filter(None, (re.fullmatch(pattern, name) for name in held)):
            start = int(found[1])
            yield PartitionReport(found[0], profile.name, range(start, start + profile.memory_slices), "")
