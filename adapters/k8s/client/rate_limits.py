"""Limits the rate of writes to the API server, for each resource and for each object.

Each verb on each resource has a token bucket of its own, so a flood of one delays no other.
"""

import logging
import re
import threading
import time
from typing import NamedTuple

from adapters.k8s.api import CLAIM, EVENT, LEASE, NODE, SLICE, Json, dig
from core.errors import Code, Unreachable

_log = logging.getLogger(__name__)

_LONGEST_WAIT_SECONDS = 10
_REMINDER_SECONDS = 60
_BUCKETS_BEFORE_PRUNING = 1024
_PATH = re.compile(
    r"/(?:api|apis/[^/]+)/[^/]+(?:/namespaces/(?P<namespace>[^/?]+))?/(?P<plural>[^/?]+)(?:/(?P<name>[^/?]+))?"
)


class Rate(NamedTuple):
    per_second: float
    burst: int


class Limit(NamedTuple):
    in_all: Rate = Rate(200, 1000)
    per_object: Rate = Rate(2, 30)
    wait_seconds: float = _LONGEST_WAIT_SECONDS
    """A write that would have to wait longer is refused."""


LIMITS = {
    NODE.plural: Limit(per_object=Rate(0.5, 20)),
    # A write that withdraws a GPU waits half a second at most, even in a fight over its slice.
    SLICE.plural: Limit(),
    # The controller makes two writes for each claim, and a round of it waits for its slowest.
    CLAIM.plural: Limit(in_all=Rate(500, 1000), per_object=Rate(4, 30)),
    # The shortest lease is renewed five times a second.
    LEASE.plural: Limit(per_object=Rate(5, 30)),
    # Events have a queue to wait in, and the controller sends them on the thread that allocates.
    EVENT.plural: Limit(in_all=Rate(20, 300), per_object=Rate(0.1, 20), wait_seconds=0),
}
_DEFAULT_LIMIT = Limit()


class RateLimited(Unreachable):
    """Nothing was sent. `one_object` says that other objects of the resource may still be written."""

    def __init__(self, plural: str, one_object: bool) -> None:
        cause = f"Writes of {plural} come faster than gpudra lets itself send them"
        super().__init__(Code.API_UNREACHABLE, cause, "If this lasts, see in the log what causes them")
        self.one_object = one_object


class _Bucket(NamedTuple):
    name: str
    rate: Rate


class WriteLimiter:
    """Any thread may call it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._full_at: dict[_Bucket, float] = {}
        """When each bucket will be full again. One that is absent is full."""
        self._prune_at_size = _BUCKETS_BEFORE_PRUNING
        self._warned_at: dict[str, float] = {}

    def admit(self, method: str, path: str, body: Json | None) -> None:
        """Wait until this write may be sent, or raise RateLimited."""
        plural, name = _target(path, body)
        limit = LIMITS.get(plural, _DEFAULT_LIMIT)
        if "dryRun=" in path:
            # All have one name, and none may use up what the real writes need.
            buckets = [_Bucket(f"dry runs of {plural}", limit.in_all)]
        else:
            buckets = [_Bucket(f"{method} {plural}", limit.in_all)]
            if name:
                buckets.append(_Bucket(f"{method} {plural} {name}", limit.per_object))
        with self._lock:
            now = time.monotonic()
            waits = [self._seconds_to_token(bucket, now) for bucket in buckets]
            wait_seconds = max(waits)
            if admitted := wait_seconds <= limit.wait_seconds:
                self._take_tokens(buckets, now)
        if wait_seconds > 0:
            self._warn(plural, buckets[waits.index(wait_seconds)], now)
            if not admitted:
                raise RateLimited(plural, one_object=waits[0] <= limit.wait_seconds)
            time.sleep(wait_seconds)

    def _seconds_to_token(self, bucket: _Bucket, now: float) -> float:
        seconds = self._full_at.get(bucket, now) - now - (bucket.rate.burst - 1) / bucket.rate.per_second
        return round(seconds, 6)  # A rounding error would cost a burst its last token.

    def _take_tokens(self, buckets: list[_Bucket], now: float) -> None:
        for bucket in buckets:
            self._full_at[bucket] = max(self._full_at.get(bucket, now), now) + 1 / bucket.rate.per_second
        if len(self._full_at) > self._prune_at_size:
            self._full_at = {bucket: at for bucket, at in self._full_at.items() if at > now}
            self._prune_at_size = max(_BUCKETS_BEFORE_PRUNING, 2 * len(self._full_at))

    def _warn(self, plural: str, bucket: _Bucket, now: float) -> None:
        if plural not in self._warned_at or now - self._warned_at[plural] >= _REMINDER_SECONDS:
            self._warned_at[plural] = now
            message = "Writes are held to %g a second: %s. If this lasts, find what keeps causing them"
            _log.warning(message, bucket.rate.per_second, bucket.name)


def _target(path: str, body: Json | None) -> tuple[str, str]:
    """Return the resource and the object that a write is for. The latter is empty if it has no name yet."""
    if not (parts := _PATH.match(path)):
        return "other resources", ""
    namespace, name = parts["namespace"], parts["name"] or dig(body, "metadata", "name") or ""
    return parts["plural"], f"{namespace}/{name}" if namespace and name else name
