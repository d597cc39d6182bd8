"""The running node agent: the sockets that it serves, and the loops that keep it converged."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from adapters.disk.boot import read_machine_type
from adapters.grpc.dra import dra_services
from adapters.grpc.endpoint import Meter
from adapters.grpc.registration import Registration
from adapters.k8s.api import WatchableApi
from adapters.k8s.events import EventReporter
from adapters.k8s.own_node import OwnNode
from core.ports.configs import Configs
from core.problems import Code, Problem
from core.report import CardReport, NodeReport, Reading
from gpudra.claim_watch import ClaimWatch
from gpudra.graph import NodeGraph
from gpudra.health_watch import HealthWatch
from gpudra.host_watch import HostWatch
from gpudra.loop import Loop, within

_log = logging.getLogger(__name__)

_CONFIG_CHECK_SECONDS = 2
_SURVEY_SECONDS, _TROUBLED_SURVEY_SECONDS = 20, 3
_OFFER_SECONDS, _BUSY_OFFER_SECONDS = 20, 1
_SOCKET_CHECK_SECONDS = 2
_HOLDERS_SECONDS = 5
_WATCH_PAUSE_SECONDS = 1
_INSPECTION_SECONDS = 15
_RUNTIME_SECONDS = 10
_SWEEP_SECONDS = 30
_AUDIT_SECONDS = 2
# After a reboot the kubelet prepares as soon as we register, and retries a failure only a minute later.
_FIRST_LOOK_WAIT_SECONDS = 10
# A paused driver must not be opened, but an API server that is down must not hold the start up for long.
_LABELS_WAIT_SECONDS = 3
_CLOSING_SECONDS = 1
_FAREWELL_SECONDS = 3
# Far beyond the deadlines of all that a survey calls.
_STUCK_SECONDS = 900


@dataclass(frozen=True)
class Surroundings:
    """What outlasts one agent, when a change of simulated cards brings in another."""

    api: WatchableApi
    node: OwnNode
    reporter: EventReporter
    configs: Configs
    meter: Meter
    on_change: Callable[[], None]


class Agent:
    def __init__(self, graph: NodeGraph, around: Surroundings) -> None:
        settings, dispatcher, changed = graph.settings(), graph.dispatcher(), around.on_change
        self._graph = graph
        self._around = around
        self._health = HealthWatch(graph, changed)
        dra = dra_services(graph.claim_calls(), around.meter)
        self._registration = Registration(
            settings.registration_socket, settings.dra_socket, dra, self._health.feed
        )
        self._machine_type = read_machine_type()
        self._host = HostWatch(graph, around.node, changed)
        self._claims = ClaimWatch(graph, lambda: self._survey.has_run.is_set())
        self._offered: set[str] | None = None

        self._pause = Loop("follow the GPU Operator", self._follow_operator, self._pause_interval)
        self._configure = Loop("read the config", graph.policies().refresh, _CONFIG_CHECK_SECONDS, changed)
        self._runtime = Loop("ask the container runtime", graph.runtime().refresh, _RUNTIME_SECONDS)
        self._survey = Loop("survey the GPUs", self._keep_up, self._survey_interval, changed)
        self._ask = Loop("ask who holds GPUs", dispatcher.look_at_holders, _HOLDERS_SECONDS, changed)
        self._offer = Loop("offer the GPUs", dispatcher.reconcile, self._offer_interval, changed)
        self._serve = Loop("serve the kubelet", self._serve_dra, _SOCKET_CHECK_SECONDS, changed)
        retry = graph.publisher().seconds_to_retry
        self._publish = Loop("publish ResourceSlices", self._publish_devices, retry, changed)
        self._watch = Loop("watch ResourceSlices", self._watch_slices, _WATCH_PAUSE_SECONDS)
        self._inspect = Loop("inspect the host", self._host.inspect, _INSPECTION_SECONDS, changed)
        self._sweep = Loop("sweep vanished claims", graph.sweeper().sweep, _SWEEP_SECONDS)
        self._audit = Loop("check what pods were granted", graph.grant_audit().audit, _AUDIT_SECONDS)
        self._registration.on_answer = self._publish.wake
        graph.stock().on_change = self._on_new_inventory
        graph.policies().on_change = self._on_new_policy
        graph.runtime().on_change = self._offer.wake
        dispatcher.on_change = self._on_new_listing

    def start(self) -> None:
        self._graph.recovery().recover()
        self._graph.monitor().recover()
        self._pause.start(wait_seconds=_LABELS_WAIT_SECONDS)
        for first_look in self._configure, self._runtime, self._survey, self._health, self._ask, self._offer:
            first_look.start(wait_seconds=_FIRST_LOOK_WAIT_SECONDS)
        for loop in self._serve, self._watch, self._publish, self._inspect, self._sweep, self._audit:
            loop.start()
        self._claims.start()

    def stop(self) -> None:
        """Running pods keep their cards. With no slices, new ones wait for the next agent."""
        writers = self._publish, self._serve, self._offer, self._survey, self._pause
        rest = self._configure, self._runtime, self._ask, self._watch, self._inspect, self._sweep, self._audit
        for loop in *writers, *rest:
            loop.stop()
        self._health.stop()
        self._claims.stop()
        for loop in writers:
            loop.join(_FAREWELL_SECONDS)
        if self._dra_served:
            within(_FAREWELL_SECONDS, self._graph.slices().withdraw)
        self._registration.stop()
        self._graph.advertiser().stop()
        self._graph.mps().close()
        self._graph.gpus().close()

    def on_node_change(self) -> None:
        self._pause.wake()
        self._health.on_node_change()
        self._configure.wake()
        self._runtime.wake()
        self._inspect.wake()

    def on_hardware_change(self) -> None:
        """For cards that can tell. Real ones have to be asked."""
        self._survey.wake()
        self._health.on_hardware_change()

    def report(self, blank: NodeReport, warnings: Sequence[Problem]) -> NodeReport:
        listing = self._graph.dispatcher().listing
        unmet = [self._configure.problem, self._survey.problem, self._offer.problem]
        if listing is None or (listing.uses_dra and self._dra_served):
            unmet += self._serve.problem, self._registration.problem, self._publish.problem
        obstacles = list(filter(None, unmet))
        warnings = [*warnings, *self._host.warnings, *self._graph.upkeep().problems]
        warnings += filter(None, [self._health.problem])
        return self._graph.inspector().report(blank, obstacles, warnings)

    def labels(self) -> Mapping[str, str | None]:
        return self._graph.inspector().labels(self._machine_type, self._graph.adapters().node.labels())

    def read_card(self, card: CardReport) -> Reading:
        return self._graph.inspector().read_card(card)

    def why_dead(self) -> Problem | None:
        """Only what a restart would mend, so never the GPU driver, the kubelet or the API server."""
        stuck = (
            loop.stuck(_STUCK_SECONDS) for loop in (self._survey, self._offer, self._serve, self._publish)
        )
        return next(filter(None, stuck), None) or self._registration.why_deaf()

    @property
    def _dra_served(self) -> bool:
        """Taken to be so until known, since pods must be able to end whatever else is wrong."""
        policy = self._graph.policies().policy
        return policy is None or policy.dra_served

    def _pause_interval(self) -> float | None:
        return _CLOSING_SECONDS if self._graph.driver_pause().is_closing else None

    def _survey_interval(self) -> float:
        inventory = self._graph.stock().inventory
        awaits_cards = not inventory.gpus and not inventory.vacant
        awaits_fabric = any(problem.code is Code.FABRIC_NOT_READY for problem in inventory.problems)
        troubled = awaits_cards or awaits_fabric or inventory.faulty or self._graph.upkeep().owes_work
        return _TROUBLED_SURVEY_SECONDS if troubled else _SURVEY_SECONDS

    def _offer_interval(self) -> float:
        return _BUSY_OFFER_SECONDS if self._graph.dispatcher().needs_watching else _OFFER_SECONDS

    def _on_new_inventory(self) -> None:
        if (inventory := self._graph.stock().inventory).vacant:
            _log.info("This node has no NVIDIA card, so the agent idles. %s", *inventory.problems)
        self._offer.wake()
        before, self._offered = self._offered, {gpu.card.uuid for gpu in inventory.offered}
        if before is not None and self._offered - before:
            self._survey.wake()  # A card that has returned needs its holders' settings again.
        self._health.on_new_inventory()
        self._claims.on_new_inventory()
        self._around.on_change()

    def _on_new_policy(self) -> None:
        for loop in self._offer, self._survey, self._serve:
            loop.wake()
        self._around.on_change()

    def _on_new_listing(self) -> None:
        self._publish.wake()
        self._health.on_new_listing()
        self._offer.wake()  # The holders may be what has changed.
        self._inspect.wake()
        self._around.on_change()

    def _follow_operator(self) -> None:
        if self._graph.driver_pause().follow():
            self._survey.wake()

    def _keep_up(self) -> None:
        upkeep, before = self._graph.upkeep(), self._graph.upkeep().problems
        upkeep.reconcile()
        if upkeep.problems != before:
            self._around.on_change()

    def _serve_dra(self) -> None:
        if self._dra_served:
            self._registration.reconcile()
        else:
            self._registration.stop()

    def _watch_slices(self) -> None:
        if self._dra_served:
            self._graph.slices().watch(self._around.api, self._publish.wake)

    def _publish_devices(self) -> None:
        # Sooner, a pod could arrive before the kubelet knows the driver, and wait long for its retry.
        if self._registration.confirmed:
            self._graph.publisher().publish()
        self._around.on_change()
