"""Steers the scheduler of Kubernetes 1.34, with consumable capacity on, round kubernetes#133705.

For a request's nth device it also checks the capacity of the slice's nth, whichever that is, and crashes if
there is none. Roomy devices that no class selects always pass that check, and leave the right one to decide.
"""

from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from adapters.k8s.slice_layout import ALWAYS_FIT_ONE_SLICE, Part
from core.allocation.requests import MOST_DEVICES
from core.devices import PLACEHOLDER, SHARES, Attribute, Device, Taint, Version

_NEUTRAL: dict[type, Attribute] = {bool: False, int: -1, str: "", Version: Version("0.0.0")}
_TAINT = Taint("gpudra.dev/placeholder")


def placeholders_needed(devices: Sequence[Device]) -> int:
    """Return how many must lead each slice: as many as one request could get, or none if all are alike."""
    if all(it.capacity == devices[0].capacity and not (it.shareable or it.counters) for it in devices):
        return 0 if len(devices) <= ALWAYS_FIT_ONE_SLICE else MOST_DEVICES
    # That scheduler may give one request several shares of a device, so each share counts.
    return min(sum(int(device.capacity.get(SHARES, 1)) for device in devices), MOST_DEVICES)


def with_placeholders(parts: Sequence[Part], count: int, tainted: bool) -> list[Part]:
    return [_padded(part, number, count, tainted) for number, part in enumerate(parts)]


def _padded(part: Part, number: int, count: int, tainted: bool) -> Part:
    if not (count and part.devices):
        return part
    model = replace(_as_roomy_as(part.devices), taints=(_TAINT,) * tainted)
    leading = (replace(model, name=f"placeholder-{number}-{n}") for n in range(count))
    return replace(part, devices=(*leading, *part.devices))


def _as_roomy_as(devices: Sequence[Device]) -> Device:
    # A selector that meets a missing attribute stops its pod everywhere.
    attributes = {name: _NEUTRAL[type(value)] for it in devices for name, value in it.attributes.items()}
    capacity: dict[str, Fraction] = {}
    for name, amount in (each for device in devices for each in device.capacity.items()):
        if not name.startswith("memorySlice"):  # A device has no room for them too.
            capacity[name] = max(amount, capacity.get(name, amount))
    return Device("", {**attributes, "type": PLACEHOLDER}, capacity)
