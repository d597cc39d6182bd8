"""Rewrites held allocations that lack `allocationTimestamp`, a field that API servers drop until 1.36.

From then on the scheduler adds the field whenever it reserves such a claim for a pod, and the server refuses
that, as an allocation cannot change. So it is withdrawn and written again. The scheduler would give the
devices to a pending pod in between, so that waits until there is none. Meanwhile the controller itself
reserves the claim for its pods, which leaves the scheduler nothing to write.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from core.controller.events import outdated
from core.errors import Problem
from core.model.claim import MAX_CONSUMERS, ObjectRef
from core.model.immediate_claim import ReserveForPods, RewriteAllocation, WatchedClaim


@dataclass(frozen=True)
class UnscheduledPod:
    """An unscheduled pod is one that the scheduler is trying to place, and that may need devices."""

    ref: ObjectRef
    claims: tuple[str, ...]
    """It names these claims, each as `namespace/name`."""
    wants_more: bool
    """It has a claim template or an extended resource."""


class UntimestampedClaims:
    """Tracks the held claims that have no timestamp, and decides the next step for each."""

    def __init__(
        self, claims: Mapping[str, WatchedClaim], report: Callable[[WatchedClaim, Problem], None]
    ) -> None:
        self._claims = claims
        self._report = report
        self._names: set[str] = set()
        self._unchecked: set[str] = set()
        self._deferred: set[str] = set()
        self._pods: dict[str, UnscheduledPod] = {}
        self._server_keeps_timestamps: bool | None = None

    @property
    def has_claims_to_rewrite(self) -> bool:
        """Return whether any claim must be rewritten. Until one must, `see_pod` need not be called."""
        return bool(self._server_keeps_timestamps and self._names)

    @property
    def due(self) -> set[str]:
        """Return the names of the claims to ask `step_for` about."""
        return self._unchecked if self._server_keeps_timestamps else set()

    @property
    def probe(self) -> WatchedClaim | None:
        """Return a claim with which to ask the server whether it keeps the field, if that is to be asked."""
        must_ask = self._names and self._server_keeps_timestamps is None
        return self._claims[min(self._names)] if must_ask else None

    def skip(self, names: Iterable[str]) -> None:
        """Leave these claims alone until they change."""
        self._unchecked.difference_update(names)

    def see_server(self, keeps: bool) -> None:
        self._server_keeps_timestamps = keeps

    def recheck(self) -> None:
        """Check the claims again, and ask again a server that dropped the field.

        A server can be upgraded without a break in the watches.
        """
        self._server_keeps_timestamps = self._server_keeps_timestamps or None
        self._unchecked |= self._names

    def join(self, claim: WatchedClaim) -> None:
        if claim.stays_held and not claim.timestamped:
            self._names.add(claim.name)
            self._unchecked.add(claim.name)

    def leave(self, claim: WatchedClaim) -> None:
        for names in self._names, self._unchecked, self._deferred:
            names.discard(claim.name)

    def see_pod(self, uid: str, pod: UnscheduledPod | None) -> None:
        """Record an unscheduled pod. None stands for one that needs no device from the scheduler now."""
        if pod:
            self._pods[uid] = pod
            self._unchecked |= self._names.intersection(pod.claims)
        elif self._pods.pop(uid, None) and self._deferred and not self._contended():
            self._unchecked |= self._deferred

    def step_for(self, claim: WatchedClaim) -> RewriteAllocation | ReserveForPods | None:
        """Return the rewrite if it is safe now, or else a change that reserves the claim for pending pods."""
        self._unchecked.discard(claim.name)
        if not claim.in_use:
            if not self._contended():
                return RewriteAllocation(claim, claim.devices or ())
            self._deferred.add(claim.name)
        self._report(claim, outdated(claim.in_use))
        pods = (pod.ref for pod in self._pods.values() if claim.name in pod.claims)
        consumers = len(claim.pods) + (1 if claim.pinned else 0)
        room = max(MAX_CONSUMERS - consumers, 0)
        waiting = tuple(pod for pod in pods if pod not in claim.pods)[:room]
        return ReserveForPods(claim, waiting) if waiting else None

    def _contended(self) -> bool:
        """Return whether a pending pod could take the devices that a rewrite frees for a moment."""

        def lacks_devices(name: str) -> bool:
            return name in self._claims and self._claims[name].devices is None

        return any(pod.wants_more or any(map(lacks_devices, pod.claims)) for pod in self._pods.values())
