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

_MAX_WAIT_SECONDS = 10
_WARNING_INTERVAL_SECONDS = 60
_BUCKETS_BEFORE_PRUNING = 1024
_PATH = re.compile(
    r"/(?:api|apis/[^/]+)/[^/]+(?:/namespaces/(?P<namespace>[^/?]+))?/(?P<plural>[^/?]+)(?:/(?P<name>[^/?]+))?"
)


class _Rate(NamedTuple):
    per_second: float
    burst: int


class _Limit(NamedTuple):
    """The rates at which one resource may be written with each verb."""

    total: _Rate = _Rate(200, 1000)
    per_object: _Rate = _Rate(2, 30)
    wait_seconds: float = _MAX_WAIT_SECONDS
    """A write that would have to wait longer is refused."""


_LIMITS = {
    NODE.plural: _Limit(per_object=_Rate(0.5, 20)),
    # A write that withdraws a GPU waits half a second at most, even if another writer contests its slice.
    SLICE.plural: _Limit(),
    # The controller makes two writes for each claim, and each of its rounds waits for its slowest write.
    CLAIM.plural: _Limit(total=_Rate(500, 1000), per_object=_Rate(4, 30)),
    # The shortest lease is renewed five times a second.
    LEASE.plural: _Limit(per_object=_Rate(5, 30)),
    # Events have a queue to wait in, and the controller sends them on the thread that allocates.
    EVENT.plural: _Limit(total=_Rate(20, 300), per_object=_Rate(0.1, 20), wait_seconds=0),
}
_DEFAULT_LIMIT = _Limit()


class RateLimited(Unreachable):
    """A write was not sent, because it would have had to wait too long for the rate limit.

    `one_object` says that other objects of the resource may still be written.
    """

    def __init__(self, plural: str, one_object: bool) -> None:
        cause = f"Writes of {plural} exceed gpudra's client-side rate limit"
        super().__init__(Code.API_UNREACHABLE, cause, "If this lasts, see in the log what causes them")
        self.one_object = one_object


class _Bucket(NamedTuple):
    name: str
    rate: _Rate


class WriteLimiter:
    """Delays or refuses each write that exceeds a rate limit. Any thread may call it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._full_at: dict[_Bucket, float] = {}
        """It holds the time at which each bucket will be full again. A bucket that is absent is full."""
        self._prune_at_size = _BUCKETS_BEFORE_PRUNING
        self._warned_at: dict[str, float] = {}

    def admit(self, method: str, path: str, body: Json | None) -> None:
        """Wait until this write may be sent, or raise RateLimited."""
        plural, name = _target(path, body)
        limit = _LIMITS.get(plural, _DEFAULT_LIMIT)
        if "dryRun=" in path:
            # Dry runs all have one name, and must not use up the tokens of real writes.
            buckets = [_Bucket(f"dry runs of {plural}", limit.total)]
        else:
            buckets = [_Bucket(f"{method} {plural}", limit.total)]
            if name:
                buckets.append(_Bucket(f"{method} {plural} {name}", limit.per_object))
        with self._lock:
            now = time.monotonic()
            waits = [self._seconds_to_token(bucket, now) for bucket in buckets]
            wait_seconds = max(waits)
            admitted = wait_seconds <= limit.wait_seconds
            if admitted:
                self._take_tokens(buckets, now)
        if wait_seconds > 0:
            self._warn(plural, buckets[waits.index(wait_seconds)], now)
            if not admitted:
                raise RateLimited(plural, one_object=waits[0] <= limit.wait_seconds)
            time.sleep(wait_seconds)

    def _seconds_to_token(self, bucket: _Bucket, now: float) -> float:
        seconds_to_full = self._full_at.get(bucket, now) - now
        seconds = seconds_to_full - (bucket.rate.burst - 1) / bucket.rate.per_second
        return round(seconds, 6)  # A rounding error would cost a burst its last token.

    def _take_tokens(self, buckets: list[_Bucket], now: float) -> None:
        for bucket in buckets:
            self._full_at[bucket] = max(self._full_at.get(bucket, now), now) + 1 / bucket.rate.per_second
        if len(self._full_at) > self._prune_at_size:
            self._full_at = {bucket: at for bucket, at in self._full_at.items() if at > now}
            self._prune_at_size = max(_BUCKETS_BEFORE_PRUNING, 2 * len(self._full_at))

    def _warn(self, plural: str, bucket: _Bucket, now: float) -> None:
        if plural not in self._warned_at or now - self._warned_at[plural] >= _WARNING_INTERVAL_SECONDS:
            self._warned_at[plural] = now
            message = "Writes are held to %g a second: %s. If this lasts, find what keeps causing them"
            _log.warning(message, bucket.rate.per_second, bucket.name)


def _target(path: str, body: Json | None) -> tuple[str, str]:
    """Return the resource and the object that a write is for. The latter is empty if it has no name yet."""
    if not (parts := _PATH.match(path)):
        return "other resources", ""
    namespace, name = parts["namespace"], parts["name"] or dig(body, "metadata", "name") or ""
    return parts["plural"], f"{namespace}/{name}" if namespace and name else name
