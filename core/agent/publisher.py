"""Keeps the node's ResourceSlices in step with what it offers through DRA."""

from core.agent.dispatcher import Dispatcher
from core.node.policy import PolicyKeeper
from core.ports.cluster import Slices


class Publisher:
    def __init__(self, dispatcher: Dispatcher, policies: PolicyKeeper, slices: Slices) -> None:
        self._dispatcher = dispatcher
        self._policies = policies
        self._slices = slices

    def probe(self) -> None:
        """Find out what the cluster's DRA can do, since that changes what is offered."""
        self._policies.learn(self._slices.features())

    def publish(self) -> None:
        """Call it again when the listing changes, as it will if the probe has learnt something."""
        listing = self._dispatcher.listing
        if listing is None or not listing.policy.dra_served:
            return
        if not listing.uses_dra:
            self._slices.withdraw()
            return
        self.probe()
        if listing.policy.features == self._slices.features():
            self._slices.publish(listing.devices, listing.counters)
