"""Applies the config's `sharing` entries to a node's devices, as far as they can be met."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from core.config import Config, Replication, Sharing
from core.offering.architectures import abilities, most_mps_clients
from core.offering.offers import Offer, by_heading
from core.problems import Code, Problem
from core.report import Door

# The kubelet takes a resource's whole list in one message of at most 4 MiB.
MOST_UNITS = 60_000
# Each replica may have to be a device of its own, which the scheduler weighs for every pod.
MOST_REPLICA_DEVICES = 2048


def replicate(whole: Sequence[Offer], config: Config) -> tuple[list[Offer], list[Problem]]:
    """Also returns each thing that an entry says and this node cannot do."""
    offers = {offer.device.name: offer for offer in whole}
    shareable = [offer for offer in whole if offer.door is not Door.NONE and not offer.on_demand]
    problems: list[Problem] = []
    for entry in config.replications if whole else ():
        free = [o for o in shareable if o.resource == entry.resource and not offers[o.device.name].shared]
        chosen = _chosen(entry, free)
        problems += _unmet(entry, chosen, shareable)
        for offer in chosen:
            offers[offer.device.name], problem = _shared(offer, entry)
            problems += filter(None, [problem])
    for heading, group in by_heading(list(offers.values())).items():
        if excess := _excess(heading, group):
            problems.append(excess[1])
            offers |= {o.device.name: replace(o, replicas=min(o.replicas, excess[0])) for o in group}
    return list(offers.values()), problems


def _shared(offer: Offer, entry: Replication) -> tuple[Offer, Problem | None]:
    able, replicas, problem = abilities(offer.device.card), entry.replicas, None
    if entry.sharing is Sharing.MPS and not able.modern_mps:
        cause = f"{offer.device} stays whole, since MPS cannot limit its clients"
        return offer, _problem(cause, "Share it with sharing.timeSlicing")
    if entry.sharing is Sharing.MPS and replicas > most_mps_clients(offer.device):
        replicas = most_mps_clients(offer.device)
        cause = (
            f"{offer.device} has only {replicas} replicas, "
            f"since {entry.replicas} is more than the {replicas} clients that MPS serves on it"
        )
        problem = _problem(cause, f"Set replicas to {replicas} or fewer")
    resource = entry.rename or offer.resource
    return replace(
        offer, resource=resource, replicas=replicas, sharing=entry.sharing, one_each=entry.one_each
    ), problem


def _names(offer: Offer) -> set[str]:
    """A partition also goes by its card's names."""
    device = offer.device
    return {device.index, str(device.card.index), str(device.uuid).lower(), device.card.uuid.lower()}


def _chosen(entry: Replication, free: Sequence[Offer]) -> list[Offer]:
    if isinstance(entry.devices, tuple):
        return [offer for offer in free if _names(offer) & {name.lower() for name in entry.devices}]
    return list(free[: entry.devices])


def _unmet(entry: Replication, chosen: Sequence[Offer], shareable: Sequence[Offer]) -> Iterator[Problem]:
    resource, devices = entry.resource, entry.devices
    resources = sorted({offer.resource for offer in shareable})
    if resource not in resources:
        cause = f"The config shares {resource}, which this node does not have"
        yield _problem(cause, f"Name one that it has: {', '.join(resources) or 'there is none'}")
    elif isinstance(devices, tuple):
        indexes = ", ".join(offer.device.index for offer in shareable if offer.resource == resource)
        for name in (name for name in devices if not any(name.lower() in _names(offer) for offer in chosen)):
            cause = f"The config shares device {name} of {resource}, which is not there or is shared already"
            yield _problem(cause, f"Choose among the indexes {indexes}, each once")
    elif len(chosen) < (devices or 1):
        cause = f"The config shares {devices or 'all'} devices of {resource}, but only {len(chosen)} can be"
        yield _problem(cause, f"Set devices to {len(chosen)}" if chosen else "Remove that entry")


def _excess(heading: str, group: Sequence[Offer]) -> tuple[int, Problem] | None:
    """Too long a list would cost the node every card of the resource, so it is cut down instead."""
    most = MOST_REPLICA_DEVICES if group[0].door is Door.DRA else MOST_UNITS
    total, shared = sum(offer.replicas for offer in group), sum(offer.shared for offer in group)
    if total <= most or not shared:
        return None
    workable = max((most - len(group) + shared) // shared, 2)
    cause = f"{heading} would have {total:,} replicas, over the limit of {most:,}; each card has {workable}"
    return workable, _problem(cause, f"Set replicas to {workable} or fewer")


def _problem(cause: str, remedy: str) -> Problem:
    return Problem(Code.CONFIG_UNMET, cause, remedy)
