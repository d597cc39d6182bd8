"""Decides what to write to which claim. It is told what the cluster holds, and how each write went."""

from collections.abc import Iterator
from itertools import islice

from core.allocation.allocator import Allocator
from core.allocation.requests import DeviceClass
from core.claims import Ref
from core.immediate.claims import Change, Rewrite, WatchedClaim, Withdraw, upkeep_of
from core.immediate.floor import Floor
from core.immediate.notices import BEHIND_SCHEDULER, Notices, collision, tainted
from core.immediate.outdated import OutdatedClaims
from core.immediate.right_of_way import RightOfWay
from core.immediate.waiting import PATIENCE_SECONDS, WaitingRoom
from core.ports.clock import Clock
from core.ports.tasks import NewTask
from core.problems import Problem


class Planner:
    """For one thread. Every change of a plan must be answered, by `see` or `failed`, before the next plan."""

    def __init__(self, allocator: Allocator, clock: Clock, new_task: NewTask) -> None:
        self._right_of_way = RightOfWay()
        self.floor = Floor(allocator, self._right_of_way.see_gain)
        self.notices = Notices()
        self.waiting = WaitingRoom(self.floor, self.notices.tell, clock, new_task)
        self.held: set[str] = set()
        self.new_templates: set[Ref] = set()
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
        return bool(self._unchecked or self.floor.touched or to_serve or self.notices)

    @property
    def needs_pods(self) -> bool:
        """Until it does, it need not be told of any."""
        return bool(self._claims_of_pod)

    @property
    def _to_rewrite(self) -> bool:
        return bool(self._movable or self.outdated.due)

    def see(self, claim: WatchedClaim) -> None:
        """The answer to a write overtakes the watch, whose older news is passed over."""
        known = self._claims.get(claim.name)
        if not known or known.version < claim.version:
            self._right_of_way.see(claim)
            self._file(claim)

    def see_gone(self, name: str) -> None:
        self._right_of_way.see_gone(name)
        self.waiting.leave(name)
        if claim := self._unfile(name):
            self.notices.forget(claim)
            self.floor.take(name, ())

    def see_class(self, name: str, device_class: DeviceClass | None) -> None:
        if device_class != self.floor.classes.pop(name, None):
            self.waiting.start_over()
        self.floor.classes.update({name: device_class} if device_class else {})

    def see_pod(self, uid: str, living: bool) -> None:
        if living:
            self._living_pods.add(uid)
        else:
            self._living_pods.discard(uid)
            self._unchecked.update(self._claims_of_pod.get(uid, ()))

    def halt(self, why: Problem | None) -> None:
        """Give out no device, and tell waiting claims why, until this is called with None."""
        if why != self.floor.halted:
            self.floor.halted = why
            self.floor.touched |= self.floor.nodes()
            self.waiting.start_over()

    def failed(self, change: Change, problem: Problem | None) -> None:
        """The claim is left alone until it changes, or until `retry`. A lost race is no problem."""
        claim = self._claims[change.claim.name]
        self._set_aside.add(claim.name)
        self._movable.pop(claim.name, None)
        self.floor.take(claim.name, claim.devices or ())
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

    def plan(self, most: int, now_seconds: float | None = None) -> list[Change]:
        """At most one change for a claim. What frees devices comes first.

        The time is left out where the scheduler takes turns with us, and so need not be waited for.
        """
        changes: dict[str, Change] = {}
        while len(changes) < most and (self.floor.touched or self._unchecked):
            if change := self._settle(self.floor.touched.pop()) if self.floor.touched else self._check():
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

    def _check(self) -> Change | None:
        claim = self._claims[self._unchecked.pop()]
        return upkeep_of(claim, tuple(pod for pod in claim.pods if pod.uid not in self._living_pods))

    def _rewrites(self, changing: set[str]) -> Iterator[Change]:
        for name in sorted(self._movable.keys() - changing):
            claim, node = self._claims[name], self._movable.pop(name)
            if (devices := self.floor.on_replicas(node, claim.devices or ())) != claim.devices:
                self.floor.take(name, devices)
                changing.add(name)
                yield Rewrite(claim, devices)
        self.outdated.skip(self._set_aside)
        for name in list(self.outdated.due - changing):
            if change := self.outdated.step_for(self._claims[name]):
                yield change

    def _settle(self, node: str) -> Withdraw | None:
        if withdrawal := self._give_way(node):
            return withdrawal
        names = {name for pool in self.floor.pools_on(node) for name in self._kept_in_pool.get(pool, ())}
        for claim in (self._claims[name] for name in sorted(names - self._set_aside)):
            if why := self._why_evicted(claim, node):
                if not claim.in_use:
                    return Withdraw(claim, why)
                self.notices.tell(claim, why)
            elif not claim.in_use and self.floor.on_replicas(node, claim.devices or ()) != claim.devices:
                self._movable[claim.name] = node
        return None

    def _why_evicted(self, claim: WatchedClaim, node: str) -> Problem | None:
        for device in claim.devices or ():
            for taint in self.floor.evicting_taints(node, device.id):
                if not claim.tolerates(device, taint):
                    return tainted(node, device.device, taint, claim.in_use)
        return None

    def _give_way(self, node: str) -> Withdraw | None:
        """One claim gives way at a time, the youngest first, since that may be enough."""
        ours = [self._claims[name] for name in self.floor.rivals(node) & self.held]
        if unused := [claim for claim in ours if not claim.in_use]:
            youngest = max(unused, key=lambda claim: claim.seniority)
            return None if youngest.name in self._set_aside else Withdraw(youngest, collision(node, False))
        for claim in ours:
            self.notices.tell(claim, collision(node, in_use=True))
        return None

    def _file(self, claim: WatchedClaim) -> None:
        name = claim.name
        self._unfile(name)
        self._claims[name] = claim
        self.floor.take(name, claim.devices or ())
        if claim.fault:
            self.notices.tell(claim, claim.fault)
        if claim.demand or claim.marked:
            self._unchecked.add(name)
        if claim.demand and claim.devices is None and not claim.ending:
            self.waiting.join(claim, claim.demand)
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
