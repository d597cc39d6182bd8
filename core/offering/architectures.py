"""What a card can do where asking would change it. All else is learnt from the card itself."""

from dataclasses import dataclass
from typing import assert_never

from core.cards import Card
from core.node.inventory import NodeDevice
from core.records import DeviceKind


@dataclass(frozen=True)
class Abilities:
    switches_mig_live: bool = True
    """Without a reset."""
    modern_mps: bool = True
    """Thread limits, memory limits and several users at once."""
    most_mps_clients: int = 48


_BEFORE_VOLTA = Abilities(switches_mig_live=False, modern_mps=False, most_mps_clients=16)
_BEFORE_HOPPER = Abilities(switches_mig_live=False)
# An architecture that is not listed is newer than all that are.
_BY_ARCHITECTURE: dict[str | None, Abilities] = {
    None: _BEFORE_VOLTA,
    **dict.fromkeys(("Kepler", "Maxwell", "Pascal"), _BEFORE_VOLTA),
    **dict.fromkeys(("Volta", "Turing", "Ampere", "Ada Lovelace"), _BEFORE_HOPPER),
}


def abilities(card: Card) -> Abilities:
    return _BY_ARCHITECTURE.get(card.architecture, Abilities())


def most_mps_clients(device: NodeDevice) -> int:
    """A partition serves fewer, in proportion to its size."""
    most = abilities(device.card).most_mps_clients
    match device.kind:
        case DeviceKind.GPU:
            return most
        case DeviceKind.MIG:
            size = device.mig_placement.profile.compute_slices
            return most * size // max((it.compute_slices for it in device.card.mig_profiles), default=size)
        case _:
            assert_never(device.kind)
