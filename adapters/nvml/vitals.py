"""What a card says of its own health."""

from contextlib import suppress
from dataclasses import replace

from adapters.nvml.device import Device
from core.cards import Vitals
from core.problems import NotSupported

_RECOVERY_ACTION_FIELD = 230
# Reset, reboot, drain and reset, bus reset, system reboot. The other actions concern peers, not the card.
_RESETS = (1, 2, 4, 6, 7)
_UNCORRECTED, _SINCE_RESET = 1, 0


def read_vitals(device: Device) -> Vitals:
    rows = device.ask("nvmlDeviceGetRemappedRows")
    vitals = Vitals(
        needs_reset=_needs_reset(device),
        uncorrected_errors=device.ask("nvmlDeviceGetTotalEccErrors", _UNCORRECTED, _SINCE_RESET),
        remap_failed=bool(rows[3]) if rows else None,  # After corrected, uncorrected and pending.
        odometer=device.ask("nvmlDeviceGetTotalEnergyConsumption"),
    )
    if vitals == Vitals():
        # A card that is off the bus may fail every query with Unknown Error, which is no answer.
        with suppress(NotSupported):
            device.compute_mode()
    persistence = device.ask("nvmlDeviceGetPersistenceMode")
    return replace(vitals, persistent=None if persistence is None else bool(persistence))


def _needs_reset(device: Device) -> bool | None:
    """A driver that lacks the field lets the call succeed, and gives the field a status of its own."""
    fields = device.ask("nvmlDeviceGetFieldValues", [_RECOVERY_ACTION_FIELD])
    return fields[0]["value"]["uiVal"] in _RESETS if fields and not fields[0]["nvmlReturn"] else None
