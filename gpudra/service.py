"""All of `gpudra run`: starts the agent once the node is free for it, and tells the world how it is doing."""

import logging
from dataclasses import replace
from importlib.metadata import version

from adapters.disk import neighbours
from adapters.disk.boot import read_boot_id
from adapters.disk.neighbours import AgentLock
from adapters.grpc.endpoint import Meter, require_bindable, unmetered
from adapters.k8s.credentials import load_credentials
from adapters.k8s.events import EventReporter
from adapters.k8s.live import LiveApi
from adapters.k8s.own_node import OwnNode
from adapters.k8s.reports import report_annotations
from core.problems import Code, GpudraError, Problem, refusal
from core.report import CardReport, NodeReport, Readiness, Reading
from gpudra import environments, hardware
from gpudra.agent import Agent, Surroundings
from gpudra.graph import config_files
from gpudra.host_checks import require_cdi_folder
from gpudra.loop import Loop, within
from gpudra.settings import Settings

_log = logging.getLogger(__name__)

_STARTING = Problem(Code.STARTING, "The agent is starting", "Wait a moment")
_WATCH_PAUSE_SECONDS = 1
_FAREWELL_SECONDS = 3


class Service:
    def __init__(self, settings: Settings) -> None:
        """Raises what no retry could mend."""
        if settings.fake_gpus:
            hardware.read_spec(settings.fake_gpus)
        for path in settings.dra_socket, settings.registration_socket:
            require_bindable(path)
        self._configs = config_files(settings)
        self._settings = settings
        self._api = LiveApi(load_credentials(settings.kubeconfig))
        self._lock = AgentLock(settings.state_folder)
        self._node = OwnNode(self._api, settings.node_name)
        self._reporter = EventReporter(self._api, settings.node_name)
        self._blank_report = NodeReport(version("gpudra"), Readiness.NOT_READY)
        self._meter: Meter = unmetered
        self._agent: Agent | None = None
        self._spec: str | None = None
        self._announced = ""
        self._in_charge = False

        self._tell = Loop("report on the Node", self._write_report)
        self._run = Loop("start", self._keep_agent_running, on_change=self._tell.wake)
        self._watch = Loop("watch the Node", lambda: self._node.watch(self._api), _WATCH_PAUSE_SECONDS)
        self._send = Loop("send Events", self._reporter.flush)
        self._node.on_change = self._on_node_change
        self._reporter.on_queued = self._send.wake

    def start(self) -> None:
        if self._settings.http_endpoint:
            self._serve_http(self._settings.http_endpoint)
        for loop in self._run, self._watch, self._tell, self._send:
            loop.start()

    def stop(self) -> None:
        for loop in self._watch, self._tell, self._send, self._run:
            loop.stop()
        self._run.join(timeout_seconds=15)
        if self._agent:
            self._agent.stop()
        if self._in_charge:
            self._tell.join(_FAREWELL_SECONDS)
            within(_FAREWELL_SECONDS, lambda: self._node.mark(report_annotations(None)))
        self._lock.close()

    def report(self) -> NodeReport:
        blank = replace(self._blank_report, simulated=bool(self._spec))
        if agent := self._agent:
            return agent.report(blank, warnings=[self._run.problem] if self._run.problem else [])
        return replace(blank, problems=(self._run.problem or _STARTING,))

    def _keep_agent_running(self) -> None:
        self._lock.acquire()
        self._in_charge = True
        spec = self._settings.fake_gpus
        if self._settings.fake_gpus_from_node:
            spec = hardware.spec_of_node(self._node.labels(), self._node.annotations()) or spec
        if self._agent and spec == self._spec:
            return
        if agent := self._agent:
            self._agent = None
            agent.stop()
        self._require_no_other_plugin()
        require_cdi_folder(self._settings)
        self._announce(f"simulated {spec}" if spec else "NVML")
        self._agent, self._spec = self._started_agent(spec), spec
        self._tell.wake()

    def _announce(self, cards: str) -> None:
        """Once, however often the start is tried."""
        if cards != self._announced:
            _log.info("Starting on %s, with %s", self._settings.node_name, cards)
            self._announced = cards

    def _started_agent(self, spec: str | None) -> Agent:
        around = Surroundings(
            self._api, self._node, self._reporter, self._configs, self._meter, on_change=self._tell.wake
        )
        settings = self._settings
        agent = (
            environments.simulated(settings, around, spec)
            if spec
            else environments.production(settings, around)
        )
        try:
            agent.start()
        except GpudraError:
            agent.stop()
            raise
        return agent

    def _require_no_other_plugin(self) -> None:
        settings = self._settings
        if problem := (
            neighbours.foreign_dra_driver([settings.dra_socket, settings.registration_socket])
            or neighbours.foreign_device_plugin(settings.kubelet_socket.parent)
            or neighbours.foreign_claims(settings.state_folder, read_boot_id())
        ):
            if problem != self._run.problem:
                self._reporter.warn_node(problem)
            raise refusal(problem)

    def _on_node_change(self) -> None:
        self._run.wake()
        self._tell.wake()
        if agent := self._agent:
            agent.on_node_change()

    def _write_report(self) -> None:
        # An agent that is waiting for another to end leaves the Node to that one.
        if self._in_charge:
            self._node.mark(
                report_annotations(self.report()), agent.labels() if (agent := self._agent) else {}
            )

    def _serve_http(self, endpoint: str) -> None:
        from adapters.metrics.node import Metrics
        from adapters.metrics.server import HttpEndpoint, probe_page

        metrics = Metrics(self._settings.node_name, self.report, self._read_card)
        self._meter = metrics.requests.measure
        pages = {
            "/healthz": probe_page(lambda: agent.why_dead() if (agent := self._agent) else None),
            "/readyz": probe_page(self._why_not_ready),
            self._settings.metrics_path: metrics.page,
        }
        HttpEndpoint(endpoint, pages).start()

    def _why_not_ready(self) -> Problem | None:
        report = self.report()
        return report.problems[0] if report.readiness is Readiness.NOT_READY else None

    def _read_card(self, card: CardReport) -> Reading:
        return agent.read_card(card) if (agent := self._agent) else Reading()
