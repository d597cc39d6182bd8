"""Allocates all of a pod's claims on one node, or none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from core.allocation.misfit import Misfit
from core.allocation.requests import Demand, DeviceClass
from core.claims import AllocatedDevice
from core.devices import Pool
from core.ports.selectors import Selectors

__all__ = ["Allocator", "DeviceId", "Misfit", "Placement"]

DeviceId = tuple[str, str, str]


@dataclass(frozen=True)
class Placement:
    devices: tuple[tuple[AllocatedDevice, ...], ...]
    """One tuple for each demand, in order."""


class Allocator:
    def __init__(self, selectors: Selectors) -> None:
        self._selectors = selectors

    def allocate(
        self,
        demands: Sequence[Demand],
        classes: Mapping[str, DeviceClass],
        pools: Sequence[Pool],
        holders: Mapping[DeviceId, str],
    ) -> Placement | Misfit:
        raise NotImplementedError
