"""Keeps the node's ResourceSlices in step with what it offers through DRA."""

from collections.abc import Mapping

from core.agent.dispatcher import Dispatcher
from core.agent.preparer import Preparer
from core.node.policy import PolicyKeeper
from core.offering.listing import Listing
from core.ports.clock import Clock
from core.ports.cluster import Slices
from core.problems import Problem

_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 2, 300


class Publisher:
    """For one thread."""

    def __init__(
        self, dispatcher: Dispatcher, policies: PolicyKeeper, preparer: Preparer, slices: Slices, clock: Clock
    ) -> None:
        self._dispatcher = dispatcher
        self._policies = policies
        self._preparer = preparer
        self._slices = slices
        self._clock = clock
        self._pause_seconds = _FIRST_RETRY_SECONDS
        self._retry_at: float | None = None

    def seconds_to_retry(self) -> float | None:
        """Return when `publish` is next due for a card that the server has refused, if there is one."""
        return None if self._retry_at is None else max(self._retry_at - self._clock.seconds(), 1)

    def probe(self) -> None:
        """Find out what the cluster's DRA can do, since that changes what is offered."""
        self._policies.learn(self._slices.support())

    def publish(self) -> None:
        """Call it again when the listing changes, as it will if this call has learnt something."""
        listing = self._dispatcher.listing
        if listing is None or not listing.policy.dra_served:
            return
        if not listing.uses_dra:
            self._slices.withdraw()
            self._note_refused({})
            return
        self.probe()
        if not all(taken.is_known for taken in listing.taken.values()):
            self._preparer.complete_records()
        elif listing.policy.server == self._slices.support():
            self._write(listing)

    def _write(self, listing: Listing) -> None:
        now = self._clock.seconds()
        if self._retry_at is not None and now >= self._retry_at:
            self._pause_seconds = min(2 * self._pause_seconds, _LONGEST_RETRY_SECONDS)
            self._retry_at = now + self._pause_seconds
            self._slices.reconsider()
        self._note_refused(self._slices.publish(listing.devices, listing.counters))

    def _note_refused(self, refused: Mapping[str, Problem]) -> None:
        if not refused:
            self._pause_seconds, self._retry_at = _FIRST_RETRY_SECONDS, None
        elif self._retry_at is None:
            self._retry_at = self._clock.seconds() + self._pause_seconds
        self._dispatcher.note_refused(refused)
