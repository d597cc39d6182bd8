"""Keeps the kubelet's lists of units in step with what the node offers through the device-plugin API."""

from core.agent.dispatcher import Dispatcher
from core.offering.listing import Listing
from core.ports.kubelet import Advertiser
from core.units import Unit

# Nothing announces that a restarted kubelet has forgotten us.
_CHECK_SECONDS = 1


class Advertising:
    def __init__(self, dispatcher: Dispatcher, advertiser: Advertiser) -> None:
        self._dispatcher = dispatcher
        self._advertiser = advertiser
        self._listing: Listing | None = None
        self._units: dict[str, list[Unit]] = {}

    def reconcile(self) -> None:
        """Once units are advertised, even a provisional listing counts: Allocate already follows it."""
        listing = self._dispatcher.listing
        if listing and listing is not self._listing and (self._units or not listing.is_provisional):
            self._listing, self._units = listing, listing.units()
        self._advertiser.advertise(self._units)

    def seconds_until_due(self) -> float | None:
        return _CHECK_SECONDS if self._units else None
