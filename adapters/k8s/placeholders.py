"""Steers the scheduler of Kubernetes 1.34 round kubernetes#133705.

For a request's nth device it also checks the capacity of the slice's nth, whichever that is. So one full or
small device at the head of a slice keeps claims from all the others. Roomy devices that no class selects,
put first, always pass that check, and leave the right one to decide.
"""

from collections.abc import Sequence
from fractions import Fraction

from core.allocation.requests import MOST_DEVICES
from core.devices import Attribute, Device, Taint, Version

FIXED_IN = (1, 35)

_NEUTRAL: dict[type, Attribute] = {bool: False, int: -1, str: "", Version: Version("0.0.0")}
_TAINT = Taint("gpudra.dev/placeholder")


def with_placeholders(devices: Sequence[Device], slice_number: int, tainted: bool) -> tuple[Device, ...]:
    if len(devices) < 2 or not any(device.shareable for device in devices):
        return tuple(devices)
    # A selector that meets a missing attribute stops its pod everywhere.
    attributes = {name: _NEUTRAL[type(value)] for it in devices for name, value in it.attributes.items()}
    capacity: dict[str, Fraction] = {}
    for name, amount in (each for device in devices for each in device.capacity.items()):
        if not name.startswith("memorySlice"):  # There is no room for them.
            capacity[name] = max(amount, capacity.get(name, amount))
    names = (f"placeholder-{slice_number}-{n}" for n in range(min(len(devices), MOST_DEVICES)))
    attributes["type"] = "placeholder"
    return *(Device(name, attributes, capacity, taints=(_TAINT,) * tainted) for name in names), *devices
