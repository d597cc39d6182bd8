"""Lists the GPU models that can be simulated, with their MIG profiles.

The profiles' sizes shift a little between real driver releases. docs/reference/simulated-gpus.md says how
well each figure is known.
"""

from dataclasses import dataclass, replace
from typing import Annotated

from adapters.fake_gpu.state_keys import KeyedProfile, key
from core.model.gpu import MigProfile

_MIB = 1024**2

# Gigabytes in the name, MiB, multiprocessors, copy engines, decoders, JPEG engines, OFA engines.
_Figures = tuple[int, int, int, int, int, int, int]
# Profile ID, compute slices, memory slices, starts, most at once.
_Shape = tuple[int, int, int, tuple[int, ...], int]

_SEVEN_SLICES: tuple[_Shape, ...] = (
    (19, 1, 1, (0, 1, 2, 3, 4, 5, 6), 7),
    (15, 1, 2, (0, 2, 4, 6), 4),
    (14, 2, 2, (0, 2, 4), 3),
    (9, 3, 4, (0, 4), 2),
    (5, 4, 4, (0,), 1),
    (0, 7, 8, (0,), 1),
)


@dataclass(frozen=True)
class Model:
    """Describes a GPU model. Each field declares its key in the state file."""

    product_name: Annotated[str, key("product_name")]
    brand: Annotated[str, key("brand")]
    architecture: Annotated[str, key("architecture")]
    compute_capability: Annotated[tuple[int, int], key("compute_capability")]
    memory_mib: Annotated[int | None, key("memory_mib")]
    """This is None for unified memory, where the query answers Not Supported."""
    time_slice_settable: Annotated[bool, key("time_slice_settable")] = True
    time_slice_readable: Annotated[bool, key("time_slice_readable")] = True
    nvlinks: Annotated[int, key("nvlinks")] = 0
    nvswitch: Annotated[bool, key("nvswitch")] = False
    addressing_mode: Annotated[str | None, key("addressing_mode")] = None
    ecc: Annotated[bool, key("ecc")] = True
    mig_profiles: Annotated[tuple[KeyedProfile, ...], key("mig_profiles")] = ()
    """The profiles are in order of size, smallest first."""

    @property
    def stores_mig_mode(self) -> bool:
        """Return whether MIG mode outlasts a reboot and changes only with a reset, as on Ampere."""
        return self.architecture == "Ampere"

    @property
    def reports_fabric(self) -> bool:
        """Return whether the GPU can say if its NVSwitch fabric is up, which takes Hopper or newer."""
        return self.nvswitch and self.compute_capability >= (9, 0)


def _profile(shape: _Shape, figures: _Figures) -> MigProfile:
    gb, mib, multiprocessors, copy_engines, decoders, jpeg, ofa = figures
    plain = MigProfile(f"{shape[1]}g.{gb}gb", *shape, mib * _MIB, multiprocessors, copy_engines, decoders)
    return replace(plain, jpeg_engines=jpeg, ofa_engines=ofa)


def _and_with_media(plain: MigProfile, profile_id: int) -> tuple[MigProfile, MigProfile]:
    """Return a profile and its +me form. That takes the GPU's only OFA engine, so only one can exist."""
    media = replace(
        plain, name=f"{plain.name}+me", id=profile_id, max_instances=1, jpeg_engines=1, ofa_engines=1
    )
    return plain, replace(media, decoders=plain.decoders or 1)


def _seven_slices(*rows: _Figures) -> tuple[MigProfile, ...]:
    smallest, *others = map(_profile, _SEVEN_SLICES, rows)
    return (*_and_with_media(smallest, 20), *others)


_A30 = (
    *_and_with_media(_profile((14, 1, 1, (0, 1, 2, 3), 4), (6, 5952, 14, 1, 1, 0, 0)), 21),
    *_and_with_media(_profile((5, 2, 2, (0, 2), 2), (12, 11968, 28, 2, 2, 0, 0)), 6),
    _profile((0, 4, 4, (0,), 1), (24, 24000, 56, 4, 4, 1, 1)),
)
_A100_40GB = _seven_slices(
    (5, 4864, 14, 1, 0, 0, 0),
    (10, 9856, 14, 1, 1, 0, 0),
    (10, 9856, 28, 2, 1, 0, 0),
    (20, 19968, 42, 3, 2, 0, 0),
    (20, 19968, 56, 4, 2, 0, 0),
    (40, 40192, 98, 7, 5, 1, 1),
)
_A100_80GB = _seven_slices(
    (10, 9728, 14, 1, 0, 0, 0),
    (20, 19968, 14, 1, 1, 0, 0),
    (20, 19968, 28, 2, 1, 0, 0),
    (40, 40192, 42, 3, 2, 0, 0),
    (40, 40192, 56, 4, 2, 0, 0),
    (80, 80896, 98, 7, 5, 1, 1),
)
_H100 = _seven_slices(
    (10, 9984, 16, 1, 1, 1, 0),
    (20, 20096, 26, 1, 1, 1, 0),
    (20, 20096, 32, 2, 2, 2, 0),
    (40, 40448, 60, 3, 3, 3, 0),
    (40, 40448, 64, 4, 4, 4, 0),
    (80, 81152, 132, 8, 7, 7, 1),
)
_H100_NVL = _seven_slices(
    (12, 11008, 16, 1, 1, 1, 0),
    (24, 22144, 26, 1, 1, 1, 0),
    (24, 22144, 32, 2, 2, 2, 0),
    (47, 47488, 60, 3, 3, 3, 0),
    (47, 47488, 64, 4, 4, 4, 0),
    (94, 95360, 132, 8, 7, 7, 1),
)
_H200 = _seven_slices(
    (18, 16384, 16, 1, 1, 1, 0),
    (35, 33024, 26, 1, 1, 1, 0),
    (35, 33024, 32, 2, 2, 2, 0),
    (71, 71168, 60, 3, 3, 3, 0),
    (71, 71168, 64, 4, 4, 4, 0),
    (141, 143360, 132, 8, 7, 7, 1),
)
_B200 = _seven_slices(
    (23, 20992, 18, 2, 1, 1, 0),
    (45, 45312, 30, 2, 1, 1, 0),
    (45, 45312, 36, 4, 2, 2, 0),
    (90, 91648, 72, 6, 3, 3, 0),
    (90, 91648, 72, 8, 4, 4, 0),
    (180, 182784, 148, 16, 7, 7, 1),
)


def _fixed_time_slice(name: str, architecture: str, capability: tuple[int, int], mib: int) -> Model:
    return Model(
        name, "Tesla", architecture, capability, mib, time_slice_settable=False, time_slice_readable=False
    )


def _on_switch(
    name: str, architecture: str, major: int, mib: int, links: int, profiles: tuple[MigProfile, ...]
) -> Model:
    return Model(
        name, "Nvidia", architecture, (major, 0), mib, nvlinks=links, nvswitch=True, mig_profiles=profiles
    )


def _bridged(name: str, architecture: str, major: int, mib: int, profiles: tuple[MigProfile, ...]) -> Model:
    """Return a PCIe model, of which pairs are joined by NVLink bridges."""
    return replace(_on_switch(name, architecture, major, mib, 12, profiles), nvswitch=False)


# fmt: off
MODELS = {
    "k80": _fixed_time_slice("Tesla K80", "Kepler", (3, 7), 11441),
    "p4": _fixed_time_slice("Tesla P4", "Pascal", (6, 1), 7680),
    "p40": _fixed_time_slice("Tesla P40", "Pascal", (6, 1), 23040),
    "p100": Model("Tesla P100-PCIE-16GB", "Tesla", "Pascal", (6, 0), 16384),
    "v100": Model("Tesla V100-SXM2-16GB", "Tesla", "Volta", (7, 0), 16384, nvlinks=6),
    "v100-32gb": Model("Tesla V100-SXM2-32GB", "Tesla", "Volta", (7, 0), 32768, nvlinks=6),
    "v100-pcie": Model("Tesla V100-PCIE-16GB", "Tesla", "Volta", (7, 0), 16384),
    "t4": Model("Tesla T4", "Nvidia", "Turing", (7, 5), 15360),
    "a10": Model("NVIDIA A10", "Nvidia", "Ampere", (8, 6), 23028),
    "a10g": Model("NVIDIA A10G", "Nvidia", "Ampere", (8, 6), 23028),
    "a30": Model("NVIDIA A30", "Nvidia", "Ampere", (8, 0), 24576, nvlinks=4, mig_profiles=_A30),
    "a100-40gb": _on_switch("NVIDIA A100-SXM4-40GB", "Ampere", 8, 40960, 12, _A100_40GB),
    "a100-80gb": _on_switch("NVIDIA A100-SXM4-80GB", "Ampere", 8, 81920, 12, _A100_80GB),
    "a100-80gb-pcie": _bridged("NVIDIA A100 80GB PCIe", "Ampere", 8, 81920, _A100_80GB),
    "l4": Model("NVIDIA L4", "Nvidia", "Ada Lovelace", (8, 9), 23034),
    "l40s": Model("NVIDIA L40S", "Nvidia", "Ada Lovelace", (8, 9), 46068),
    "rtx3090": Model("NVIDIA GeForce RTX 3090", "GeForce", "Ampere", (8, 6), 24576, ecc=False),
    "rtx4090": Model("NVIDIA GeForce RTX 4090", "GeForce", "Ada Lovelace", (8, 9), 24564, ecc=False),
    "h100": _on_switch("NVIDIA H100 80GB HBM3", "Hopper", 9, 81559, 18, _H100),
    "h100-nvl": _bridged("NVIDIA H100 NVL", "Hopper", 9, 95830, _H100_NVL),
    "h200": _on_switch("NVIDIA H200", "Hopper", 9, 143771, 18, _H200),
    "b200": _on_switch("NVIDIA B200", "Blackwell", 10, 183359, 18, _B200),
    "gb10": Model("NVIDIA GB10", "NvidiaRTX", "Blackwell", (12, 1), None, addressing_mode="ATS", ecc=False),
}
