"""Groups the pending claims that ask for the same devices, and shares the controller's time among groups."""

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

ANY_CLAIM = "*"
"""This stands for the claim's name in the spec that a group's claims have in common."""

TURN_SECONDS = 0.1
"""A group or a namespace goes to the back of the queue once it has used this much time."""

_MAX_CAUSES_REPORTED = 3
_AGE_ORDER = attrgetter("age_order")
_NO_NODES = Problem(
    Code.NO_DEVICES_FIT,
    "No node publishes any device",
    "Run `gpudra doctor`, or wait for the agents to start",
)


class ClaimGroup:
    """A group is the pending claims that have the same spec, with each node's answer to that spec."""

    def __init__(self, claim_spec: ClaimSpec) -> None:
        subrequests = [subrequest for request in claim_spec.requests for subrequest in request.alternatives]
        selector_length = sum(len(text) for subrequest in subrequests for text in subrequest.selectors)
        self.claim_spec = claim_spec
        self.complexity = len(subrequests) + len(claim_spec.constraints), selector_length
        self.claims: list[WatchedClaim] = []
        self.namespaces: Counter[str] = Counter()
        self.untried: set[str] | None = None
        """These nodes are due a quick try. It is None until any node has been tried."""
        self.hard_nodes: dict[str, Problem] = {}
        """The quick try was given up on these nodes, which get a thorough one in this order."""
        self.given_up: dict[str, Problem] = {}
        """The thorough try was given up on these nodes too."""
        self.causes: dict[Problem, str] = {}
        """These are the first few reasons why other nodes do not fit, each with one such node."""
        self.quota = SearchQuota()
        self.quota_seconds = 0.0
        """The thorough tries under this quota have taken this long."""
        self.rests_until = 0.0
        self.problem: Problem | None = None
        """This is what has been reported on the group's claims."""

    def add(self, claim: WatchedClaim) -> None:
        insort(self.claims, claim, key=_AGE_ORDER)
        self.namespaces[claim.ref.namespace] += 1

    def remove(self, claim: WatchedClaim) -> None:
        del self.claims[bisect_left(self.claims, claim.age_order, key=_AGE_ORDER)]
        self.namespaces[claim.ref.namespace] -= 1
        if not self.namespaces[claim.ref.namespace]:
            del self.namespaces[claim.ref.namespace]

    @property
    def wants_quick_try(self) -> bool:
        return self.untried is None or bool(self.untried)

    @property
    def wants_thorough_try(self) -> bool:
        return bool(self.hard_nodes) and not self.quota.is_used_up

    def renew_quota(self) -> None:
        self.quota, self.quota_seconds = SearchQuota(), 0

    def forget_nodes(self) -> None:
        self.untried, self.hard_nodes, self.given_up, self.causes = None, {}, {}, {}

    def reopen(self, nodes: set[str]) -> None:
        """Make these nodes due a quick try again, because what did not fit on them may fit now."""
        if self.untried is not None:
            self.untried |= nodes
        if self.hard_nodes or self.given_up:
            for node in nodes:
                self.hard_nodes.pop(node, None)
                self.given_up.pop(node, None)

    def note_cause(self, node: str, cause: Problem) -> None:
        """Keep the reason why a node does not fit, in place of any earlier one from that node."""
        if node in self.causes.values() and self.causes.get(cause) != node:
            self.causes = {old: source for old, source in self.causes.items() if source != node}
        if len(self.causes) < _MAX_CAUSES_REPORTED:
            self.causes.setdefault(cause, node)

    def why_not(self) -> Problem:
        """Return why the claims wait. It does not say that there is no room while any node is undecided."""
        for node, why in (self.given_up or self.hard_nodes).items():
            if self.problem and self.problem.code is why.code:
                return self.problem  # Another node's name is not worth an Event.
            cause = Phrase("The claim is set aside, and is tried again later. ", _on_node(node, why))
            return replace(why, cause=cause)
        if not self.causes:
            return _NO_NODES
        causes = Phrase.joined(". ", (_on_node(node, why) for why, node in self.causes.items()))
        if unsupported := next((why for why in self.causes if why.code is Code.FEATURE_UNSUPPORTED), None):
            return replace(unsupported, cause=causes)
        first_remedy = next(iter(self.causes)).remedy
        return Problem(Code.NO_DEVICES_FIT, Phrase("No node has room. ", causes), first_remedy)


def _on_node(node: str, why: Problem) -> str:
    return Phrase(f"On {node}, ", clause(why.cause))


@dataclass
class _Account:
    seconds: float = 0
    place: int = 0
    """This is its place in the queue. Zero is ahead of all that have used up a turn."""


class FairShare:
    """Shares the controller's time among namespaces, and among the groups of claims within each.

    Time decides only who goes next, never what the answer is. While nobody has used up a turn, which is the
    usual case, the oldest claim goes first.
    """

    def __init__(self) -> None:
        self._accounts: dict[ClaimGroup | str, _Account] = {}
        self._places = count(1)

    def next_of(self, groups: Collection[ClaimGroup]) -> ClaimGroup:
        if not self._accounts:
            return min(groups, key=lambda group: group.claims[0].age_order)
        return min(groups, key=self._rank)

    def charge(self, group: ClaimGroup, seconds: float) -> None:
        for payer in group, self._paying_namespace(group):
            account = self._accounts.setdefault(payer, _Account())
            account.seconds += seconds
            if account.seconds >= TURN_SECONDS:
                account.seconds, account.place = 0, next(self._places)

    def forget(self, payer: ClaimGroup | str) -> None:
        """Drop the account of a group or a namespace that has no pending claim."""
        self._accounts.pop(payer, None)

    def reset(self) -> None:
        """Drop all accounts, for when no group is waiting for the controller's time."""
        self._accounts.clear()

    def _rank(self, group: ClaimGroup) -> tuple[object, ...]:
        """Return the group's sort key. A namespace that has used up a turn has its simplest claims first."""
        place = self._place(self._paying_namespace(group))
        complexity = group.complexity if place else ()
        return place, self._place(group), complexity, group.claims[0].age_order

    def _paying_namespace(self, group: ClaimGroup) -> str:
        """Return the namespace that is charged for the group: of several, the one furthest ahead."""
        return min(group.namespaces, key=self._place)

    def _place(self, payer: ClaimGroup | str) -> int:
        return account.place if (account := self._accounts.get(payer)) else 0


class AllocationAttempt:
    """An attempt is one try of a claim spec on one node, which pauses when its turn is over."""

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

        # This must not refer to `self`: a paused task in a cycle would never be collected.
        def work(pause: Callable[[], None]) -> None:
            effort = SearchEffort(quota, lambda: pause() if is_turn_over() else None)
            outcome.append(node_cache.fit(claim_spec, node, effort))

        self.node = node
        self._node_cache, self._version = node_cache, node_cache.version(node)
        self._task, self._outcome = new_task(work), outcome

    @property
    def is_stale(self) -> bool:
        """Return whether the node has changed since the try began, in which case it must be cancelled."""
        return self._node_cache.version(self.node) is not self._version

    def resume(self) -> Fit | None:
        """Return the result, or None if it has paused. Raises Refusal if no other node should be tried."""
        return self._outcome[0] if self._task.resume() else None

    def cancel(self) -> None:
        self._task.cancel()
