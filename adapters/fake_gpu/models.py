"""The card models that can be simulated. docs/simulation.md says how well each figure is known."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MigProfile:
    name: str
    compute_slices: int
    memory_mib: int
    starts: tuple[int, ...]
    size: int
    """A placement takes `size` memory slices, from one of `starts`."""
    most: int


@dataclass(frozen=True)
class Model:
    product_name: str
    brand: str
    architecture: str
    compute_capability: tuple[int, int]
    memory_mib: int | None
    """None for unified memory, where the query answers Not Supported."""
    time_slice_settable: bool = True
    time_slice_readable: bool = True
    nvlinks: int = 0
    nvswitch: bool = False
    addressing_mode: str | None = None
    mig_profiles: tuple[MigProfile, ...] = ()


def _seven_slices(gb: tuple[int, int, int, int], mib: tuple[int, int, int, int]) -> tuple[MigProfile, ...]:
    """The layout that A100, H100, H200 and B200 share, given the size of 1, 2, 4 and 8 memory slices."""
    anywhere = tuple(range(7))
    return (
        MigProfile(f"1g.{gb[0]}gb", 1, mib[0], anywhere, 1, most=7),
        MigProfile(f"1g.{gb[0]}gb+me", 1, mib[0], anywhere, 1, most=1),
        MigProfile(f"1g.{gb[1]}gb", 1, mib[1], (0, 2, 4, 6), 2, most=4),
        MigProfile(f"2g.{gb[1]}gb", 2, mib[1], (0, 2, 4), 2, most=3),
        MigProfile(f"3g.{gb[2]}gb", 3, mib[2], (0, 4), 4, most=2),
        MigProfile(f"4g.{gb[2]}gb", 4, mib[2], (0,), 4, most=1),
        MigProfile(f"7g.{gb[3]}gb", 7, mib[3], (0,), 8, most=1),
    )


_A30_PROFILES = (
    MigProfile("1g.6gb", 1, 5952, (0, 1, 2, 3), 1, most=4),
    MigProfile("1g.6gb+me", 1, 5952, (0, 1, 2, 3), 1, most=1),
    MigProfile("2g.12gb", 2, 11968, (0, 2), 2, most=2),
    MigProfile("2g.12gb+me", 2, 11968, (0, 2), 2, most=1),
    MigProfile("4g.24gb", 4, 24000, (0,), 4, most=1),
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


# fmt: off
MODELS = {
    "k80": _fixed_time_slice("Tesla K80", "Kepler", (3, 7), 11441),
    "p4": _fixed_time_slice("Tesla P4", "Pascal", (6, 1), 7680),
    "p40": _fixed_time_slice("Tesla P40", "Pascal", (6, 1), 23040),
    "p100": Model("Tesla P100-PCIE-16GB", "Tesla", "Pascal", (6, 0), 16384),
    "v100": Model("Tesla V100-SXM2-16GB", "Tesla", "Volta", (7, 0), 16384, nvlinks=6),
    "t4": Model("Tesla T4", "Nvidia", "Turing", (7, 5), 15360),
    "a10": Model("NVIDIA A10", "Nvidia", "Ampere", (8, 6), 23028),
    "a30": Model("NVIDIA A30", "Nvidia", "Ampere", (8, 0), 24576, nvlinks=4, mig_profiles=_A30_PROFILES),
    "a100-40gb": _on_switch("NVIDIA A100-SXM4-40GB", "Ampere", 8, 40960, 12,
                            _seven_slices((5, 10, 20, 40), (4864, 9856, 19968, 40192))),
    "a100-80gb": _on_switch("NVIDIA A100-SXM4-80GB", "Ampere", 8, 81920, 12,
                            _seven_slices((10, 20, 40, 80), (9728, 19968, 40192, 80896))),
    "l4": Model("NVIDIA L4", "Nvidia", "Ada Lovelace", (8, 9), 23034),
    "l40s": Model("NVIDIA L40S", "Nvidia", "Ada Lovelace", (8, 9), 46068),
    "rtx4090": Model("NVIDIA GeForce RTX 4090", "GeForce", "Ada Lovelace", (8, 9), 24564),
    "h100": _on_switch("NVIDIA H100 80GB HBM3", "Hopper", 9, 81559, 18,
                       _seven_slices((10, 20, 40, 80), (9984, 20096, 40448, 81152))),
    "h200": _on_switch("NVIDIA H200", "Hopper", 9, 143771, 18,
                       _seven_slices((18, 35, 71, 141), (16384, 33024, 71168, 143360))),
    "b200": _on_switch("NVIDIA B200", "Blackwell", 10, 183359, 18,
                       _seven_slices((23, 45, 90, 180), (20992, 45312, 91648, 182784))),
    "gb10": Model("NVIDIA GB10", "NvidiaRTX", "Blackwell", (12, 1), None, addressing_mode="ATS"),
}
# fmt: on
