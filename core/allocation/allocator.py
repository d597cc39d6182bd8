"""Allocates all of a pod's claims on one node, or none."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from core.allocation import refusals
from core.allocation.catalog import Catalog
from core.allocation.diagnosis import Diagnosis
from core.allocation.misfit import Misfit
from core.allocation.occupancy import Occupancy
from core.allocation.options import Option, lay_out
from core.allocation.picks import Picks
from core.allocation.requests import ConditionalDevice, Demand, DeviceClass
from core.allocation.search import Budget, Choice, OutOfSteps, Search
from core.allocation.usage import Usage
from core.claims import AllocatedDevice
from core.devices import DeviceId, Pool
from core.ports.selectors import Selectors

__all__ = ["Allocator", "DeviceId", "Misfit", "Placement"]

# A second or two of work. The scheduler gives a node ten.
_MOST_STEPS = 500_000
# Twice the largest cluster that Kubernetes supports, so that only nodes long gone can fill it.
_CATALOGS_KEPT = 10_000


@dataclass(frozen=True)
class Placement:
    devices: tuple[tuple[AllocatedDevice, ...], ...]
    """One tuple for each demand, in order. A share has no ID yet: that takes randomness."""


class Allocator:
    """Remembers what selectors said about each node until its pools change. Threads may share one."""

    def __init__(self, selectors: Selectors, most_steps: int = _MOST_STEPS) -> None:
        self._selectors = selectors
        self._most_steps = most_steps
        self._catalogs: dict[Hashable, Catalog] = {}

    def allocate(
        self,
        demands: Sequence[Demand],
        classes: Mapping[str, DeviceClass],
        pools: Sequence[Pool],
        usage: Usage,
        reverse: bool = False,
    ) -> Placement | Misfit:
        """`pools` are one node's. `reverse` starts with the devices that the scheduler would try last.

        A Misfit means that another node may do. Raises Refusal where the scheduler would stop trying.
        """
        node = Occupancy(self._catalog(pools, reverse), usage)
        slots = lay_out(demands, classes, node)
        budget = Budget(self._most_steps)
        try:
            fit = Search(slots, Picks(node.left, node.shared), budget).first_fit()
        except OutOfSteps:
            raise refusals.too_hard((demand.claim for demand in demands), self._most_steps) from None
        if fit is None:
            return Misfit(tuple(Diagnosis(slots, node, budget).reasons()))
        return _placement(fit, len(demands))

    def _catalog(self, pools: Sequence[Pool], reverse: bool) -> Catalog:
        key = reverse, tuple([(pool.driver, pool.name) for pool in pools])
        catalog = self._catalogs.get(key)
        if not catalog or not catalog.describes(pools):
            if len(self._catalogs) >= _CATALOGS_KEPT:
                self._catalogs.clear()
            catalog = self._catalogs[key] = Catalog(pools, self._selectors, reverse)
        return catalog


def _placement(fit: Sequence[Choice], demands: int) -> Placement:
    results: list[list[AllocatedDevice]] = [[] for _ in range(demands)]
    for option, devices, _ in fit:
        results[option.demand] += (_result(option, device) for device in devices)
    return Placement(tuple(map(tuple, results)))


def _result(option: Option, device: int) -> AllocatedDevice:
    ask, share = option.ask, option.terms.shares.get(device)
    result = AllocatedDevice(
        ask.name, *option.catalog.ids[device], ask.admin_access, None, share, ask.tolerations
    )
    if conditions := option.catalog.conditions.get(device):
        return ConditionalDevice(
            **vars(result), binding_conditions=conditions[0], binding_failure_conditions=conditions[1]
        )
    return result
