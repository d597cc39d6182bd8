"""What sysfs says about PCI devices, with or without a driver. Anything unreadable is simply unknown."""

import re
from pathlib import Path

from adapters.nvml.files import names_in, text_of

_DEVICES = "bus/pci/devices"
_NVIDIA = "0x10de"
_GPU_CLASSES = ("0x0300", "0x0302")  # VGA and 3D controllers
_NVSWITCH_CLASSES = ("0x0680",)  # Other bridges
_BUS_ID = re.compile(r"([0-9a-f]+):([0-9a-f]{2}:[0-9a-f]{2}\.[0-9a-f])")
_ROOT_AND_BRIDGES = re.compile(r"/(pci[0-9a-f]+:[0-9a-f]{2}(?:/.+)?)/[^/]+$")


def nvidia_cards_present(sys_root: Path = Path("/sys")) -> bool:
    devices = sys_root / _DEVICES
    return any(_is_nvidia(devices / bus_id, _GPU_CLASSES) for bus_id in names_in(devices))


def is_nvswitch(bus_id: str, sys_root: Path) -> bool:
    return _is_nvidia(sys_root / _DEVICES / bus_id, _NVSWITCH_CLASSES)


def kernel_form(bus_id: str) -> str | None:
    """NVML writes 00000000:3B:00.0 where the kernel writes 0000:3b:00.0."""
    match = _BUS_ID.fullmatch(bus_id.lower())
    return f"{int(match[1], 16):04x}:{match[2]}" if match else None


def path_to(bus_id: str, sys_root: Path) -> tuple[str, ...]:
    """The PCIe root and each bridge below it. On Hyper-V and some Arm machines the root lies deeper."""
    try:
        match = _ROOT_AND_BRIDGES.search(str((sys_root / _DEVICES / bus_id).readlink()))
    except OSError:
        return ()
    return tuple(match[1].split("/")) if match else ()


def numa_node(bus_id: str, sys_root: Path) -> int | None:
    """The kernel writes -1 on a machine without NUMA."""
    text = text_of(sys_root / _DEVICES / bus_id / "numa_node")
    return int(text) if text.isdecimal() else None


def drm_nodes(bus_id: str, sys_root: Path) -> list[str]:
    return names_in(f"{sys_root}/{_DEVICES}/{bus_id}/drm")


def _is_nvidia(device: Path, classes: tuple[str, ...]) -> bool:
    return text_of(device / "vendor") == _NVIDIA and text_of(device / "class").startswith(classes)
