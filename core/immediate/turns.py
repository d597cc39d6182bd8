"""Shares the controller's time among namespaces, and among the lines of claims within each.

Time decides only who goes next, never what the answer is. While nobody has used up a turn, which is the
usual case, the oldest claim goes first.
"""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import count

from core.immediate.line import Line

TURN_SECONDS = 0.1


@dataclass
class _Account:
    seconds: float = 0
    place: int = 0
    """In the queue. Zero is ahead of all who have used up a turn."""


class Turns:
    def __init__(self) -> None:
        self._accounts: dict[Line | str, _Account] = {}
        self._places = count(1)

    def next_of(self, lines: Collection[Line]) -> Line:
        if not self._accounts:
            return min(lines, key=lambda line: line.claims[0].seniority)
        return min(lines, key=self._rank)

    def charge(self, line: Line, seconds: float) -> None:
        for payer in line, self._sponsor(line):
            account = self._accounts.setdefault(payer, _Account())
            account.seconds += seconds
            if account.seconds >= TURN_SECONDS:
                account.seconds, account.place = 0, next(self._places)

    def forget(self, payer: Line | str) -> None:
        """This is for a line or a namespace that has no claim waiting."""
        self._accounts.pop(payer, None)

    def rest(self) -> None:
        """Nobody wants the controller, so nobody owes anything."""
        self._accounts.clear()

    def _rank(self, line: Line) -> tuple[object, ...]:
        """A namespace that has used up a turn has its simplest claims tried first."""
        place = self._place(self._sponsor(line))
        return place, self._place(line), line.size if place else (), line.claims[0].seniority

    def _sponsor(self, line: Line) -> str:
        """Alike claims of several namespaces go by the one that is furthest ahead."""
        return min(line.namespaces, key=self._place)

    def _place(self, payer: Line | str) -> int:
        return account.place if (account := self._accounts.get(payer)) else 0
