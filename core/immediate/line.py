"""The waiting claims that ask for the same, and what each node has said to them."""

from bisect import bisect_left, insort
from collections import Counter
from dataclasses import replace
from operator import attrgetter

from core.allocation.budget import Quota
from core.allocation.requests import Demand
from core.allocation.wording import Phrase, clause
from core.immediate.claims import WatchedClaim
from core.problems import Code, Problem

ANY_CLAIM = "*"
"""The name of the demand that a line's claims have in common."""

_MOST_CAUSES_TOLD = 3
_SENIORITY = attrgetter("seniority")
_NO_NODES = Problem(
    Code.NO_DEVICES_FIT,
    "No node publishes any device",
    "Run `gpudra doctor`, or wait for the agents to start",
)


class Line:
    def __init__(self, demand: Demand) -> None:
        asks = [ask for request in demand.requests for ask in request.alternatives]
        selectors = sum(len(selector) for ask in asks for selector in ask.selectors)
        self.demand = demand
        self.size = len(asks) + len(demand.constraints), selectors
        self.claims: list[WatchedClaim] = []
        self.namespaces: Counter[str] = Counter()
        self.hopes: set[str] | None = None
        """The nodes that are due a quick try. None until any has been asked."""
        self.hard: dict[str, Problem] = {}
        """The nodes on which a quick try was given up, in the order in which they get a thorough one."""
        self.given_up: dict[str, Problem] = {}
        """The nodes on which that was given up too."""
        self.causes: dict[Problem, str] = {}
        """The first few reasons that the other nodes gave, each with a node that gave it."""
        self.quota = Quota()
        self.quota_seconds = 0.0
        """How long the thorough tries under this quota have taken."""
        self.rests_until = 0.0
        self.problem: Problem | None = None
        """What its claims have been told."""

    def add(self, claim: WatchedClaim) -> None:
        insort(self.claims, claim, key=_SENIORITY)
        self.namespaces[claim.ref.namespace] += 1

    def remove(self, claim: WatchedClaim) -> None:
        del self.claims[bisect_left(self.claims, claim.seniority, key=_SENIORITY)]
        self.namespaces[claim.ref.namespace] -= 1
        if not self.namespaces[claim.ref.namespace]:
            del self.namespaces[claim.ref.namespace]

    @property
    def wants_quick_try(self) -> bool:
        return self.hopes is None or bool(self.hopes)

    @property
    def wants_thorough_try(self) -> bool:
        return bool(self.hard) and not self.quota.is_used_up

    def renew_quota(self) -> None:
        self.quota, self.quota_seconds = Quota(), 0

    def forget_nodes(self) -> None:
        self.hopes, self.hard, self.given_up, self.causes = None, {}, {}, {}

    def reopen(self, nodes: set[str]) -> None:
        if self.hopes is not None:
            self.hopes |= nodes
        for node in nodes if self.hard or self.given_up else ():
            self.hard.pop(node, None)
            self.given_up.pop(node, None)

    def note(self, node: str, cause: Problem) -> None:
        if node in self.causes.values() and self.causes.get(cause) != node:
            self.causes = {old: giver for old, giver in self.causes.items() if giver != node}
        if len(self.causes) < _MOST_CAUSES_TOLD:
            self.causes.setdefault(cause, node)

    def why_not(self) -> Problem:
        """While any node is undecided, it does not say that there is no room."""
        for node, why in (self.given_up or self.hard).items():
            if self.problem and self.problem.code is why.code:
                return self.problem  # Another node's name is not worth an Event.
            return replace(
                why, cause=Phrase("The claim is set aside, and is tried again later. ", _on(node, why))
            )
        if not self.causes:
            return _NO_NODES
        told = Phrase.joined(". ", (_on(node, why) for why, node in self.causes.items()))
        if unsure := next((why for why in self.causes if why.code is Code.FEATURE_UNSUPPORTED), None):
            return replace(unsure, cause=told)
        return Problem(
            Code.NO_DEVICES_FIT, Phrase("No node has room. ", told), next(iter(self.causes)).remedy
        )


def _on(node: str, why: Problem) -> str:
    return Phrase(f"On {node}, ", clause(why.cause))
