"""The sizes of partition that a card offers, named as NVIDIA's tools name them."""

import math
from contextlib import suppress
from typing import Any

from adapters.nvml.device import Device
from adapters.nvml.errors import Invalid
from core.mig import Profile
from core.problems import NotSupported

_MIB, _GIB = 1024**2, 1024**3
# A profile is asked for by one of these indexes, and goes by another number, its ID, from then on.
_INDEXES = range(18)
_SUFFIXES = {
    7: "+me",
    8: "+me",
    10: "+gfx",
    11: "+gfx",
    12: "+gfx",
    13: "-me",
    14: "-me",
    15: "+me.all",
    16: "+me.all",
    17: "+gfx",
}
_FIRST_VERSION = 1


def read_profiles(device: Device) -> tuple[Profile, ...]:
    """Smallest first."""
    memory = device.call("nvmlDeviceGetMemoryInfo")  # Without it, NVML fails every query about profiles too.
    by_name: dict[str, Profile] = {}
    for index in _INDEXES:
        with suppress(NotSupported, Invalid):
            if profile := _read(device, index, memory["total"]):
                by_name.setdefault(profile.name, profile)
    if not by_name:
        raise NotSupported(f"GPU {device.index} lists no MIG profile")
    return tuple(sorted(by_name.values(), key=lambda p: (p.compute_slices, p.memory_slices, p.name)))


def _read(device: Device, index: int, card_bytes: int) -> Profile | None:
    info = device.call("nvmlDeviceGetGpuInstanceProfileInfo", index, _FIRST_VERSION)
    placements = device.call("nvmlDeviceGetGpuInstancePossiblePlacements", info["id"])
    if not placements:
        return None
    return Profile(
        name=_name(index, info, card_bytes),
        id=info["id"],
        compute_slices=info["sliceCount"],
        memory_slices=placements[0]["size"],
        starts=tuple(sorted(placement["start"] for placement in placements)),
        most=info["instanceCount"],
        memory_bytes=info["memorySizeMB"] * _MIB,
        multiprocessors=info["multiprocessorCount"],
        copy_engines=info["copyEngineCount"],
        decoders=info["decoderCount"],
        encoders=info["encoderCount"],
        jpeg_engines=info["jpegCount"],
        ofa_engines=info["ofaCount"],
    )


def _name(index: int, info: dict[str, Any], card_bytes: int) -> str:
    """Halves round up, as Python's own rounding would not: half of an H200's 141 GiB is 71."""
    eighths = math.ceil(info["memorySizeMB"] * _MIB * 8 / card_bytes)
    gigabytes = (eighths * math.ceil(card_bytes / _GIB) + 4) // 8
    return f"{info['sliceCount']}g.{gigabytes}gb{_SUFFIXES.get(index, '')}"
