"""Steers the scheduler of Kubernetes 1.34, with consumable capacity on, round kubernetes#133705.

For a request's nth device it also checks the capacity of the slice's nth, whichever that is, and crashes if
there is none. Roomy devices that no class selects always pass that check, and leave the right one to decide.
"""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from adapters.k8s.slice_layout import Part
from core.allocation.requests import MOST_DEVICES
from core.devices import PLACEHOLDER, SHARES, Attribute, Device, Taint, Version

FIXED_IN = (1, 35)

_NEUTRAL: dict[type, Attribute] = {bool: False, int: -1, str: "", Version: Version("0.0.0")}
_TAINT = Taint("gpudra.dev/placeholder")


def with_placeholders(parts: Sequence[Part], tainted: bool) -> list[Part]:
    """That scheduler may give one request several shares of a device, so each share counts."""
    shares = sum(int(device.capacity.get(SHARES, 1)) for part in parts for device in part.devices)
    return [_padded(part, number, min(shares, MOST_DEVICES), tainted) for number, part in enumerate(parts)]


def _padded(part: Part, number: int, length: int, tainted: bool) -> Part:
    devices = part.devices
    if not devices or any(device.counters for device in devices):
        return part
    model = replace(_as_roomy_as(devices), taints=(_TAINT,) * tainted)
    extra = tuple(replace(model, name=f"placeholder-{number}-{n}") for n in range(length))
    # A device that can fill up must not stand where it would be checked in place of another.
    leading = len(devices) > 1 and any(device.shareable for device in devices)
    return Part((*extra, *devices) if leading else (*devices, *extra[len(devices) :]))


def _as_roomy_as(devices: Sequence[Device]) -> Device:
    # A selector that meets a missing attribute stops its pod everywhere.
    attributes = {name: _NEUTRAL[type(value)] for it in devices for name, value in it.attributes.items()}
    capacity: dict[str, Fraction] = {}
    for name, amount in (each for device in devices for each in device.capacity.items()):
        if not name.startswith("memorySlice"):  # A device has no room for them too.
            capacity[name] = max(amount, capacity.get(name, amount))
    return Device("", {**attributes, "type": PLACEHOLDER}, capacity)
