"""Steers the scheduler of Kubernetes 1.34, with consumable capacity on, round kubernetes#133705.

For a request's nth device it also checks the capacity of the slice's nth, whichever that is, and crashes if
there is none. Roomy devices that no class selects always pass that check, and leave the right one to decide.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction

from core.allocation.requests import MOST_DEVICES
from core.devices import PLACEHOLDER, SHARES, Attribute, Device, Feature, Taint, Version
from core.releases import WRONG_DEVICE_CHECKED, Release
from core.slice_support import ALWAYS_FIT_ONE_SLICE, SliceSupport

_NEUTRAL: dict[type, Attribute] = {bool: False, int: -1, str: "", Version: Version("0.0.0")}
_TAINT = Taint("gpudra.dev/placeholder")


def scheduler_checks_wrong_device(
    support: SliceSupport, kubelet_release: Callable[[], Release | None]
) -> bool:
    """Return whether the scheduler may have the bug. The kubelet is asked for only if that matters."""
    if WRONG_DEVICE_CHECKED.needs not in support.features:
        return False
    # In an upgrade the scheduler may be a release behind the API server, but never behind a kubelet.
    major, minor, *_ = support.release
    kubelet = kubelet_release()
    oldest = max((major, minor - 1, 0), kubelet) if kubelet else support.release
    return any(map(WRONG_DEVICE_CHECKED.mended_in, (support.release, oldest)))


def placeholders_needed(devices: Sequence[Device]) -> int:
    """Return how many must lead each slice: as many as one request could get, or none if all are alike."""
    if all(it.capacity == devices[0].capacity and not (it.shareable or it.counters) for it in devices):
        return 0 if len(devices) <= ALWAYS_FIT_ONE_SLICE else MOST_DEVICES
    # That scheduler may give one request several shares of a device, so each share counts.
    return min(sum(int(device.capacity.get(SHARES, 1)) for device in devices), MOST_DEVICES)


def with_placeholders(
    devices: tuple[Device, ...], slice_number: int, count: int, support: SliceSupport
) -> tuple[Device, ...]:
    """Return one slice's devices, led by this many placeholders. A slice without devices gets none."""
    if not (count and devices):
        return devices
    taints = (_TAINT,) if Feature.DEVICE_TAINTS in support.features else ()
    model = replace(_as_roomy_as(devices), taints=taints)
    return (*(replace(model, name=f"placeholder-{slice_number}-{n}") for n in range(count)), *devices)


def _as_roomy_as(devices: Sequence[Device]) -> Device:
    # A selector that meets a missing attribute stops its pod everywhere.
    attributes = {name: _NEUTRAL[type(value)] for it in devices for name, value in it.attributes.items()}
    capacity: dict[str, Fraction] = {}
    for name, amount in (each for device in devices for each in device.capacity.items()):
        if not name.startswith("memorySlice"):  # A device has no room for them too.
            capacity[name] = max(amount, capacity.get(name, amount))
    return Device("", {**attributes, "type": PLACEHOLDER}, capacity)
