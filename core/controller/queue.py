"""Immediate claims that have no devices yet, in one line for each kind of demand.

A line remembers the nodes that turned it down, and asks one again only when it has gained something. So ten
thousand alike claims cost one skip the fleet, and a GPU that comes free costs one try for each line.

Every node gets a quick try first. Those on which it is given up then get a thorough one, as long as the
line's quota lasts. Any try pauses when its turn is over, so no line holds up another for longer than that.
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
"""A claim that has been kept from its try for this long is told why."""

# A line that has used up its quota rests this many times as long as it has worked.
_REST_FACTOR = 10
# What a thorough try is charged if its node changes under it, so that a busy node is not tried for ever.
_CANCELLED_BUDGETS = 0.25
# Allocations that take less are free, so that a backlog of ordinary claims is served oldest first.
_FREE_SECONDS = TURN_SECONDS / 4

_Found = tuple[str, tuple[AllocatedDevice, ...]]


class PendingQueue:
    def __init__(
        self,
        node_cache: NodeCache,
        tell: Callable[[WatchedClaim, Problem], None],
        clock: Clock,
        new_task: NewTask,
    ) -> None:
        self._node_cache = node_cache
        self._tell = tell
        self._clock = clock
        self._new_task = new_task
        self._lines: dict[ClaimSpec, ClaimGroup] = {}
        self._places: dict[str, tuple[ClaimGroup, WatchedClaim]] = {}
        self._namespaces: Counter[str] = Counter()
        self._awake: set[ClaimGroup] = set()
        self._turns = FairShare()
        self._timer = _Timer(clock)
        self._quick: dict[ClaimGroup, AllocationAttempt] = {}
        self._thorough: dict[ClaimGroup, AllocationAttempt] = {}
        """One at most, since a long search takes much memory."""
        self._queued_since: dict[ClaimGroup, float] = {}
        """The lines that wait for that place."""

    def __len__(self) -> int:
        return len(self._places)

    @property
    def busy(self) -> bool:
        return bool(self._awake or self._node_cache.gained)

    def join(self, claim: WatchedClaim, claim_spec: ClaimSpec) -> None:
        """A new version of a waiting claim takes the place of the old, and its line forgets nothing."""
        alike = replace(claim_spec, claim=ANY_CLAIM)
        if not (line := self._lines.get(alike)):
            line = self._lines[alike] = ClaimGroup(alike)
        line.add(claim)
        self._namespaces[claim.ref.namespace] += 1
        self.leave(claim.name)
        self._places[claim.name] = line, claim
        if line.problem:
            self._tell(claim, _addressed(line.problem, claim))
        else:
            self._awake.add(line)

    def leave(self, name: str) -> None:
        if name not in self._places:
            return
        line, claim = self._places.pop(name)
        line.remove(claim)
        self._namespaces[claim.ref.namespace] -= 1
        if not self._namespaces[claim.ref.namespace]:
            del self._namespaces[claim.ref.namespace]
            self._turns.forget(claim.ref.namespace)
        if not line.claims:
            del self._lines[line.claim_spec]
            self._turns.forget(line)
            self._put_to_sleep(line)

    def start_over(self) -> None:
        """Forget what every node has said."""
        for line in self._lines.values():
            self._cancel_tries(line)
            line.forget_nodes()
            line.problem = None
            self._awake.add(line)

    def wake_rested(self) -> None:
        """Give a new quota to the lines that have rested and still have hard nodes to try."""
        for line in self._lines.values():
            if line.hard and line.quota.is_used_up and self._clock.seconds() > line.rests_until:
                line.renew_quota()
                self._awake.add(line)

    def defer(self, why: Problem) -> None:
        """Tell the claims that are due a try, and have been told nothing yet, why they do not get it."""
        for line in self._awake:
            if not line.problem:
                self._announce(line, why)

    def serve(self) -> Iterator[AllocateClaim]:
        """Work for one turn at most. A claim that finds no devices ends it."""
        line = self._next_line()
        self._timer.start()
        while line:
            began, found = self._clock.seconds(), self._work_on(line)
            if (took := self._clock.seconds() - began) > _FREE_SECONDS or not found:
                self._turns.charge(line, took)
            if not found:
                break
            if line.problem and line.problem.code is Code.ALLOCATION_DEFERRED:
                line.problem = None
            claim = line.claims[0]
            self.leave(claim.name)
            self._node_cache.take(claim.name, found[1])
            yield AllocateClaim(claim, *found)
            line = None if self._timer.is_over() else self._next_line()
        if not self._awake:
            self._turns.rest()

    def _next_line(self) -> ClaimGroup | None:
        self._spread_gains()
        ready = self._awake
        if self._thorough:
            queued = {it for it in ready if it.wants_thorough_try and not it.wants_quick_try}
            queued.difference_update(self._thorough)
            self._note_queued(queued)
            ready = ready - queued
        return self._turns.next_of(ready) if ready else None

    def _note_queued(self, lines: set[ClaimGroup]) -> None:
        now = self._clock.seconds()
        self._queued_since = {line: self._queued_since.get(line, now) for line in lines}
        for line, since in self._queued_since.items():
            if not line.problem and now - since >= PATIENCE_SECONDS:
                self._announce(line, BEHIND_HARD_CLAIMS)

    def _spread_gains(self) -> None:
        gained, self._node_cache.gained = self._node_cache.gained, set()
        for line in self._lines.values() if gained else ():
            line.reopen(gained)
            if not self._node_cache.has_all(line.causes.values()):
                line.hopes, line.causes = None, {}
            if line.quota.is_used_up and self._clock.seconds() >= line.rests_until:
                line.renew_quota()
            self._awake.add(line)

    def _work_on(self, line: ClaimGroup) -> _Found | None:
        try:
            if line.wants_quick_try and (found := self._try_quickly(line)):
                return found
            if not line.wants_quick_try and line.wants_thorough_try and (found := self._try_thoroughly(line)):
                return found
            if not line.wants_quick_try and not line.wants_thorough_try:
                self._stall(line, line.why_not())
        except Refusal as refusal:
            self._stall(line, refusal.problem)
        except Exception as error:  # One tenant's odd claim must not stop everyone's.
            self._stall(line, bug(error))
        return None

    def _try_quickly(self, line: ClaimGroup) -> _Found | None:
        if line.hopes is None:
            self._node_cache.fit(
                line.claim_spec, ""
            )  # A wrong class is refused even where there is no node to ask.
            line.hopes = self._node_cache.nodes()
        if (paused := self._quick.pop(line, None)) and paused.is_stale:
            paused.cancel()
            paused = None
        hopes = line.hopes
        fresh = (
            self._attempt(line, node, None)
            for node in self._node_cache.tightest_first(hopes)
            if node in hopes
        )
        for attempt in chain([paused] if paused else (), fresh):
            if (fit := attempt.resume()) is None:
                self._quick[line] = attempt
                return None
            if isinstance(fit, tuple):
                return attempt.node, fit
            line.hopes.discard(attempt.node)
            if not isinstance(fit, SearchGivenUp):
                line.hard.pop(attempt.node, None)
                line.given_up.pop(attempt.node, None)
                line.note(attempt.node, fit)
            elif attempt.node not in line.given_up:
                line.hard[attempt.node] = fit.problem
            if line.hopes and self._timer.is_over():
                return None
        line.hopes.clear()
        return None

    def _try_thoroughly(self, line: ClaimGroup) -> _Found | None:
        if (attempt := self._thorough.pop(line, None)) and (
            attempt.is_stale or attempt.node not in line.hard
        ):
            attempt.cancel()
            line.quota.charge(_CANCELLED_BUDGETS)
            if attempt.node in line.hard:
                line.hard[attempt.node] = line.hard.pop(attempt.node)  # The other nodes go first.
            self._account(line, self._clock.seconds())
            return None
        if self._thorough or self._timer.is_over():
            self._thorough.update({line: attempt} if attempt else {})
            return None
        attempt = attempt or self._attempt(line, next(iter(line.hard)), line.quota)
        began, fit = self._clock.seconds(), attempt.resume()
        self._account(line, began)
        if fit is None:
            self._thorough[line] = attempt
        elif isinstance(fit, tuple):
            return attempt.node, fit
        else:
            del line.hard[attempt.node]
            if isinstance(fit, SearchGivenUp):
                line.given_up[attempt.node] = fit.problem
                self._announce(line, line.why_not())
            else:
                line.note(attempt.node, fit)
        return None

    def _account(self, line: ClaimGroup, began: float) -> None:
        now = self._clock.seconds()
        line.quota_seconds += now - began
        line.rests_until = now + _REST_FACTOR * line.quota_seconds

    def _attempt(self, line: ClaimGroup, node: str, quota: SearchQuota | None) -> AllocationAttempt:
        return AllocationAttempt(
            self._node_cache, line.claim_spec, node, quota, self._new_task, self._timer.is_over
        )

    def _stall(self, line: ClaimGroup, problem: Problem) -> None:
        self._put_to_sleep(line)
        self._announce(line, problem)

    def _put_to_sleep(self, line: ClaimGroup) -> None:
        self._awake.discard(line)
        self._cancel_tries(line)

    def _cancel_tries(self, line: ClaimGroup) -> None:
        for attempts in self._quick, self._thorough:
            if attempt := attempts.pop(line, None):
                attempt.cancel()

    def _announce(self, line: ClaimGroup, problem: Problem) -> None:
        if problem != line.problem:
            line.problem = problem
            for claim in line.claims:
                self._tell(claim, _addressed(problem, claim))


class _Timer:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._ends_at = 0.0

    def start(self) -> None:
        self._ends_at = self._clock.seconds() + TURN_SECONDS

    def is_over(self) -> bool:
        return self._clock.seconds() >= self._ends_at


def _addressed(problem: Problem, claim: WatchedClaim) -> Problem:
    return with_claim_names(problem, {ANY_CLAIM: claim.name})
