"""Keeps the node's ResourceSlices in step with what it offers through DRA."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from core.agent.dispatcher import Dispatcher
from core.agent.share_census import ShareCensus
from core.backoff import BackOff
from core.node.inventory import Withdrawal
from core.node.policy import PolicyKeeper
from core.offering.listing import Listing
from core.offering.published import PublishedCards
from core.ports.clock import Clock
from core.ports.cluster import Slices
from core.problems import Problem

_LONGEST_RETRY_SECONDS = 300


class Publisher:
    """For one thread."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        policies: PolicyKeeper,
        census: ShareCensus,
        published: PublishedCards,
        slices: Slices,
        clock: Clock,
    ) -> None:
        self._dispatcher = dispatcher
        self._policies = policies
        self._census = census
        self._published = published
        self._slices = slices
        self._clock = clock
        self._retry = BackOff()
        self._withdrawals: Sequence[Withdrawal] = ()
        """Those that the last write took account of."""

    def seconds_to_retry(self) -> float | None:
        """Return when to publish again if nothing changes, which is only for a refused card."""
        return max(self._retry.until - self._clock.seconds(), 1) if self._retry.seconds else None

    def publish(self, is_registered: bool = True) -> None:
        """Repeat it when the listing changes, as it will once it is learnt what the cluster's DRA can do.

        Until the kubelet has registered the driver, a pod that arrived would wait long for its retry.
        """
        listing = self._dispatcher.listing
        if listing is None or not listing.policy.dra_served:
            return
        if not listing.uses_dra:
            self._slices.withdraw()
            self._published.confirm(())
            self._note_refused({})
        elif is_registered:
            self._policies.learn(self._slices.support())
            # A card that has just failed does not wait for the others to be set up.
            is_due = not listing.is_provisional or listing.inventory.withdrawals != self._withdrawals
            if is_due and listing.policy.server == self._slices.support():
                self._write(self._counted(listing))

    def _counted(self, listing: Listing) -> Listing:
        taken = self._census.taken() if listing.has_shared_devices else listing.taken
        if taken is None:
            # The other cards must not wait, least of all a faulty one that is to be withdrawn.
            return replace(listing, offers=tuple(it for it in listing.offers if not it.shared))
        return listing if taken == listing.taken else replace(listing, taken=taken)

    def _write(self, listing: Listing) -> None:
        if not self._published.begin_write(listing.published_cards):
            return  # A newer listing is on its way.
        if self._retry.is_due(now := self._clock.seconds()):
            self._retry.lengthen(now, _LONGEST_RETRY_SECONDS)
            self._slices.reconsider()
        self._note_refused(self._slices.publish(listing.devices, listing.counters))
        self._published.confirm(listing.published_cards)
        self._withdrawals = listing.inventory.withdrawals

    def _note_refused(self, refused: Mapping[str, Problem]) -> None:
        if not refused:
            self._retry = BackOff()
        elif not self._retry.seconds:
            self._retry.lengthen(self._clock.seconds(), _LONGEST_RETRY_SECONDS)
        self._dispatcher.note_refused(refused)
