"""Lets the scheduler go first, because giving way after a collision is not enough.

The scheduler keeps the taken devices as a set. When one of two claims lets go of a device, it takes that
device for free, and may give it to a third. So nothing is allocated while the scheduler seems to be at work.
"""

import math

from core.model.immediate_claim import WatchedClaim

# The scheduler writes within milliseconds of deciding, unless it or the API server is short of CPU.
QUIET_SECONDS = 2
# A large cluster may never be quiet.
LONGEST_WAIT_SECONDS = 30


class SchedulerBackoff:
    def __init__(self) -> None:
        self._contenders: set[str] = set()
        self._stirred = False
        self._quiet_at = -math.inf
        self._patient_until = math.inf

    def see(self, claim: WatchedClaim) -> None:
        """An ordinary claim that comes, or gets its devices, is a sign of work."""
        contends = claim.devices is None and not claim.claim_spec and not claim.ending
        if contends != (claim.name in self._contenders):
            self._stirred = True
            (self._contenders.add if contends else self._contenders.remove)(claim.name)

    def see_gone(self, name: str) -> None:
        self._contenders.discard(name)

    def see_gain(self) -> None:
        """The scheduler now tries its pending pods again."""
        self._stirred = self._stirred or bool(self._contenders)

    def waited_seconds(self, now_seconds: float) -> float:
        """Return how long `must_wait` has been true."""
        return now_seconds - (self._patient_until - LONGEST_WAIT_SECONDS)

    def must_wait(self, now_seconds: float, wanting: bool) -> bool:
        """`wanting` is whether some immediate claim is to be tried."""
        if self._stirred:
            self._stirred, self._quiet_at = False, now_seconds + QUIET_SECONDS
        if not wanting or now_seconds >= self._quiet_at:
            self._patient_until = math.inf
            return False
        self._patient_until = min(self._patient_until, now_seconds + LONGEST_WAIT_SECONDS)
        return now_seconds < self._patient_until
