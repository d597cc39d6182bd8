"""The terms on which one card or partition is offered."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import assert_never

from core.config import GPU_RESOURCE, Sharing
from core.mig import Profile
from core.node.inventory import NodeDevice
from core.problems import Problem
from core.quantity import whole_mebibytes
from core.records import DeviceKind, Limits, MpsUse
from core.report import Door


@dataclass(frozen=True)
class Offer:
    device: NodeDevice
    door: Door
    resource: str = GPU_RESOURCE
    replicas: int = 1
    """When shared by memory, the most claims that it can serve."""
    sharing: Sharing = Sharing.TIME_SLICING
    one_each: bool = False
    """A container may not ask for several replicas."""
    on_demand: bool = False
    """Preparing it may make the partition, and switch the card's MIG mode."""
    fault: Problem | None = None
    """Why a card that no rule excludes cannot be had."""

    @property
    def shared(self) -> bool:
        return self.replicas > 1

    @property
    def mps(self) -> MpsUse | None:
        """The daemon that all who share it use."""
        if not self.shared:
            return None
        match self.sharing:
            case Sharing.TIME_SLICING:
                return None
            case Sharing.MPS:
                memory = self.device.memory_bytes
                limits = Limits(100 // self.replicas, memory and whole_mebibytes(memory // self.replicas))
            case Sharing.MEMORY:
                limits = Limits()  # Each claim brings its own.
            case _:
                assert_never(self.sharing)
        return MpsUse(f"shared-{self.device.name}", multi_user=True, limits=limits)


def mig_resource(profile: Profile) -> str:
    """Its name under migStrategy mixed."""
    return f"nvidia.com/mig-{profile.name.replace('+', '.')}"


def by_heading(offers: Sequence[Offer]) -> dict[str, list[Offer]]:
    groups = defaultdict(list)
    for offer in offers:
        groups[{Door.DRA: "DRA", Door.NONE: "not offered"}.get(offer.door, offer.resource)].append(offer)
    return groups


def outcome(offers: Sequence[Offer]) -> str:
    """Such as "nvidia.com/gpu: 1 card x 4 = 4; DRA: 2 cards"."""
    return "; ".join(f"{name}: {_sum(group)}" for name, group in by_heading(offers).items()) or "no cards"


def _sum(offers: Sequence[Offer]) -> str:
    on_demand = {offer.device.card.uuid for offer in offers if offer.on_demand}
    fixed = [offer for offer in offers if not offer.on_demand]
    kinds = Counter((_noun(offer.device.kind), _manner(offer)) for offer in fixed)
    if on_demand:
        kinds["card", " partitioned on demand"] = len(on_demand)
    terms = (f"{count} {noun}{'' if count == 1 else 's'}{manner}" for (noun, manner), count in kinds.items())
    countable = not on_demand and all(offer.sharing is not Sharing.MEMORY for offer in offers)
    total = sum(offer.replicas for offer in offers)
    return " + ".join(terms) + (f" = {total}" if countable and total > len(offers) else "")


def _noun(kind: DeviceKind) -> str:
    match kind:
        case DeviceKind.GPU:
            return "card"
        case DeviceKind.MIG:
            return "partition"
        case _:
            assert_never(kind)


def _manner(offer: Offer) -> str:
    if not offer.shared:
        return ""
    match offer.sharing:
        case Sharing.TIME_SLICING:
            return f" x {offer.replicas}"
        case Sharing.MPS:
            return f" under MPS x {offer.replicas}"
        case Sharing.MEMORY:
            return " shared by memory"
        case _:
            assert_never(offer.sharing)
