"""The running node agent: the sockets that it serves, and the loops that keep it converged."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from adapters.disk import neighbours, runtime
from adapters.grpc.dra import dra_endpoint
from adapters.grpc.endpoint import Meter
from adapters.grpc.registration import Registration
from adapters.k8s.api import WatchableApi
from adapters.k8s.events import EventReporter
from adapters.k8s.own_node import OwnNode
from core.attributes import describe_devices
from core.problems import Problem
from core.report import CardReport, NodeReport, Reading
from gpudra.graph import NodeGraph
from gpudra.loop import Loop, within

_log = logging.getLogger(__name__)

_SOCKET_CHECK_SECONDS = 2
_WATCH_PAUSE_SECONDS = 1
_INSPECTION_SECONDS = 15
# After a reboot the kubelet prepares as soon as we register, and retries a failure only a minute later.
_FIRST_SURVEY_WAIT_SECONDS = 10
_FAREWELL_SECONDS = 3
# Far beyond the deadlines of all that a survey calls.
_STUCK_SECONDS = 900


@dataclass(frozen=True)
class Surroundings:
    """What outlasts one agent, when a change of simulated cards brings in another."""

    api: WatchableApi
    node: OwnNode
    reporter: EventReporter
    meter: Meter
    on_change: Callable[[], None]


class Agent:
    def __init__(self, graph: NodeGraph, around: Surroundings, survey_seconds: float) -> None:
        settings, slices, changed = graph.settings(), graph.slices(), around.on_change
        self._graph = graph
        self._around = around
        dra = dra_endpoint(settings.dra_socket, graph.preparer(), around.meter)
        self._registration = Registration(settings.registry_folder, dra)
        self._missing_files: list[Problem] = []
        self._host_problems: list[Problem] = []

        self._survey = Loop("survey the GPUs", graph.upkeep().reconcile, survey_seconds, changed)
        self._inspect = Loop("inspect the host", self._inspect_host, _INSPECTION_SECONDS, changed)
        self._serve = Loop("serve the kubelet", self._registration.reconcile, _SOCKET_CHECK_SECONDS, changed)
        self._publish = Loop("publish ResourceSlices", self._publish_devices, None, changed)
        self._watch = Loop(
            "watch ResourceSlices", lambda: slices.watch(around.api, self._publish.wake), _WATCH_PAUSE_SECONDS
        )
        self._registration.on_answer = self._publish.wake
        graph.stock().on_change = self._on_new_inventory

    def start(self) -> None:
        self._graph.upkeep().recover()
        self._survey.start()
        self._survey.has_run.wait(_FIRST_SURVEY_WAIT_SECONDS)
        for loop in self._serve, self._watch, self._publish, self._inspect:
            loop.start()

    def stop(self) -> None:
        """Running pods keep their cards. With no slices, new ones wait for the next agent."""
        loops = self._publish, self._serve, self._survey
        for loop in *loops, self._watch, self._inspect:
            loop.stop()
        for loop in loops:
            loop.join(_FAREWELL_SECONDS)
        within(_FAREWELL_SECONDS, self._graph.slices().withdraw)
        self._registration.stop()
        self._graph.gpus().close()

    def on_node_change(self) -> None:
        self._inspect.wake()

    def report(self, blank: NodeReport, warnings: Sequence[Problem]) -> NodeReport:
        unmet = (self._survey.problem, self._serve.problem, self._registration.problem, self._publish.problem)
        obstacles = [*filter(None, unmet), *self._missing_files]
        return self._graph.inspector().report(blank, obstacles, [*warnings, *self._host_problems])

    def read_card(self, card: CardReport) -> Reading:
        return self._graph.inspector().read_card(card)

    def why_dead(self) -> Problem | None:
        """Only what a restart would mend, so never the GPU driver, the kubelet or the API server."""
        stuck = (loop.stuck(_STUCK_SECONDS) for loop in (self._survey, self._serve, self._publish))
        return next(filter(None, stuck), None) or self._registration.why_deaf()

    def _on_new_inventory(self) -> None:
        if (inventory := self._graph.stock().inventory).vacant:
            _log.info("This node has no NVIDIA card, so the agent idles. %s", *inventory.problems)
        self._publish.wake()
        self._inspect.wake()

    def _publish_devices(self) -> None:
        inventory = self._graph.stock().inventory
        if inventory.vacant:
            self._graph.slices().withdraw()
        elif self._registration.confirmed:
            # Sooner, a pod could arrive before the kubelet knows the driver, and wait long for its retry.
            self._graph.slices().publish(describe_devices(inventory))
        self._around.on_change()

    def _inspect_host(self) -> None:
        settings, before = self._graph.settings(), [*self._missing_files, *self._host_problems]
        found = [neighbours.foreign_device_plugin(settings.kubelet_socket.parent)]
        if (host := settings.driver.host_seen_at) and self._graph.stock().inventory.gpus:
            found.append(runtime.cdi_problem(host, self._around.node.runtime_version()))
        self._missing_files, self._host_problems = (
            self._graph.inspector().missing_files(),
            list(filter(None, found)),
        )
        now = [*self._missing_files, *self._host_problems]
        for problem in (problem for problem in now if problem not in before):
            self._around.reporter.warn_node(problem)
        if now != before:
            self._around.on_change()
