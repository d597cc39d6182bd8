"""Gives each simulated model the PCI ids of the real one.

Like the sensors' figures, they are kept out of `Model`, so that a stored GPU outlasts an upgrade.
"""

from typing import NamedTuple

from adapters.fake_gpu.models import MODELS, Model

_NVIDIA = 0x10DE

# The device, and the subsystem of NVIDIA's own board.
_BY_MODEL = {
    "k80": (0x102D, 0x106C),
    "p4": (0x1BB3, 0x11D8),
    "p40": (0x1B38, 0x11D9),
    "p100": (0x15F8, 0x118F),
    "v100": (0x1DB1, 0x1212),
    "v100-32gb": (0x1DB5, 0x1249),
    "v100-pcie": (0x1DB4, 0x1214),
    "t4": (0x1EB8, 0x12A2),
    "a10": (0x2236, 0x1482),
    "a10g": (0x2237, 0x152F),
    "a30": (0x20B7, 0x1532),
    "a100-40gb": (0x20B0, 0x134F),
    "a100-80gb": (0x20B2, 0x1463),
    "a100-80gb-pcie": (0x20B5, 0x1533),
    "l4": (0x27B8, 0x16CA),
    "l40s": (0x26B9, 0x1851),
    "rtx3090": (0x2204, 0x147D),
    "rtx4090": (0x2684, 0x165B),
    "h100": (0x2330, 0x16C1),
    "h100-nvl": (0x2321, 0x1839),
    "h200": (0x2335, 0x18BE),
    "b200": (0x2901, 0x1999),
    "gb10": (0x2E12, 0x21EC),
}


class PciIds(NamedTuple):
    """Each has the vendor in its low half, as in NVML."""

    device: int
    subsystem: int


def pci_ids_of(model: Model) -> PciIds:
    """Return a model's ids. A custom GPU has those of the model that it is most like."""
    device, subsystem = _BY_MODEL[max(MODELS, key=lambda name: _likeness(MODELS[name], model))]
    return PciIds(device << 16 | _NVIDIA, subsystem << 16 | _NVIDIA)


def _likeness(one: Model, other: Model) -> tuple[bool, ...]:
    return (
        one.compute_capability == other.compute_capability,
        one.brand == other.brand,
        one.mig_profiles == other.mig_profiles,
        one.product_name == other.product_name,
        one.nvlinks == other.nvlinks and one.nvswitch == other.nvswitch,
        one.memory_mib == other.memory_mib,
    )
