"""How much work a claim may take: in one try on one node, and in all its long tries together.

Work is counted, not timed, so that an answer does not depend on the machine.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from core.errors import Code, Problem

GIVEN_UP = frozenset({Code.ALLOCATION_TOO_HARD, Code.SELECTOR_TOO_COSTLY})
"""The codes that leave open whether a claim fits."""
MOST_STEPS = 500_000
"""A few seconds of work. The scheduler gives a node ten."""
MOST_SELECTOR_MICROSECONDS = 2_000_000

_WHOLE_BUDGETS = 3
_QUICK_SHARE = 25
QUICK_SELECTOR_MICROSECONDS = MOST_SELECTOR_MICROSECONDS // _QUICK_SHARE
# An ordinary claim costs more on a node with more devices, and should not need a thorough try for that.
_QUICK_STEPS_PER_DEVICE = 64


class SearchQuota:
    """The long tries that one claim has had in vain. Quick tries are free, so no fleet is too large."""

    def __init__(self) -> None:
        self._used = 0.0
        self._searches: set[bytes] = set()

    @property
    def is_used_up(self) -> bool:
        return self._used >= _WHOLE_BUDGETS

    def charge(self, budgets: float) -> None:
        self._used += budgets

    def charge_given_up(self, search: bytes) -> None:
        """The same search on an alike node is not run again, and so is free."""
        self._used += search not in self._searches
        self._searches.add(search)


class SearchEffort(NamedTuple):
    quota: SearchQuota | None
    """Without one the try is quick: it gives up much sooner, so that easy nodes are found first."""
    pause: Callable[[], None] = lambda: None
    """It is called every few milliseconds of work, and may do other work before it returns."""


def quick_steps(most: int, devices: int) -> int:
    return min(most, most // _QUICK_SHARE + _QUICK_STEPS_PER_DEVICE * devices)


@dataclass(frozen=True)
class SearchGivenUp:
    """The budget ran out, so the claims may or may not fit on the node."""

    problem: Problem


class OutOfSteps(Exception):
    pass


class SearchBudget:
    def __init__(self, steps: int, pause: Callable[[], None]) -> None:
        self.left = steps
        self.reserve = 0
        """The steps that are kept back for a later search."""
        self.pause = pause

    def spend(self, steps: int) -> None:
        self.left -= steps
        if self.left < self.reserve:
            raise OutOfSteps
        self.pause()
