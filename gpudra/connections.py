"""A live agent's connections: its DRA sockets, its watch of its slices, and its looks at the host."""

import logging

from adapters.disk.boot import read_machine_type
from adapters.grpc.dra import dra_services
from adapters.grpc.endpoint import Meter
from adapters.grpc.health_feed import HealthFeed
from adapters.grpc.registration import Registration
from adapters.k8s.api import WatchableApi
from core.node.news import warn_of_new
from core.offering.listing import Listing
from core.problems import Problem
from core.report import Door
from core.triggers import Trigger
from gpudra.host_checks import host_problems
from gpudra.node_services import NodeServices
from gpudra.runner.threaded import within

_log = logging.getLogger(__name__)

_FAREWELL_SECONDS = 3


class LiveConnections:
    # An Xid ends the wait at once, so this only bounds how long the thread outlives the agent.
    xid_wait_seconds = 30

    def __init__(self, services: NodeServices, api: WatchableApi, meter: Meter) -> None:
        settings = services.settings
        self._services = services
        self._api = api
        self._feed = HealthFeed(settings.node_name, services.herald.device_health)
        dra = dra_services(services.claim_calls, meter)
        self._registration = Registration(settings.registration_socket, settings.dra_socket, dra, self._feed)
        self._registration.on_answer = self._on_registration
        self._warnings: list[Problem] = []
        self._logged_strategy = ""
        self._was_vacant = False
        self.machine_type = read_machine_type()

    @property
    def is_registered(self) -> bool:
        return self._registration.confirmed

    def serve_dra(self, wanted: bool) -> None:
        was_registered = self.is_registered
        try:
            if wanted:
                self._registration.reconcile()
            else:
                self._registration.stop()
        finally:
            if was_registered != self.is_registered:
                self._services.triggers.fire(Trigger.PROBLEMS)

    def watch_slices(self) -> None:
        self._services.slices.watch(self._api, lambda: self._services.triggers.fire(Trigger.SLICES))

    def stream_health(self) -> None:
        self._feed.wake()

    def inspect_host(self) -> None:
        services, before, listing = self._services, self._warnings, self._services.dispatcher.listing
        if listing:
            self._log_news(listing)
        self._warnings = host_problems(services.settings, listing, services.node)
        warn_of_new(services.reporter, self._warnings, before)
        if self._warnings != before:
            services.triggers.fire(Trigger.PROBLEMS)

    def warnings(self) -> list[Problem]:
        return self._warnings

    def why_unregistered(self) -> Problem | None:
        return self._registration.problem

    def why_deaf(self) -> Problem | None:
        return self._registration.why_deaf()

    def close(self, withdraw: bool) -> None:
        if withdraw:
            within(_FAREWELL_SECONDS, self._services.slices.withdraw)
        self._registration.stop()

    def _on_registration(self) -> None:
        """A kubelet deletes the node's slices when it starts, and a silent watch would not show that."""
        self._services.slices.doubt()
        for trigger in Trigger.SLICES, Trigger.PROBLEMS:
            self._services.triggers.fire(trigger)

    def _log_news(self, listing: Listing) -> None:
        inventory, reason = listing.inventory, listing.injection.reason
        if inventory.vacant and not self._was_vacant:
            _log.info("This node has no NVIDIA card, so the agent idles. %s", *inventory.problems)
        self._was_vacant = inventory.vacant
        if reason != self._logged_strategy and any(it.door is Door.DEVICE_PLUGIN for it in listing.offers):
            _log.info("The device list strategy is %s", reason)
            self._logged_strategy = reason
