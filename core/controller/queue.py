"""Queues the immediate claims that have no devices yet, in one group for each distinct claim spec.

A group remembers the nodes that it did not fit on, and tries one again only when that has gained room. So ten
thousand identical claims cost one pass over the fleet, and a freed GPU costs one attempt for each group.

Every node gets a quick attempt first. A node on which that search gives up is a hard node, and gets a
thorough attempt while the group's quota lasts. An attempt pauses after its share of time, so no group delays
another for longer than that.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain

from core.controller.claim_groups import ANY_CLAIM, TURN_SECONDS, AllocationAttempt, ClaimGroup, FairShare
from core.controller.events import BEHIND_HARD_CLAIMS
from core.controller.node_cache import NodeCache
from core.errors import Code, Problem, Refusal, bug
from core.model.claim import AllocatedDevice
from core.model.claim_spec import ClaimSpec
from core.model.immediate_claim import AllocateClaim, WatchedClaim
from core.ports.clock import Clock
from core.ports.controller import NewTask
from core.scheduling.allocator.budget import SearchGivenUp, SearchQuota
from core.scheduling.allocator.shortage import with_claim_names

PATIENCE_SECONDS = 5
"""A claim whose try has been delayed for this long gets an Event that says why."""

# A group that has used up its quota rests this many times as long as it has worked.
_REST_FACTOR = 10
# A thorough try is charged this if its node changes under it, so that a busy node is not tried for ever.
_CANCELLED_BUDGETS = 0.25
# Allocations that take less are free, so that a backlog of ordinary claims is served oldest first.
_FREE_SECONDS = TURN_SECONDS / 4

_Found = tuple[str, tuple[AllocatedDevice, ...]]
"""This is a node, and the devices found on it."""


class PendingQueue:
    """Decides which pending claim is tried next and on which node, and reports why the others wait."""

    def __init__(
        self,
        node_cache: NodeCache,
        report: Callable[[WatchedClaim, Problem], None],
        clock: Clock,
        new_task: NewTask,
    ) -> None:
        self._node_cache = node_cache
        self._report = report
        self._clock = clock
        self._new_task = new_task
        self._groups: dict[ClaimSpec, ClaimGroup] = {}
        self._group_of: dict[str, tuple[ClaimGroup, WatchedClaim]] = {}
        self._namespaces: Counter[str] = Counter()
        self._awake: set[ClaimGroup] = set()
        """These groups have a try to make, or a result to report."""
        self._fair_share = FairShare()
        self._timer = _TurnTimer(clock)
        self._quick: dict[ClaimGroup, AllocationAttempt] = {}
        self._thorough: dict[ClaimGroup, AllocationAttempt] = {}
        """At most one thorough try is in progress, since a long search takes much memory."""
        self._queued_since: dict[ClaimGroup, float] = {}
        """These groups wait for that try to end, each since this time."""

    def __len__(self) -> int:
        return len(self._group_of)

    @property
    def busy(self) -> bool:
        return bool(self._awake or self._node_cache.gained)

    def join(self, claim: WatchedClaim, claim_spec: ClaimSpec) -> None:
        """Add a claim. A new version of a pending claim replaces the old, and its group forgets nothing."""
        common_spec = replace(claim_spec, claim=ANY_CLAIM)
        if not (group := self._groups.get(common_spec)):
            group = self._groups[common_spec] = ClaimGroup(common_spec)
        group.add(claim)
        self._namespaces[claim.ref.namespace] += 1
        self.leave(claim.name)
        self._group_of[claim.name] = group, claim
        if group.problem:
            self._report(claim, _with_name_of(group.problem, claim))
        else:
            self._awake.add(group)

    def leave(self, name: str) -> None:
        if name not in self._group_of:
            return
        group, claim = self._group_of.pop(name)
        group.remove(claim)
        self._namespaces[claim.ref.namespace] -= 1
        if not self._namespaces[claim.ref.namespace]:
            del self._namespaces[claim.ref.namespace]
            self._fair_share.forget(claim.ref.namespace)
        if not group.claims:
            del self._groups[group.claim_spec]
            self._fair_share.forget(group)
            self._put_to_sleep(group)

    def start_over(self) -> None:
        """Forget the results of all tries, so that every group tries every node again."""
        for group in self._groups.values():
            self._cancel_tries(group)
            group.forget_nodes()
            group.problem = None
            self._awake.add(group)

    def wake_rested(self) -> None:
        """Give a new quota to the groups whose back-off is over and that still have hard nodes to try."""
        for group in self._groups.values():
            if group.hard_nodes and group.quota.is_used_up and self._clock.seconds() > group.rests_until:
                group.renew_quota()
                self._awake.add(group)

    def defer(self, why: Problem) -> None:
        """Report why allocation is delayed, on the claims that await an attempt and have no Event yet."""
        for group in self._awake:
            if not group.problem:
                self._report_on_all(group, why)

    def serve(self) -> Iterator[AllocateClaim]:
        """Yield allocations for one turn at most. A claim that finds no devices ends the turn."""
        group = self._next_group()
        self._timer.start()
        while group:
            began, found = self._clock.seconds(), self._work_on(group)
            if (took := self._clock.seconds() - began) > _FREE_SECONDS or not found:
                self._fair_share.charge(group, took)
            if not found:
                break
            if group.problem and group.problem.code is Code.ALLOCATION_DEFERRED:
                group.problem = None
            claim = group.claims[0]
            self.leave(claim.name)
            node, devices = found
            self._node_cache.take(claim.name, devices)
            yield AllocateClaim(claim, node, devices)
            group = None if self._timer.is_over() else self._next_group()
        if not self._awake:
            self._fair_share.reset()

    def _next_group(self) -> ClaimGroup | None:
        self._reopen_gained_nodes()
        ready = self._awake
        if self._thorough:
            queued = {it for it in ready if it.wants_thorough_try and not it.wants_quick_try}
            queued.difference_update(self._thorough)
            self._note_queued(queued)
            ready = ready - queued
        return self._fair_share.next_of(ready) if ready else None

    def _note_queued(self, groups: set[ClaimGroup]) -> None:
        now = self._clock.seconds()
        self._queued_since = {group: self._queued_since.get(group, now) for group in groups}
        for group, since in self._queued_since.items():
            if not group.problem and now - since >= PATIENCE_SECONDS:
                self._report_on_all(group, BEHIND_HARD_CLAIMS)

    def _reopen_gained_nodes(self) -> None:
        gained, self._node_cache.gained = self._node_cache.gained, set()
        if not gained:
            return
        for group in self._groups.values():
            group.reopen(gained)
            if not self._node_cache.has_all(group.causes.values()):
                group.untried, group.causes = None, {}
            if group.quota.is_used_up and self._clock.seconds() >= group.rests_until:
                group.renew_quota()
            self._awake.add(group)

    def _work_on(self, group: ClaimGroup) -> _Found | None:
        try:
            if group.wants_quick_try and (found := self._try_quickly(group)):
                return found
            only_hard_nodes_left = not group.wants_quick_try and group.wants_thorough_try
            if only_hard_nodes_left and (found := self._try_thoroughly(group)):
                return found
            if not group.wants_quick_try and not group.wants_thorough_try:
                self._stall(group, group.why_not())
        except Refusal as refusal:
            self._stall(group, refusal.problem)
        except Exception as error:  # One tenant's odd claim must not stop everyone's.
            self._stall(group, bug(error))
        return None

    def _try_quickly(self, group: ClaimGroup) -> _Found | None:
        if group.untried is None:
            # This raises for a wrong DeviceClass even where there is no node to try.
            self._node_cache.fit(group.claim_spec, node="")
            group.untried = self._node_cache.nodes()
        if (paused := self._quick.pop(group, None)) and paused.is_stale:
            paused.cancel()
            paused = None
        untried = group.untried
        fresh = (
            self._attempt(group, node, quota=None)
            for node in self._node_cache.tightest_first(untried)
            if node in untried
        )
        for attempt in chain([paused] if paused else (), fresh):
            if (fit := attempt.resume()) is None:
                self._quick[group] = attempt
                return None
            if isinstance(fit, tuple):
                return attempt.node, fit
            group.untried.discard(attempt.node)
            if not isinstance(fit, SearchGivenUp):
                group.hard_nodes.pop(attempt.node, None)
                group.given_up.pop(attempt.node, None)
                group.note_cause(attempt.node, fit)
            elif attempt.node not in group.given_up:
                group.hard_nodes[attempt.node] = fit.problem
            if group.untried and self._timer.is_over():
                return None
        group.untried.clear()
        return None

    def _try_thoroughly(self, group: ClaimGroup) -> _Found | None:
        attempt = self._thorough.pop(group, None)
        if attempt and (attempt.is_stale or attempt.node not in group.hard_nodes):
            attempt.cancel()
            group.quota.charge(_CANCELLED_BUDGETS)
            if attempt.node in group.hard_nodes:
                # The node moves to the end, so that the others go first.
                group.hard_nodes[attempt.node] = group.hard_nodes.pop(attempt.node)
            self._charge_time(group, self._clock.seconds())
            return None
        if self._thorough or self._timer.is_over():
            if attempt:
                self._thorough[group] = attempt
            return None
        attempt = attempt or self._attempt(group, next(iter(group.hard_nodes)), group.quota)
        began, fit = self._clock.seconds(), attempt.resume()
        self._charge_time(group, began)
        if fit is None:
            self._thorough[group] = attempt
        elif isinstance(fit, tuple):
            return attempt.node, fit
        else:
            del group.hard_nodes[attempt.node]
            if isinstance(fit, SearchGivenUp):
                group.given_up[attempt.node] = fit.problem
                self._report_on_all(group, group.why_not())
            else:
                group.note_cause(attempt.node, fit)
        return None

    def _charge_time(self, group: ClaimGroup, began: float) -> None:
        now = self._clock.seconds()
        group.quota_seconds += now - began
        group.rests_until = now + _REST_FACTOR * group.quota_seconds

    def _attempt(self, group: ClaimGroup, node: str, quota: SearchQuota | None) -> AllocationAttempt:
        return AllocationAttempt(
            self._node_cache, group.claim_spec, node, quota, self._new_task, self._timer.is_over
        )

    def _stall(self, group: ClaimGroup, problem: Problem) -> None:
        self._put_to_sleep(group)
        self._report_on_all(group, problem)

    def _put_to_sleep(self, group: ClaimGroup) -> None:
        self._awake.discard(group)
        self._cancel_tries(group)

    def _cancel_tries(self, group: ClaimGroup) -> None:
        for attempts in self._quick, self._thorough:
            if attempt := attempts.pop(group, None):
                attempt.cancel()

    def _report_on_all(self, group: ClaimGroup, problem: Problem) -> None:
        if problem != group.problem:
            group.problem = problem
            for claim in group.claims:
                self._report(claim, _with_name_of(problem, claim))


class _TurnTimer:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._ends_at = 0.0

    def start(self) -> None:
        self._ends_at = self._clock.seconds() + TURN_SECONDS

    def is_over(self) -> bool:
        return self._clock.seconds() >= self._ends_at


def _with_name_of(problem: Problem, claim: WatchedClaim) -> Problem:
    return with_claim_names(problem, {ANY_CLAIM: claim.name})
