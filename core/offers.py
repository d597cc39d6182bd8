"""How a config divides a node's cards: through which API, under which name, and how many ways."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from core.cards import Card
from core.config import GPU_RESOURCE, Config, Replication, Rule
from core.inventory import Gpu
from core.problems import Code, Problem
from core.report import Door

# The kubelet takes a resource's whole list in one message of at most 4 MiB.
MOST_UNITS = 60_000
# Each replica may have to be a device of its own, which the scheduler weighs for every pod.
MOST_REPLICA_DEVICES = 2048


@dataclass(frozen=True)
class Offer:
    gpu: Gpu
    door: Door
    resource: str = GPU_RESOURCE
    replicas: int = 1

    @property
    def shared(self) -> bool:
        return self.replicas > 1


def choose_door(flag: Door | None, config: Config, dra_served: bool) -> tuple[Door, str]:
    """The API for cards that have no rule of their own, and the reason for it."""
    if flag:
        return flag, f"{flag}, because of --api"
    if config.has_plugin_keys:
        return Door.DEVICE_PLUGIN, "device-plugin, because the config has `flags`, `sharing` or `resources`"
    if not dra_served:
        return Door.DEVICE_PLUGIN, "device-plugin, because the cluster has no DRA"
    return Door.DRA, "dra, because the cluster has it and the config has none of the device plugin's keys"


def door_of(card: Card, config: Config, default: Door) -> Door:
    rule = next((rule for rule in config.rules if _meets(card, rule)), None)
    return rule.api if rule and rule.api else default


def plan_offers(gpus: Sequence[Gpu], config: Config, default: Door) -> tuple[list[Offer], list[Problem]]:
    """Also returns each thing that the config says and this node cannot do."""
    whole = [Offer(gpu, door_of(gpu.card, config, default), _resource_of(gpu.card, config)) for gpu in gpus]
    offers = {offer.gpu.name: offer for offer in whole}
    problems: list[Problem] = []
    for replication in config.replications:
        candidates = [o for o in whole if o.resource == replication.resource and o.door is not Door.NONE]
        free = [offer for offer in candidates if not offers[offer.gpu.name].shared]
        chosen = _chosen(replication, free)
        problems += _unmet(replication, chosen, whole) if gpus else ()
        for offer in chosen:
            resource = replication.rename or offer.resource
            offers[offer.gpu.name] = replace(offer, resource=resource, replicas=replication.replicas)
    workable, excesses = _within_limits(list(offers.values()))
    return workable, problems + excesses


def outcome(offers: Sequence[Offer]) -> str:
    """Such as "nvidia.com/gpu: 1 card x 4 = 4; DRA: 2 cards"."""
    parts = []
    for name, group in _by_heading(offers).items():
        counts = Counter(offer.replicas for offer in group)
        terms = [
            _cards(count) + (f" x {replicas}" if replicas > 1 else "") for replicas, count in counts.items()
        ]
        total = "" if set(counts) == {1} else f" = {sum(offer.replicas for offer in group)}"
        parts.append(f"{name}: {' + '.join(terms)}{total}")
    return "; ".join(parts) or "no cards"


def _by_heading(offers: Sequence[Offer]) -> dict[str, list[Offer]]:
    groups = defaultdict(list)
    for offer in offers:
        groups[{Door.DRA: "DRA", Door.NONE: "excluded"}.get(offer.door, offer.resource)].append(offer)
    return groups


def _meets(card: Card, rule: Rule) -> bool:
    return (
        rule.index in (None, card.index)
        and (rule.uuid is None or rule.uuid.lower() == card.uuid.lower())
        and (rule.product is None or _matches(rule.product, card))
    )


def _matches(pattern: str, card: Card) -> bool:
    # fnmatch would read the brackets in a product's name as a pattern.
    return fnmatchcase(card.product_name or "", re.sub(r"([?\[])", r"[\1]", pattern))


def _resource_of(card: Card, config: Config) -> str:
    return next((entry.resource for entry in config.patterns if _matches(entry.pattern, card)), GPU_RESOURCE)


def _names(offer: Offer) -> set[str]:
    return {str(offer.gpu.card.index), offer.gpu.card.uuid.lower()}


def _chosen(replication: Replication, free: Sequence[Offer]) -> list[Offer]:
    if isinstance(replication.devices, tuple):
        return [offer for offer in free if _names(offer) & {name.lower() for name in replication.devices}]
    return list(free[: replication.devices])


def _unmet(replication: Replication, chosen: Sequence[Offer], whole: Sequence[Offer]) -> Iterator[Problem]:
    resource, devices = replication.resource, replication.devices
    resources = sorted({offer.resource for offer in whole if offer.door is not Door.NONE})
    indexes = ", ".join(
        str(o.gpu.card.index) for o in whole if o.resource == resource and o.door is not Door.NONE
    )
    if resource not in resources:
        cause = f"The config shares {resource}, which this node does not have"
        yield Problem(
            Code.CONFIG_UNMET, cause, f"Name one that it has: {', '.join(resources) or 'there is none'}"
        )
    elif isinstance(devices, tuple):
        for name in (name for name in devices if not any(name.lower() in _names(offer) for offer in chosen)):
            cause = f"The config shares device {name} of {resource}, which is not there or is shared already"
            yield Problem(Code.CONFIG_UNMET, cause, f"Choose among the indexes {indexes}, each once")
    elif len(chosen) < (devices or 1):
        cause = f"The config shares {devices or 'all'} devices of {resource}, but only {len(chosen)} can be"
        yield Problem(
            Code.CONFIG_UNMET, cause, f"Set devices to {len(chosen)}" if chosen else "Remove that entry"
        )


def _within_limits(offers: Sequence[Offer]) -> tuple[list[Offer], list[Problem]]:
    """Too long a list would cost the node every card of the resource, so it is cut down instead."""
    most_replicas: dict[str, int] = {}
    problems = []
    for name, group in _by_heading(offers).items():
        most = MOST_REPLICA_DEVICES if group[0].door is Door.DRA else MOST_UNITS
        if (total := sum(offer.replicas for offer in group)) > most:
            shared = [offer.gpu.name for offer in group if offer.shared]
            workable = (most - len(group) + len(shared)) // len(shared)
            most_replicas |= dict.fromkeys(shared, workable)
            cause = (
                f"{name} would have {total:,} replicas, over the limit of {most:,}; each card has {workable}"
            )
            problems.append(Problem(Code.CONFIG_UNMET, cause, f"Set replicas to {workable} or fewer"))
    return [
        replace(o, replicas=min(o.replicas, most_replicas.get(o.gpu.name, o.replicas))) for o in offers
    ], problems


def _cards(count: int) -> str:
    return f"{count} card{'' if count == 1 else 's'}"
