"""Limits the work that a claim may take: in one try on one node, and in all its thorough tries together.

Work is counted, not timed, so that an answer does not depend on the machine.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from core.errors import Code, Problem

GIVEN_UP = frozenset({Code.ALLOCATION_TOO_HARD, Code.SELECTOR_TOO_COSTLY})
"""These codes leave open whether a claim fits."""
MAX_STEPS = 500_000
"""This is a few seconds of work. The scheduler allows ten seconds for a node."""
MAX_SELECTOR_MICROSECONDS = 2_000_000

_BUDGETS_PER_CLAIM = 3
_QUICK_DIVISOR = 25  # A quick try gets a 25th of a thorough try's budget.
QUICK_SELECTOR_MICROSECONDS = MAX_SELECTOR_MICROSECONDS // _QUICK_DIVISOR
# An ordinary claim costs more on a node with more devices, and should not need a thorough try for that.
_QUICK_STEPS_PER_DEVICE = 64


class SearchQuota:
    """Counts the budgets that one claim has spent on thorough tries that found no fit.

    Quick tries are free, so no fleet is too large.
    """

    def __init__(self) -> None:
        self._used = 0.0
        self._searches: set[bytes] = set()

    @property
    def is_used_up(self) -> bool:
        return self._used >= _BUDGETS_PER_CLAIM

    def charge(self, budgets: float) -> None:
        self._used += budgets

    def charge_given_up(self, digest: bytes) -> None:
        """Charge a whole budget once for each search, since an identical node does not repeat it."""
        if digest not in self._searches:
            self._used += 1
            self._searches.add(digest)


class SearchEffort(NamedTuple):
    """How hard the allocator tries on one node."""

    quota: SearchQuota | None
    """Without a quota the try is quick: it gives up much sooner, so that easy nodes are found first."""
    pause: Callable[[], None] = lambda: None
    """It is called every few milliseconds of work, and may do other work before it returns."""


def quick_steps(most: int, devices: int) -> int:
    """Return the steps of a quick try on a node with this many devices."""
    return min(most, most // _QUICK_DIVISOR + _QUICK_STEPS_PER_DEVICE * devices)


@dataclass(frozen=True)
class SearchGivenUp:
    """The budget ran out, so the claims may or may not fit on the node."""

    problem: Problem


class OutOfSteps(Exception):
    """A search has used up its budget."""


class SearchBudget:
    """Counts down the steps of one try, and pauses each time that it spends some."""

    def __init__(self, steps: int, pause: Callable[[], None]) -> None:
        self.left = steps
        self.reserve = 0
        """These steps are kept back for a later search."""
        self.pause = pause

    def spend(self, steps: int) -> None:
        self.left -= steps
        if self.left < self.reserve:
            raise OutOfSteps
        self.pause()
