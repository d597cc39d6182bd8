"""What selectors make of one node's devices."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from core.devices import Attribute, Device
from core.ports.selectors import Selectors
from core.problems import BadInput, Problem
from core.quantity import format_quantity

Actual = tuple[tuple[str, tuple[str, ...]], ...]
"""Each field that a selector mentions, with the values that it has on some devices."""

# A fleet has a handful of kinds of request, but selectors that name a UUID come without end.
_SIEVES_KEPT = 256
# A name after a dot, in brackets, or at the start. A false find costs only a value shown in vain.
_FIELD = re.compile(r"""\.\??(\w+)|\[\??["'](\w+)["']\]|^(\w+)""")


@dataclass(frozen=True)
class Sieve:
    """The outcome of a chain of selectors. A selector is known by its place in the chain."""

    passed: frozenset[int]
    """The devices that no selector ruled out. Those with a fault are among them."""
    ruled_out: tuple[tuple[int, int, Actual], ...]
    """Each selector that was the first to refuse some devices: how many, and what they have."""
    faults: dict[int, tuple[int, Problem]]
    """By device, the selector that failed on it. That counts only if the search gets as far as the device."""


class Sifter:
    def __init__(self, devices: Sequence[tuple[str, Device]], selectors: Selectors) -> None:
        """Each device comes with its driver."""
        self._devices = devices
        self._selectors = selectors
        self.sift = lru_cache(_SIEVES_KEPT)(self._sift)

    def _sift(self, chain: tuple[str, ...]) -> Sieve:
        """Builds on the chain's beginning, which is a class that many requests share."""
        if not chain:
            return Sieve(frozenset(range(len(self._devices))), (), {})
        before, place = self.sift(chain[:-1]), len(chain) - 1
        refused, faults = [], dict(before.faults)
        for number in sorted(before.passed.difference(faults)):
            try:
                if not self._selectors.matches(chain[place], *self._devices[number]):
                    refused.append(number)
            except BadInput as error:
                faults[number] = place, error.problem
        own = ((place, len(refused), self._actual(chain[place], refused)),) if refused else ()
        return Sieve(before.passed.difference(refused), before.ruled_out + own, faults)

    def _actual(self, expression: str, numbers: list[int]) -> Actual:
        mentioned = {"".join(groups) for groups in _FIELD.findall(expression)}
        found: defaultdict[str, set[str]] = defaultdict(set)
        for number in numbers:
            for name, value in _fields(*self._devices[number], mentioned):
                found[name].add(_shown(value))
        return tuple((name, tuple(sorted(values))) for name, values in sorted(found.items()))


def _shown(value: Attribute) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_shown, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _fields(driver: str, device: Device, names: set[str]) -> Iterator[tuple[str, Attribute]]:
    if "driver" in names:
        yield "driver", driver
    for name, value in device.attributes.items():
        if name.rpartition("/")[2] in names:
            yield name, value
    for name, amount in device.capacity.items():
        if name.rpartition("/")[2] in names:
            yield name, format_quantity(amount)
