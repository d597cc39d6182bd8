"""Decides what to write to which claim. It is told what the cluster holds, and how each write went."""

from itertools import islice

from core.allocation.allocator import Allocator
from core.allocation.requests import DeviceClass
from core.immediate.claims import Change, WatchedClaim, Withdraw, upkeep_of
from core.immediate.floor import Floor
from core.immediate.notices import Notices, collision
from core.immediate.right_of_way import RightOfWay
from core.immediate.waiting import WaitingRoom
from core.problems import Problem


class Planner:
    """For one thread. Every change of a plan must be answered, by `see` or `failed`, before the next plan."""

    def __init__(self, allocator: Allocator) -> None:
        self._right_of_way = RightOfWay()
        self.floor = Floor(allocator, self._right_of_way.see_gain)
        self.notices = Notices()
        self.waiting = WaitingRoom(self.floor, self.notices.tell)
        self.held: set[str] = set()
        self.holding_back = False
        """The last plan allocated nothing, to let the scheduler go first."""
        self._claims: dict[str, WatchedClaim] = {}
        self._unchecked: set[str] = set()
        self._set_aside: set[str] = set()
        self._living_pods: set[str] = set()
        self._claims_of_pod: dict[str, set[str]] = {}

    @property
    def busy(self) -> bool:
        to_serve = self.waiting.busy and not self.holding_back
        return bool(self._unchecked or self.floor.touched or to_serve or self.notices)

    @property
    def needs_pods(self) -> bool:
        """Until it does, it need not be told of any."""
        return bool(self._claims_of_pod)

    def see(self, claim: WatchedClaim) -> None:
        """The answer to a write overtakes the watch, whose older news is passed over."""
        known = self._claims.get(claim.name)
        if not known or known.version < claim.version:
            self._right_of_way.see(claim)
            self._file(claim)

    def see_gone(self, name: str) -> None:
        self._right_of_way.see_gone(name)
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

    def failed(self, change: Change, problem: Problem | None) -> None:
        """The claim is left alone until it changes, or until `retry`. A lost race is no problem."""
        claim = self._claims[change.claim.name]
        self._set_aside.add(claim.name)
        self.floor.take(claim.name, claim.devices or ())
        if problem:
            self.notices.tell(claim, problem)

    def retry(self) -> None:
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
        wanting = bool(self.waiting) and self.waiting.busy
        self.holding_back = now_seconds is not None and self._right_of_way.must_wait(now_seconds, wanting)
        room = 0 if self.holding_back else most - len(changes)
        # A claim that fits nowhere ends the plan: finding that out may have taken a pass over the fleet.
        return [*changes.values(), *islice(iter(self.waiting.serve, None), room)]

    def _check(self) -> Change | None:
        claim = self._claims[self._unchecked.pop()]
        return upkeep_of(claim, tuple(pod for pod in claim.pods if pod.uid not in self._living_pods))

    def _settle(self, node: str) -> Withdraw | None:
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
        if claim.held:
            self.held.add(name)
        for pod in claim.pods if claim.marked else ():
            self._claims_of_pod.setdefault(pod.uid, set()).add(name)

    def _unfile(self, name: str) -> WatchedClaim | None:
        if claim := self._claims.pop(name, None):
            self.waiting.leave(claim)
            self.notices.retract(claim)
            for names in self._unchecked, self._set_aside, self.held:
                names.discard(name)
            for pod in claim.pods if claim.marked else ():
                if others := self._claims_of_pod.pop(pod.uid) - {name}:
                    self._claims_of_pod[pod.uid] = others
        return claim
