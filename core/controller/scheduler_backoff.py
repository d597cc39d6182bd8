"""Lets the scheduler go first, because giving way after a collision is not enough.

The scheduler keeps the taken devices as a set. When one of two claims releases a device, it counts that
device as free, and may give it to a third. So nothing is allocated while the scheduler seems to be at work.
"""

import math

from core.model.immediate_claim import WatchedClaim

# The scheduler writes within milliseconds of deciding, unless it or the API server is short of CPU.
QUIET_SECONDS = 2
# A large cluster may never be quiet.
LONGEST_WAIT_SECONDS = 30


class SchedulerBackoff:
    """Infers from ordinary claims when the scheduler is allocating, and tells the planner to wait."""

    def __init__(self) -> None:
        self._pending_ordinary: set[str] = set()
        self._saw_activity = False
        self._quiet_at = -math.inf
        self._wait_ends_at = math.inf

    def see(self, claim: WatchedClaim) -> None:
        """Take it as scheduler activity when an ordinary claim appears or gets its devices."""
        is_pending = claim.devices is None and not claim.claim_spec and not claim.deleting
        if is_pending != (claim.name in self._pending_ordinary):
            self._saw_activity = True
            if is_pending:
                self._pending_ordinary.add(claim.name)
            else:
                self._pending_ordinary.remove(claim.name)

    def see_gone(self, name: str) -> None:
        self._pending_ordinary.discard(name)

    def see_gain(self) -> None:
        """Note that a node has gained room, which makes the scheduler try its pending pods again."""
        self._saw_activity = self._saw_activity or bool(self._pending_ordinary)

    def waited_seconds(self, now_seconds: float) -> float:
        """Return how long `must_wait` has been true."""
        return now_seconds - (self._wait_ends_at - LONGEST_WAIT_SECONDS)

    def must_wait(self, now_seconds: float, has_work: bool) -> bool:
        """Return whether to allocate nothing now. `has_work` is whether an immediate claim is due a try."""
        if self._saw_activity:
            self._saw_activity, self._quiet_at = False, now_seconds + QUIET_SECONDS
        if not has_work or now_seconds >= self._quiet_at:
            self._wait_ends_at = math.inf
            return False
        self._wait_ends_at = min(self._wait_ends_at, now_seconds + LONGEST_WAIT_SECONDS)
        return now_seconds < self._wait_ends_at
