"""What selectors make of one node's devices."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from core.errors import BadInput, Problem
from core.model.quantity import format_quantity
from core.model.resource_slice import Attribute, Device
from core.ports.selectors import Selectors

# MERGED: What selectors make of one node's devices.


ActualValues = tuple[tuple[str, tuple[str, ...]], ...]
"""Each field that a selector mentions, with the values that it has on some devices."""

# A fleet has a handful of kinds of request, but selectors that name a UUID come without end.
_SIEVES_KEPT = 256
# Selectors up to this cost count against no budget, so that a node cannot be too large for them.
_ORDINARY_MICROSECONDS = 500
# A name after a dot, in brackets, or at the start. A false find costs only a value shown in vain.
_FIELD = re.compile(r"""\.\??(\w+)|\[\??["'](\w+)["']\]|^(\w+)""")


@dataclass(frozen=True)
class SelectorResult:
    """The outcome of a chain of selectors. A selector is known by its place in the chain."""

    passed: frozenset[int]
    """The devices that no selector ruled out. Those with a fault are among them."""
    ruled_out: tuple[tuple[int, int, ActualValues], ...]
    """Each selector that was the first to refuse some devices: how many, and what they have."""
    faults: dict[int, tuple[int, Problem]]
    """By device, the selector that failed on it. That counts only if the search gets as far as the device."""


SelectorChain = tuple[str, ...]


class SelectorBudgetExceeded(Exception):
    """The last selector of the chain is the one that the allowance does not cover."""

    def __init__(self, chain: SelectorChain) -> None:
        self.chain = chain


class SelectorBudget:
    """What selectors may cost in one try. They are charged even if their outcome is remembered."""

    def __init__(self, microseconds: int, pause: Callable[[], None]) -> None:
        self._most = microseconds
        self.spent = 0
        self._charged: set[SelectorChain] = set()
        self.pause = pause

    def charge(self, chain: SelectorChain, microseconds: int) -> None:
        if microseconds and chain not in self._charged:
            self._charged.add(chain)
            if self.spent + microseconds > self._most:
                raise SelectorBudgetExceeded(chain)
            self.spent += microseconds


class SelectorCache:
    def __init__(self, devices: Sequence[tuple[str, Device]], selectors: Selectors) -> None:
        """Each device comes with its driver."""
        self._devices = devices
        self._selectors = selectors
        self._everything = SelectorResult(frozenset(range(len(devices))), (), {})
        self._known: dict[SelectorChain, tuple[SelectorResult, int]] = {}

    def sift(self, chain: SelectorChain, allowance: SelectorBudget) -> SelectorResult:
        """Builds on the chain's beginning, which is a class that many requests share. Raises OutOfTime."""
        selector_result = self._everything
        for beginning in (chain[: place + 1] for place in range(len(chain))):
            if known := self._known.get(beginning):
                allowance.charge(beginning, known[1])
            else:
                known = self._narrow(selector_result, beginning, allowance)
                if len(self._known) >= _SIEVES_KEPT:
                    self._known.clear()
                self._known[beginning] = known
            selector_result = known[0]
        return selector_result

    def _narrow(
        self, before: SelectorResult, chain: SelectorChain, allowance: SelectorBudget
    ) -> tuple[SelectorResult, int]:
        """Return what the chain's last selector leaves, and what it is charged."""
        place, refused, faults = len(chain) - 1, [], dict(before.faults)
        if not (numbers := sorted(before.passed.difference(faults))):
            return before, 0
        allowance.pause()
        try:
            cost = max(self._selectors.cost(chain[place]) - _ORDINARY_MICROSECONDS, 0) * len(numbers)
        except BadInput as error:
            return replace(before, faults=faults | dict.fromkeys(numbers, (place, error.problem))), 0
        allowance.charge(chain, cost)
        for number in numbers:
            allowance.pause()
            try:
                if not self._selectors.matches(chain[place], *self._devices[number]):
                    refused.append(number)
            except BadInput as error:
                faults[number] = place, error.problem
        own = ((place, len(refused), self._actual(chain[place], refused)),) if refused else ()
        return SelectorResult(before.passed.difference(refused), before.ruled_out + own, faults), cost

    def _actual(self, expression: str, numbers: list[int]) -> ActualValues:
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


# MERGED: A fleet has thousands of devices, but a selector can tell only a few kinds of them apart.


# One named field, such as device.attributes['gpu.nvidia.com'].productName, and not a call on the whole map.
_PLAIN_READ = re.compile(
    r"""\bdevice\.(?:driver\b|(attributes|capacity)\[(?:'([\w.-]+)'|"([\w.-]+)")\]\.(\w+)\b(?!\s*(?:\(|//)))"""
)
_MOST_KEPT = 100_000


class MemoizedSelectors:
    """Asks once for each set of values that a selector reads, if it reads them all by name."""

    def __init__(self, selectors: Selectors) -> None:
        self._selectors = selectors
        self._answers: dict[tuple[str, str, str], bool] = {}

    def check(self, expression: str) -> None:
        self._selectors.check(expression)

    def cost(self, expression: str) -> int:
        return self._selectors.cost(expression)

    def matches(self, expression: str, driver: str, device: Device) -> bool:
        if (reads := _reads(expression)) is None:
            return self._selectors.matches(expression, driver, device)
        # As text, because to Python 1 equals True.
        key = expression, driver, repr([getattr(device, section).get(name) for section, name in reads])
        if (answer := self._answers.get(key)) is None:
            answer = self._selectors.matches(expression, driver, device)
            if len(self._answers) < _MOST_KEPT:
                self._answers[key] = answer
        return answer


@lru_cache(1024)
def _reads(expression: str) -> tuple[tuple[str, str], ...] | None:
    """Each field under both names that it could have. None if the device is used in any other way."""
    if re.search(r"\bdevice\b", _PLAIN_READ.sub("", expression)):
        return None
    return tuple(
        (section, spelling)
        for section, single, double, name in _PLAIN_READ.findall(expression)
        if section
        for spelling in (name, f"{single or double}/{name}")
    )
