"""Held allocations without `allocationTimestamp`, which servers drop until 1.36.

From then on the scheduler adds the field whenever it reserves such a claim for a pod, and the server refuses
that, as an allocation cannot change. So it is withdrawn and written again. The scheduler would give the
devices to a pending pod in between, so that waits until there is none. Meanwhile the controller itself
reserves the claim for its pods, which leaves the scheduler nothing to write.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from core.controller.events import outdated
from core.errors import Problem
from core.model.claim import MOST_CONSUMERS, ObjectRef
from core.model.immediate_claim import ReserveForPods, RewriteAllocation, WatchedClaim


@dataclass(frozen=True)
class UnscheduledPod:
    ref: ObjectRef
    claims: tuple[str, ...]
    """Those that it names, as `namespace/name`."""
    wants_more: bool
    """It has a claim template or an extended resource."""


class OutdatedClaims:
    def __init__(
        self, claims: Mapping[str, WatchedClaim], tell: Callable[[WatchedClaim, Problem], None]
    ) -> None:
        self._claims = claims
        self._tell = tell
        self._names: set[str] = set()
        self._unchecked: set[str] = set()
        self._deferred: set[str] = set()
        self._pods: dict[str, UnscheduledPod] = {}
        self._server_keeps: bool | None = None

    @property
    def to_mend(self) -> bool:
        """Until there are any, it need not be told of pods."""
        return bool(self._server_keeps and self._names)

    @property
    def due(self) -> set[str]:
        """The claims to ask `step_for` about."""
        return self._unchecked if self._server_keeps else set()

    @property
    def probe(self) -> WatchedClaim | None:
        """The claim with which to ask the server whether it keeps the field, if that is to be asked."""
        return self._claims[min(self._names)] if self._names and self._server_keeps is None else None

    def skip(self, names: Iterable[str]) -> None:
        """Leave these claims alone until they change."""
        self._unchecked.difference_update(names)

    def see_server(self, keeps: bool) -> None:
        self._server_keeps = keeps

    def doubt(self) -> None:
        """A server can be upgraded without a break in the watches."""
        self._server_keeps = self._server_keeps or None
        self._unchecked |= self._names

    def join(self, claim: WatchedClaim) -> None:
        if claim.kept and not claim.timestamped:
            self._names.add(claim.name)
            self._unchecked.add(claim.name)

    def leave(self, claim: WatchedClaim) -> None:
        for names in self._names, self._unchecked, self._deferred:
            names.discard(claim.name)

    def see_pod(self, uid: str, pod: UnscheduledPod | None) -> None:
        """None stands for a pod that needs no device from the scheduler, or no longer does."""
        if pod:
            self._pods[uid] = pod
            self._unchecked |= self._names.intersection(pod.claims)
        elif self._pods.pop(uid, None) and self._deferred and not self._contended():
            self._unchecked |= self._deferred

    def step_for(self, claim: WatchedClaim) -> RewriteAllocation | ReserveForPods | None:
        self._unchecked.discard(claim.name)
        if not claim.in_use:
            if not self._contended():
                return RewriteAllocation(claim, claim.devices or ())
            self._deferred.add(claim.name)
        self._tell(claim, outdated(claim.in_use))
        pods = (pod.ref for pod in self._pods.values() if claim.name in pod.claims)
        room = max(MOST_CONSUMERS - claim.pinned - len(claim.pods), 0)
        waiting = tuple(pod for pod in pods if pod not in claim.pods)[:room]
        return ReserveForPods(claim, waiting) if waiting else None

    def _contended(self) -> bool:
        def lacks_devices(name: str) -> bool:
            return name in self._claims and self._claims[name].devices is None

        return any(pod.wants_more or any(map(lacks_devices, pod.claims)) for pod in self._pods.values())
