"""The card models that can be simulated. docs/guides/simulation.md says how well each figure is known."""

from dataclasses import dataclass
from typing import Annotated

from adapters.fake_gpu import mig_tables
from adapters.fake_gpu.state_keys import KeyedProfile, key
from core.mig import Profile


@dataclass(frozen=True)
class Model:
    product_name: Annotated[str, key("product_name")]
    brand: Annotated[str, key("brand")]
    architecture: Annotated[str, key("architecture")]
    compute_capability: Annotated[tuple[int, int], key("compute_capability")]
    memory_mib: Annotated[int | None, key("memory_mib")]
    """None for unified memory, where the query answers Not Supported."""
    time_slice_settable: Annotated[bool, key("time_slice_settable")] = True
    time_slice_readable: Annotated[bool, key("time_slice_readable")] = True
    nvlinks: Annotated[int, key("nvlinks")] = 0
    nvswitch: Annotated[bool, key("nvswitch")] = False
    addressing_mode: Annotated[str | None, key("addressing_mode")] = None
    ecc: Annotated[bool, key("ecc")] = True
    mig_profiles: Annotated[tuple[KeyedProfile, ...], key("mig_profiles")] = ()
    """Smallest first."""

    @property
    def stores_mig_mode(self) -> bool:
        """Ampere keeps the mode on the card, where it outlasts a reboot and changes only with a reset."""
        return self.architecture == "Ampere"

    @property
    def reports_fabric(self) -> bool:
        """Before Hopper, a card on an NVSwitch cannot say whether the fabric is up."""
        return self.nvswitch and self.compute_capability >= (9, 0)


def _fixed_time_slice(name: str, architecture: str, capability: tuple[int, int], mib: int) -> Model:
    return Model(
        name, "Tesla", architecture, capability, mib, time_slice_settable=False, time_slice_readable=False
    )


def _on_switch(
    name: str, architecture: str, major: int, mib: int, links: int, profiles: tuple[Profile, ...]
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
    "a30": Model("NVIDIA A30", "Nvidia", "Ampere", (8, 0), 24576, nvlinks=4, mig_profiles=mig_tables.A30),
    "a100-40gb": _on_switch("NVIDIA A100-SXM4-40GB", "Ampere", 8, 40960, 12, mig_tables.A100_40GB),
    "a100-80gb": _on_switch("NVIDIA A100-SXM4-80GB", "Ampere", 8, 81920, 12, mig_tables.A100_80GB),
    "l4": Model("NVIDIA L4", "Nvidia", "Ada Lovelace", (8, 9), 23034),
    "l40s": Model("NVIDIA L40S", "Nvidia", "Ada Lovelace", (8, 9), 46068),
    "rtx4090": Model("NVIDIA GeForce RTX 4090", "GeForce", "Ada Lovelace", (8, 9), 24564, ecc=False),
    "h100": _on_switch("NVIDIA H100 80GB HBM3", "Hopper", 9, 81559, 18, mig_tables.H100),
    "h200": _on_switch("NVIDIA H200", "Hopper", 9, 143771, 18, mig_tables.H200),
    "b200": _on_switch("NVIDIA B200", "Blackwell", 10, 183359, 18, mig_tables.B200),
    "gb10": Model("NVIDIA GB10", "NvidiaRTX", "Blackwell", (12, 1), None, addressing_mode="ATS", ecc=False),
}
# fmt: on
