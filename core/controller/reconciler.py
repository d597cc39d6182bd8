"""One round of the controller of immediate claims: it plans changes, makes them and reports on them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice

from core.controller.events import BEHIND_SCHEDULER, ClaimEventQueue, collision, idle_template, tainted
from core.controller.node_cache import NodeCache
from core.controller.outdated import OutdatedClaims
from core.controller.queue import PATIENCE_SECONDS, PendingQueue
from core.controller.scheduler_backoff import SchedulerBackoff
from core.errors import GpudraError, Problem, StaleObject, Unreachable
from core.model.claim import ObjectRef
from core.model.claim_spec import DeviceClass
from core.model.immediate_claim import (
    AllocateClaim,
    ClaimChange,
    RewriteAllocation,
    WatchedClaim,
    WithdrawAllocation,
    maintenance_for,
)
from core.ports.clock import Clock
from core.ports.controller import ClaimTemplates, ControllerLog, ControllerReporter, ImmediateClaims, NewTask
from core.scheduling.allocator.allocator import Allocator

# MERGED: Decides what to write to which claim. It is told what the cluster holds, and how each write went.


class ClaimPlanner:
    """For one thread. Every change of a plan must be answered, by `see` or `failed`, before the next plan."""

    def __init__(self, allocator: Allocator, clock: Clock, new_task: NewTask) -> None:
        self._right_of_way = SchedulerBackoff()
        self.node_cache = NodeCache(allocator, self._right_of_way.see_gain)
        self.notices = ClaimEventQueue()
        self.waiting = PendingQueue(self.node_cache, self.notices.tell, clock, new_task)
        self.held: set[str] = set()
        self.new_templates: set[ObjectRef] = set()
        """The immediate templates that are yet to be checked for pods."""
        self.holding_back = False
        """The last plan allocated nothing, to let the scheduler go first."""
        self._claims: dict[str, WatchedClaim] = {}
        self.outdated = OutdatedClaims(self._claims, self.notices.tell)
        self._kept_in_pool: dict[tuple[str, str], set[str]] = {}
        self._movable: dict[str, str] = {}
        """The unused claims whose shares could be replicas, each with its node."""
        self._unchecked: set[str] = set()
        self._set_aside: set[str] = set()
        self._living_pods: set[str] = set()
        self._claims_of_pod: dict[str, set[str]] = {}

    @property
    def busy(self) -> bool:
        to_serve = (self.waiting.busy or self._to_rewrite) and not self.holding_back
        return bool(self._unchecked or self.node_cache.touched or to_serve or self.notices)

    @property
    def needs_pods(self) -> bool:
        """Until it does, it need not be told of any."""
        return bool(self._claims_of_pod)

    @property
    def _to_rewrite(self) -> bool:
        return bool(self._movable or self.outdated.due)

    def see(self, claim: WatchedClaim) -> None:
        """The answer to a write overtakes the watch, whose older news is skipped."""
        known = self._claims.get(claim.name)
        if not known or known.version < claim.version:
            self._right_of_way.see(claim)
            self._file(claim)

    def see_gone(self, name: str) -> None:
        self._right_of_way.see_gone(name)
        self.waiting.leave(name)
        if claim := self._unfile(name):
            self.notices.forget(claim)
            self.node_cache.take(name, ())

    def see_class(self, name: str, device_class: DeviceClass | None) -> None:
        if device_class != self.node_cache.classes.pop(name, None):
            self.waiting.start_over()
        self.node_cache.classes.update({name: device_class} if device_class else {})

    def see_pod(self, uid: str, living: bool) -> None:
        if living:
            self._living_pods.add(uid)
        else:
            self._living_pods.discard(uid)
            self._unchecked.update(self._claims_of_pod.get(uid, ()))

    def halt(self, why: Problem | None) -> None:
        """Give out no device, and tell waiting claims why, until this is called with None."""
        if why != self.node_cache.halted:
            self.node_cache.halted = why
            self.node_cache.touched |= self.node_cache.nodes()
            self.waiting.start_over()

    def failed(self, change: ClaimChange, problem: Problem | None) -> None:
        """The claim is left alone until it changes, or until `retry`. A lost race is no problem."""
        claim = self._claims[change.claim.name]
        self._set_aside.add(claim.name)
        self._movable.pop(claim.name, None)
        self.node_cache.take(claim.name, claim.devices or ())
        if problem:
            self.notices.tell(claim, problem)

    def retry(self) -> None:
        """Take up the claims whose write failed, and those that have rested after a long search."""
        self.waiting.wake_rested()
        for name in list(self._set_aside):
            self._file(self._claims[name])

    def remind(self) -> None:
        """Tell every waiting claim afresh why it waits."""
        self.notices.allow_repeats()
        self.waiting.start_over()

    def plan(self, most: int, now_seconds: float | None = None) -> list[ClaimChange]:
        """At most one change for a claim. What frees devices comes first.

        The time is left out where the scheduler takes turns with us, and so need not be waited for.
        """
        changes: dict[str, ClaimChange] = {}
        while len(changes) < most and (self.node_cache.touched or self._unchecked):
            if (
                change := self._settle(self.node_cache.touched.pop())
                if self.node_cache.touched
                else self._check()
            ):
                changes.setdefault(change.claim.name, change)
        wanting = (bool(self.waiting) and self.waiting.busy) or self._to_rewrite
        self.holding_back = now_seconds is not None and self._right_of_way.must_wait(now_seconds, wanting)
        if self.holding_back:
            if self._right_of_way.waited_seconds(now_seconds or 0) >= PATIENCE_SECONDS:
                self.waiting.defer(BEHIND_SCHEDULER)
            return list(changes.values())
        for change in islice(self._rewrites(set(changes)), most - len(changes)):
            changes[change.claim.name] = change
        return [*changes.values(), *islice(self.waiting.serve(), most - len(changes))]

    def _check(self) -> ClaimChange | None:
        claim = self._claims[self._unchecked.pop()]
        return maintenance_for(claim, tuple(pod for pod in claim.pods if pod.uid not in self._living_pods))

    def _rewrites(self, changing: set[str]) -> Iterator[ClaimChange]:
        for name in sorted(self._movable.keys() - changing):
            claim, node = self._claims[name], self._movable.pop(name)
            if (devices := self.node_cache.on_replicas(node, claim.devices or ())) != claim.devices:
                self.node_cache.take(name, devices)
                changing.add(name)
                yield RewriteAllocation(claim, devices)
        self.outdated.skip(self._set_aside)
        for name in list(self.outdated.due - changing):
            if change := self.outdated.step_for(self._claims[name]):
                yield change

    def _settle(self, node: str) -> WithdrawAllocation | None:
        if withdrawal := self._give_way(node):
            return withdrawal
        names = {name for pool in self.node_cache.pools_on(node) for name in self._kept_in_pool.get(pool, ())}
        for claim in (self._claims[name] for name in sorted(names - self._set_aside)):
            if why := self._why_evicted(claim, node):
                if not claim.in_use:
                    return WithdrawAllocation(claim, why)
                self.notices.tell(claim, why)
            elif not claim.in_use and self.node_cache.on_replicas(node, claim.devices or ()) != claim.devices:
                self._movable[claim.name] = node
        return None

    def _why_evicted(self, claim: WatchedClaim, node: str) -> Problem | None:
        for device in claim.devices or ():
            for taint in self.node_cache.evicting_taints(node, device.id):
                if not claim.tolerates(device, taint):
                    return tainted(node, device.device, taint, claim.in_use)
        return None

    def _give_way(self, node: str) -> WithdrawAllocation | None:
        """One claim gives way at a time, the youngest first, since that may be enough."""
        ours = [self._claims[name] for name in self.node_cache.rivals(node) & self.held]
        if unused := [claim for claim in ours if not claim.in_use]:
            youngest = max(unused, key=lambda claim: claim.seniority)
            return (
                None
                if youngest.name in self._set_aside
                else WithdrawAllocation(youngest, collision(node, False))
            )
        for claim in ours:
            self.notices.tell(claim, collision(node, in_use=True))
        return None

    def _file(self, claim: WatchedClaim) -> None:
        name = claim.name
        self._unfile(name)
        self._claims[name] = claim
        self.node_cache.take(name, claim.devices or ())
        if claim.fault:
            self.notices.tell(claim, claim.fault)
        if claim.claim_spec or claim.marked:
            self._unchecked.add(name)
        if claim.claim_spec and claim.devices is None and not claim.ending:
            self.waiting.join(claim, claim.claim_spec)
        else:
            self.waiting.leave(name)
        if claim.held:
            self.held.add(name)
        for pool in _pools_kept_by(claim):
            self._kept_in_pool.setdefault(pool, set()).add(name)
        self.outdated.join(claim)
        for pod in claim.pods if claim.marked else ():
            self._claims_of_pod.setdefault(pod.uid, set()).add(name)

    def _unfile(self, name: str) -> WatchedClaim | None:
        if claim := self._claims.pop(name, None):
            self.outdated.leave(claim)
            self.notices.retract(claim)
            self._movable.pop(name, None)
            for pool in _pools_kept_by(claim):
                self._kept_in_pool[pool].remove(name)
                if not self._kept_in_pool[pool]:
                    del self._kept_in_pool[pool]
            for names in self._unchecked, self._set_aside, self.held:
                names.discard(name)
            for pod in claim.pods if claim.marked else ():
                if others := self._claims_of_pod.pop(pod.uid) - {name}:
                    self._claims_of_pod[pod.uid] = others
        return claim


def _pools_kept_by(claim: WatchedClaim) -> set[tuple[str, str]]:
    return {(device.driver, device.pool) for device in claim.devices or ()} if claim.kept else set()


# MERGED: One round of the controller of immediate claims: it plans changes, makes them and reports on them.


# Between rounds the watches are read, so a small round acts on fresher news of what the scheduler took.
_ROUND_SIZE = 32

Outcome = WatchedClaim | GpudraError
Spread = Callable[[Callable[[ClaimChange], Outcome], list[ClaimChange]], Iterable[Outcome]]
"""Like `map`, and perhaps on several threads."""


class ImmediateClaimReconciler:
    """It carries out the planner's changes, and gives the planner the outcome of each. For one thread."""

    def __init__(
        self,
        planner: ClaimPlanner,
        claims: ImmediateClaims,
        templates: ClaimTemplates,
        recorder: ControllerReporter,
        log: ControllerLog,
    ) -> None:
        self._planner = planner
        self._claims = claims
        self._templates = templates
        self._recorder = recorder
        self._log = log

    @property
    def busy(self) -> bool:
        return self._planner.busy or bool(self._planner.new_templates or self._planner.outdated.probe)

    def take_round(self, spread: Spread, now_seconds: float | None) -> list[tuple[ClaimChange, Outcome]]:
        changes = self._planner.plan(_ROUND_SIZE, now_seconds)
        outcomes = list(zip(changes, spread(self._attempt, changes), strict=True))
        for change, outcome in outcomes:
            self._note(change, outcome)
        self._probe()
        self._send_events()
        return outcomes

    def _attempt(self, change: ClaimChange) -> Outcome:
        try:
            return self._claims.make(change)
        except GpudraError as error:
            return error

    def _note(self, change: ClaimChange, outcome: Outcome) -> None:
        if isinstance(outcome, GpudraError):
            self._planner.failed(change, None if isinstance(outcome, StaleObject) else outcome.problem)
            return
        self._planner.see(outcome)
        if isinstance(change, AllocateClaim | RewriteAllocation):
            self._planner.outdated.see_server(keeps=outcome.timestamped)
        if isinstance(change, WithdrawAllocation):
            self._recorder.warn_claim(change.claim.ref, (), change.why)
        elif outcome.version != change.claim.version:
            self._log.changed(change)

    def _probe(self) -> None:
        """The probe comes last in a round, so that the pods which it calls for are read before the next."""
        if claim := self._planner.outdated.probe:
            keeps = False  # Without an answer nothing is rewritten, and the server is asked again later.
            try:
                with suppress(StaleObject):
                    keeps = self._claims.server_keeps_timestamps(claim)
            except GpudraError as error:
                self._log.probe_failed(claim.ref, error)
            self._planner.outdated.see_server(keeps)

    def _send_events(self) -> None:
        for ref, problem in self._planner.notices.take(_ROUND_SIZE).items():
            self._recorder.warn_claim(ref, (), problem)
        # Events stay queued for the next round, and an outage shows in the watches.
        with suppress(Unreachable):
            if self._planner.new_templates:
                template = self._planner.new_templates.pop()
                if not self._templates.is_used(template):
                    self._recorder.warn_template(template, idle_template(template))
            self._recorder.flush()
