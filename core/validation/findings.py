"""What a check without a node can conclude."""

from dataclasses import dataclass

from core.documents import Fault
from core.problems import Code


@dataclass(frozen=True)
class Finding:
    code: Code
    fault: Fault
    is_certain: bool
    """It fails on every node. Otherwise a card, a flag or an alternative may exist with which it works."""


@dataclass(frozen=True)
class Findings:
    found: tuple[Finding, ...] = ()
    is_complete: bool = True
    """If false, some part was not checked."""


class OutOfTrials(Exception):
    """A check has used up its budget."""


class Budget:
    """This bounds the work of one check, whatever its input."""

    def __init__(self, trials: int) -> None:
        self._left = trials

    def spend(self, trials: int) -> None:
        self._left -= trials
        if self._left < 0:
            raise OutOfTrials
