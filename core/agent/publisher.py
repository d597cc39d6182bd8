"""Keeps the node's ResourceSlices in step with what it offers through DRA."""

from collections.abc import Mapping
from dataclasses import replace

from core.agent.dispatcher import Dispatcher
from core.agent.share_census import ShareCensus
from core.backoff import BackOff
from core.node.policy import PolicyKeeper
from core.offering.listing import Listing
from core.ports.clock import Clock
from core.ports.cluster import Slices
from core.problems import GpudraError, Problem

_LONGEST_RETRY_SECONDS = 300


class Publisher:
    """For one thread."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        policies: PolicyKeeper,
        census: ShareCensus,
        slices: Slices,
        clock: Clock,
    ) -> None:
        self._dispatcher = dispatcher
        self._policies = policies
        self._census = census
        self._slices = slices
        self._clock = clock
        self._retry = BackOff()

    def seconds_to_retry(self) -> float | None:
        """Return when to publish again if nothing changes, for a refused card or a claim that is awaited."""
        retries, listing = [self._retry], self._dispatcher.listing
        if listing is not None and listing.has_shared_devices:
            retries.append(self._census.retry)
        due = [retry.until for retry in retries if retry.seconds]
        return max(min(due) - self._clock.seconds(), 1) if due else None

    def probe(self) -> None:
        """Find out what the cluster's DRA can do, since that changes what is offered."""
        self._policies.learn(self._slices.support())

    def publish(self) -> None:
        """Call it again when the listing changes, as it will if the probe has learnt something."""
        listing = self._dispatcher.listing
        if listing is None or not listing.policy.dra_served:
            return
        if not listing.uses_dra:
            self._slices.withdraw()
            self._note_refused({})
            return
        self.probe()
        if listing.policy.server != self._slices.support():
            return
        try:
            taken = self._census.taken() if listing.has_shared_devices else listing.taken
        except GpudraError:
            # The other cards must not wait, least of all a faulty one that is to be withdrawn.
            self._write(replace(listing, offers=tuple(it for it in listing.offers if not it.shared)))
            raise
        self._write(listing if taken == listing.taken else replace(listing, taken=taken))

    def _write(self, listing: Listing) -> None:
        if self._retry.is_due(now := self._clock.seconds()):
            self._retry.lengthen(now, _LONGEST_RETRY_SECONDS)
            self._slices.reconsider()
        self._note_refused(self._slices.publish(listing.devices, listing.counters))

    def _note_refused(self, refused: Mapping[str, Problem]) -> None:
        if not refused:
            self._retry = BackOff()
        elif not self._retry.seconds:
            self._retry.lengthen(self._clock.seconds(), _LONGEST_RETRY_SECONDS)
        self._dispatcher.note_refused(refused)
