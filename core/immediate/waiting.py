"""Immediate claims that have no devices yet, in one line for each kind of demand.

A line remembers the nodes that turned it down, and asks one again only when it has gained something. So ten
thousand alike claims cost one pass over the fleet, and a card that comes free costs one try for each line.
"""

from bisect import bisect_left, insort
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from operator import attrgetter

from core.allocation.requests import Demand
from core.immediate.claims import Allocate, WatchedClaim
from core.immediate.floor import Floor
from core.problems import Code, Problem, Refusal, bug

# Stands for the claim's name in what is said to a whole line.
_WHOEVER = "\0"
_MOST_CAUSES_TOLD = 3
_SENIORITY = attrgetter("seniority")
_NO_NODES = Problem(
    Code.NO_DEVICES_FIT,
    "No node publishes any device",
    "Run `gpudra doctor`, or wait for the agents to start",
)


@dataclass(eq=False)
class _Line:
    demand: Demand
    claims: list[WatchedClaim] = field(default_factory=list)
    hopes: set[str] | None = None
    """The nodes that may have room. None until any has been asked."""
    causes: dict[Problem, str] = field(default_factory=dict)
    """The first few reasons that nodes gave, each with a node that gave it."""
    problem: Problem | None = None

    def note(self, node: str, cause: Problem) -> None:
        if node in self.causes.values() and self.causes.get(cause) != node:
            self.causes = {old: giver for old, giver in self.causes.items() if giver != node}
        if len(self.causes) < _MOST_CAUSES_TOLD:
            self.causes.setdefault(cause, node)


class WaitingRoom:
    def __init__(self, floor: Floor, tell: Callable[[WatchedClaim, Problem], None]) -> None:
        self._floor = floor
        self._tell = tell
        self._lines: dict[Demand, _Line] = {}
        self._line_of: dict[str, _Line] = {}
        self._awake: set[_Line] = set()

    def __len__(self) -> int:
        return len(self._line_of)

    @property
    def busy(self) -> bool:
        return bool(self._awake or self._floor.gained)

    def join(self, claim: WatchedClaim, demand: Demand) -> None:
        alike = replace(demand, claim=_WHOEVER)
        line = self._line_of[claim.name] = self._lines.setdefault(alike, _Line(alike))
        insort(line.claims, claim, key=_SENIORITY)
        if line.problem:
            self._tell(claim, _addressed(line.problem, claim))
        else:
            self._awake.add(line)

    def leave(self, claim: WatchedClaim) -> None:
        if line := self._line_of.pop(claim.name, None):
            del line.claims[bisect_left(line.claims, claim.seniority, key=_SENIORITY)]
            if not line.claims:
                del self._lines[line.demand]
                self._awake.discard(line)

    def start_over(self) -> None:
        """Forget what every node has said."""
        for line in self._lines.values():
            line.hopes, line.causes, line.problem = None, {}, None
            self._awake.add(line)

    def serve(self) -> Allocate | None:
        """Try the oldest claim that has any hope. One that fits nowhere holds up none but its like."""
        self._spread_gains()
        if not self._awake:
            return None
        line = min(self._awake, key=lambda line: line.claims[0].seniority)
        try:
            if found := self._place(line):
                self.leave(found.claim)
                self._floor.take(found.claim.name, found.devices)
                return found
            self._stall(line, _why_not(line.causes))
        except Refusal as refusal:
            self._stall(line, refusal.problem)
        except Exception as error:  # One tenant's odd claim must not stop everyone's.
            self._stall(line, bug(error))
        return None

    def _stall(self, line: _Line, problem: Problem) -> None:
        self._awake.remove(line)
        if problem != line.problem:
            line.problem = problem
            for claim in line.claims:
                self._tell(claim, _addressed(problem, claim))

    def _spread_gains(self) -> None:
        gained, self._floor.gained = self._floor.gained, set()
        for line in self._lines.values() if gained else ():
            if line.hopes is not None:
                line.hopes |= gained
            if not self._floor.has_all(line.causes.values()):
                line.hopes, line.causes = None, {}
            # A search that ran out of steps takes seconds, which every other claim would pay at each gain.
            if not line.problem or line.problem.code is not Code.ALLOCATION_TOO_HARD:
                self._awake.add(line)

    def _place(self, line: _Line) -> Allocate | None:
        if line.hopes is None:
            self._floor.fit(line.demand, "")  # A wrong class is refused even where there is no node to ask.
            line.hopes = self._floor.nodes()
        for node in self._floor.tightest_first(line.hopes):
            fit = self._floor.fit(line.demand, node)
            if not isinstance(fit, Problem):
                return Allocate(line.claims[0], node, fit)
            line.hopes.remove(node)
            line.note(node, fit)
        line.hopes.clear()
        return None


def _why_not(causes: dict[Problem, str]) -> Problem:
    if not causes:
        return _NO_NODES
    told = ". ".join(f"On {node}, {why.cause[:1].lower()}{why.cause[1:]}" for why, node in causes.items())
    if unsure := next((why for why in causes if why.code is Code.FEATURE_UNSUPPORTED), None):
        return replace(unsure, cause=told)
    return Problem(Code.NO_DEVICES_FIT, f"No node has room. {told}", next(iter(causes)).remedy)


def _addressed(problem: Problem, claim: WatchedClaim) -> Problem:
    return replace(problem, cause=problem.cause.replace(_WHOEVER, claim.name))
