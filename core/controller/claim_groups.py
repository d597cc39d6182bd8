"""The waiting claims that ask for the same, and what each node has said to them."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from itertools import count
from operator import attrgetter

from core.controller.node_cache import Fit, NodeCache
from core.errors import Code, Problem
from core.model.claim_spec import ClaimSpec
from core.model.immediate_claim import WatchedClaim
from core.ports.controller import NewTask
from core.scheduling.allocator.budget import SearchEffort, SearchQuota
from core.scheduling.allocator.shortage import Phrase, clause

# MERGED: The waiting claims that ask for the same, and what each node has said to them.


ANY_CLAIM = "*"
"""The name of the demand that a line's claims have in common."""

_MOST_CAUSES_TOLD = 3
_SENIORITY = attrgetter("seniority")
_NO_NODES = Problem(
    Code.NO_DEVICES_FIT,
    "No node publishes any device",
    "Run `gpudra doctor`, or wait for the agents to start",
)


class ClaimGroup:
    def __init__(self, claim_spec: ClaimSpec) -> None:
        asks = [subrequest for request in claim_spec.requests for subrequest in request.alternatives]
        selectors = sum(len(selector) for subrequest in asks for selector in subrequest.selectors)
        self.claim_spec = claim_spec
        self.size = len(asks) + len(claim_spec.constraints), selectors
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
        self.quota = SearchQuota()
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
        self.quota, self.quota_seconds = SearchQuota(), 0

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


# MERGED: Shares the controller's time among namespaces, and among the lines of claims within each.
# MERGED: Time decides only who goes next, never what the answer is. While nobody has used up a turn, which is the
# MERGED: usual case, the oldest claim goes first.


TURN_SECONDS = 0.1


@dataclass
class _Account:
    seconds: float = 0
    place: int = 0
    """In the queue. Zero is ahead of all who have used up a turn."""


class FairShare:
    def __init__(self) -> None:
        self._accounts: dict[ClaimGroup | str, _Account] = {}
        self._places = count(1)

    def next_of(self, lines: Collection[ClaimGroup]) -> ClaimGroup:
        if not self._accounts:
            return min(lines, key=lambda line: line.claims[0].seniority)
        return min(lines, key=self._rank)

    def charge(self, line: ClaimGroup, seconds: float) -> None:
        for payer in line, self._sponsor(line):
            account = self._accounts.setdefault(payer, _Account())
            account.seconds += seconds
            if account.seconds >= TURN_SECONDS:
                account.seconds, account.place = 0, next(self._places)

    def forget(self, payer: ClaimGroup | str) -> None:
        """This is for a line or a namespace that has no claim waiting."""
        self._accounts.pop(payer, None)

    def rest(self) -> None:
        """Nobody wants the controller, so nobody owes anything."""
        self._accounts.clear()

    def _rank(self, line: ClaimGroup) -> tuple[object, ...]:
        """A namespace that has used up a turn has its simplest claims tried first."""
        place = self._place(self._sponsor(line))
        return place, self._place(line), line.size if place else (), line.claims[0].seniority

    def _sponsor(self, line: ClaimGroup) -> str:
        """Alike claims of several namespaces go by the one that is furthest ahead."""
        return min(line.namespaces, key=self._place)

    def _place(self, payer: ClaimGroup | str) -> int:
        return account.place if (account := self._accounts.get(payer)) else 0


# MERGED: One try of a demand on one node, which pauses when its turn is over.


class AllocationAttempt:
    def __init__(
        self,
        node_cache: NodeCache,
        claim_spec: ClaimSpec,
        node: str,
        quota: SearchQuota | None,
        new_task: NewTask,
        is_turn_over: Callable[[], bool],
    ) -> None:
        outcome: list[Fit] = []

        # It does not refer to the Attempt: a paused task in a cycle would never be collected.
        def work(pause: Callable[[], None]) -> None:
            outcome.append(
                node_cache.fit(
                    claim_spec, node, SearchEffort(quota, lambda: pause() if is_turn_over() else None)
                )
            )

        self.node = node
        self._node_cache, self._version = node_cache, node_cache.version(node)
        self._task, self._outcome = new_task(work), outcome

    @property
    def is_stale(self) -> bool:
        """The node has changed since the try began, so it must be cancelled."""
        return self._node_cache.version(self.node) is not self._version

    def resume(self) -> Fit | None:
        """Return None if it has paused. Raises Refusal if no other node should be tried."""
        return self._outcome[0] if self._task.resume() else None

    def cancel(self) -> None:
        self._task.cancel()
