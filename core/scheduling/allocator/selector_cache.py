"""Evaluates CEL selectors on devices, and caches the results for each node and across a fleet."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from core.errors import BadInput, Problem
from core.model.quantity import format_quantity
from core.model.resource_slice import Attribute, Device
from core.ports.selectors import Selectors

ActualValues = tuple[tuple[str, tuple[str, ...]], ...]
"""These are the fields that a selector mentions, each with the values that it has on some devices."""
SelectorChain = tuple[str, ...]
"""A chain is a class's selectors, followed by a subrequest's own."""

# A fleet has a handful of kinds of request, but selectors that name a UUID come without end.
_CHAINS_KEPT = 256
# Selectors up to this cost count against no budget, so that a node cannot be too large for them.
_ORDINARY_MICROSECONDS = 500
# A name after a dot, in brackets, or at the start. A false match only shows a needless value.
_FIELD = re.compile(r"""\.\??(\w+)|\[\??["'](\w+)["']\]|^(\w+)""")

# One named field, such as device.attributes['gpu.nvidia.com'].productName, and not a call on the whole map.
_PLAIN_READ = re.compile(
    r"""\bdevice\.(?:driver\b|(attributes|capacity)\[(?:'([\w.-]+)'|"([\w.-]+)")\]\.(\w+)\b(?!\s*(?:\(|//)))"""
)
_ANSWERS_KEPT = 100_000


@dataclass(frozen=True)
class SelectorResult:
    """The outcome of a chain of selectors. A selector is known by its position in the chain."""

    passed: frozenset[int]
    """No selector ruled these devices out. Those in `faults` are among them."""
    ruled_out: tuple[tuple[int, int, ActualValues], ...]
    """Each selector that was the first to reject some devices is here, with their count and values."""
    faults: dict[int, tuple[int, Problem]]
    """This has the selector that failed on each device. It counts only if the search reaches the device."""


class SelectorBudgetExceeded(Exception):
    """The budget does not cover the last selector of `chain`."""

    def __init__(self, chain: SelectorChain) -> None:
        self.chain = chain


class SelectorBudget:
    """Limits what selectors may cost in one try. They are charged even if their result is cached."""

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
    """Evaluates chains of selectors on one node's devices, and caches the result of each prefix."""

    def __init__(self, devices: Sequence[tuple[str, Device]], selectors: Selectors) -> None:
        """Each device comes with its driver."""
        self._devices = devices
        self._selectors = selectors
        self._everything = SelectorResult(frozenset(range(len(devices))), (), {})
        self._known: dict[SelectorChain, tuple[SelectorResult, int]] = {}

    def evaluate(self, chain: SelectorChain, selector_budget: SelectorBudget) -> SelectorResult:
        """Return the chain's result, or raise SelectorBudgetExceeded.

        It builds on the chain's prefixes, which begin with a class that many requests share.
        """
        selector_result = self._everything
        for prefix in (chain[: position + 1] for position in range(len(chain))):
            if known := self._known.get(prefix):
                selector_budget.charge(prefix, known[1])
            else:
                known = self._narrow(selector_result, prefix, selector_budget)
                if len(self._known) >= _CHAINS_KEPT:
                    self._known.clear()
                self._known[prefix] = known
            selector_result = known[0]
        return selector_result

    def _narrow(
        self, before: SelectorResult, chain: SelectorChain, selector_budget: SelectorBudget
    ) -> tuple[SelectorResult, int]:
        """Return what the chain's last selector leaves, and what it is charged."""
        position, rejected, faults = len(chain) - 1, [], dict(before.faults)
        if not (numbers := sorted(before.passed.difference(faults))):
            return before, 0
        selector_budget.pause()
        try:
            cost = max(self._selectors.cost(chain[position]) - _ORDINARY_MICROSECONDS, 0) * len(numbers)
        except BadInput as error:
            return replace(before, faults=faults | dict.fromkeys(numbers, (position, error.problem))), 0
        selector_budget.charge(chain, cost)
        for number in numbers:
            selector_budget.pause()
            try:
                if not self._selectors.matches(chain[position], *self._devices[number]):
                    rejected.append(number)
            except BadInput as error:
                faults[number] = position, error.problem
        own = ((position, len(rejected), self._actual(chain[position], rejected)),) if rejected else ()
        return SelectorResult(before.passed.difference(rejected), before.ruled_out + own, faults), cost

    def _actual(self, expression: str, numbers: list[int]) -> ActualValues:
        mentioned = {"".join(groups) for groups in _FIELD.findall(expression)}
        found: defaultdict[str, set[str]] = defaultdict(set)
        for number in numbers:
            for name, value in _fields(*self._devices[number], mentioned):
                found[name].add(_shown(value))
        return tuple((name, tuple(sorted(values))) for name, values in sorted(found.items()))


class MemoizedSelectors:
    """Evaluates a selector once for each set of values that it reads, if it reads them all by name.

    A fleet has thousands of devices, but a selector can tell only a few kinds of them apart.
    """

    def __init__(self, selectors: Selectors) -> None:
        self._selectors = selectors
        self._answers: dict[tuple[str, str, str], bool] = {}

    def check(self, expression: str) -> None:
        self._selectors.check(expression)

    def cost(self, expression: str) -> int:
        return self._selectors.cost(expression)

    def matches(self, expression: str, driver: str, device: Device) -> bool:
        if (reads := fields_read(expression)) is None:
            return self._selectors.matches(expression, driver, device)
        # The values are compared as text, because to Python 1 equals True.
        key = expression, driver, repr([getattr(device, section).get(name) for section, name in reads])
        if (answer := self._answers.get(key)) is None:
            answer = self._selectors.matches(expression, driver, device)
            if len(self._answers) < _ANSWERS_KEPT:
                self._answers[key] = answer
        return answer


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


@lru_cache(1024)
def fields_read(expression: str) -> tuple[tuple[str, str], ...] | None:
    """Return each field that is read, with and without its domain, or None if `device` is used otherwise."""
    if re.search(r"\bdevice\b", _PLAIN_READ.sub("", expression)):
        return None
    return tuple(
        (section, spelling)
        for section, single, double, name in _PLAIN_READ.findall(expression)
        if section
        for spelling in (name, f"{single or double}/{name}")
    )
