"""One node's devices, numbered in the scheduler's order, and what selectors have said about them."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from core.devices import DeviceId, Pool
from core.ports.selectors import Selectors
from core.problems import BadInput, Problem

# A fleet has a handful of kinds of request, but selectors that name a UUID come without end.
_SIEVES_KEPT = 256


@dataclass(frozen=True)
class Sieve:
    """What a chain of selectors makes of the node. A selector is known by its place in the chain."""

    passed: frozenset[int]
    """The devices that no selector ruled out. Those with a fault are among them."""
    ruled_out: Mapping[int, int]
    """How many devices each selector was the first to refuse."""
    faults: Mapping[int, tuple[int, Problem]]
    """By device, the selector that failed on it. That counts only if the search gets as far as the device."""


class Catalog:
    def __init__(self, pools: Sequence[Pool], selectors: Selectors, reverse: bool) -> None:
        self._pools = tuple(pools)
        self._selectors = selectors
        in_order = sorted(pools, key=lambda pool: (pool.driver, pool.name))
        listed = {(pool.driver, pool.name, each.name): each for pool in in_order for each in pool.devices}
        if reverse:
            listed = dict(reversed(listed.items()))
        self.ids: tuple[DeviceId, ...] = tuple(listed)
        self._devices = [(driver, device) for (driver, _, _), device in listed.items()]
        self.sift = lru_cache(_SIEVES_KEPT)(self._sift)

    def describes(self, pools: Sequence[Pool]) -> bool:
        return all(old is new or _alike(old, new) for old, new in zip(self._pools, pools, strict=True))

    def values(self, attribute: str) -> dict[int, Hashable]:
        """By device, for those that have it. The type is part of the value: to Python, 1 equals True."""
        domain, _, name = attribute.partition("/")
        found = (
            device.attributes.get(attribute, device.attributes.get(name) if driver == domain else None)
            for driver, device in self._devices
        )
        return {number: (type(value), value) for number, value in enumerate(found) if value is not None}

    def _sift(self, chain: tuple[str, ...]) -> Sieve:
        refusals: dict[int, int] = {}
        faults: dict[int, tuple[int, Problem]] = {}
        for number, (driver, device) in enumerate(self._devices):
            for place, expression in enumerate(chain):
                try:
                    if not self._selectors.matches(expression, driver, device):
                        refusals[number] = place
                        break
                except BadInput as error:
                    faults[number] = place, error.problem
                    break
        return Sieve(frozenset(range(len(self.ids))).difference(refusals), Counter(refusals.values()), faults)


def _alike(old: Pool, new: Pool) -> bool:
    return old == new and _types(old) == _types(new)


def _types(pool: Pool) -> list[dict[str, type]]:
    return [{name: type(value) for name, value in device.attributes.items()} for device in pool.devices]
