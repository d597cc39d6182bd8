"""What an Xid does to a simulated card, and what the card then says of itself."""

from dataclasses import replace

from adapters.fake_gpu.state import SimulatedCard
from core.cards import Vitals
from core.driver_versions import is_older

_OFF_THE_BUS = 79
_ASK_FOR_A_RESET = frozenset({46, 48, 62, 64, 74, 95, 110, 119, 120, 136, 140, 143, 155, 156, 158})
_UNCORRECTED = frozenset({48, 94, 95, 140})
# There is no clock here, so a card is taken to have worked for a while before each Xid.
_MILLIJOULES_PER_XID = 1_000_000

_VOLTA, _AMPERE = (7, 0), (8, 0)
# Driver 550 has no recovery action, and NVIDIA's bindings for 560 do not know of one.
_FIRST_WITH_RECOVERY_ACTION = 565


def struck(card: SimulatedCard, number: int, confined: bool) -> SimulatedCard:
    """An Xid that is `confined` to one GPU instance leaves the rest of the card sound."""
    wear = replace(
        card.wear,
        needs_reset=card.wear.needs_reset or (number in _ASK_FOR_A_RESET and not confined),
        uncorrected_errors=card.wear.uncorrected_errors + (number in _UNCORRECTED and not confined),
        millijoules=card.wear.millijoules + _MILLIJOULES_PER_XID,
    )
    return replace(card, wear=wear, lost=card.lost or number == _OFF_THE_BUS)


def has_recovery_action(driver_version: str) -> bool:
    return not is_older(driver_version, _FIRST_WITH_RECOVERY_ACTION)


def vitals_of(card: SimulatedCard) -> Vitals:
    """Older cards say less, and the oldest nothing at all about having been reset."""
    model, wear = card.hardware.model, card.wear
    remaps_rows = model.ecc and model.compute_capability >= _AMPERE and not card.mig_instances
    # NVML never gives an energy count of 0.
    return Vitals(
        needs_reset=wear.needs_reset if model.compute_capability >= _AMPERE else None,
        uncorrected_errors=wear.uncorrected_errors if model.ecc else None,
        remap_failed=card.worn_out if remaps_rows else None,
        odometer=max(wear.millijoules, 1) if model.compute_capability >= _VOLTA else None,
        persistent=card.hardware.persistence_mode,
    )
