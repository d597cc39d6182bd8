"""An agent on a cluster in memory, whose loops are stepped through by whoever drives it."""

from functools import partial

from adapters.k8s.reports import report_annotations
from core.problems import Problem
from core.report import NodeReport, Readiness
from core.triggers import Trigger
from gpudra.agent import Agent
from gpudra.loops import node_loops
from gpudra.node_services import NodeServices
from gpudra.runner.stepped import SteppedRunner

_BLANK_REPORT = NodeReport("embedded", Readiness.NOT_READY, simulated=True)


class SteppedAgent(Agent):
    def __init__(self, services: NodeServices, seed: int | None = None) -> None:
        self.runner = SteppedRunner(services.clock, services.triggers, seed)
        super().__init__(services, _NoConnections(services), self.runner)
        self._node = services.node
        self._node.on_change = partial(services.triggers.fire, Trigger.NODE)
        services.reporter.on_queued = partial(services.triggers.fire, Trigger.EVENT)

    def start(self) -> None:
        """Read what the last agent left. The loops run when the runner is stepped."""
        watch, *reporting = node_loops(self._node.refresh, self._write_report, self.services.reporter)
        self.runner.start([watch])
        super().start()
        self.runner.start(reporting)

    def _write_report(self) -> None:
        if not self.is_settling:
            self._node.mark(report_annotations(self.report(_BLANK_REPORT)), self.labels())


class _NoConnections:
    """The kubelet calls the agent directly, and is always ready to. The host has nothing to inspect."""

    xid_wait_seconds = 0
    machine_type = None
    is_registered = True

    def __init__(self, services: NodeServices) -> None:
        self._services = services

    def serve_dra(self, wanted: bool) -> None:
        """There is no socket."""

    def watch_slices(self) -> None:
        self._services.slices.doubt()
        self._services.triggers.fire(Trigger.SLICES)

    def stream_health(self) -> None:
        """There is no stream."""

    def inspect_host(self) -> None:
        """There is no host."""

    def warnings(self) -> list[Problem]:
        return []

    def why_unregistered(self) -> Problem | None:
        return None

    def why_deaf(self) -> Problem | None:
        return None

    def close(self, withdraw: bool) -> None:
        """It ends as if killed, and so leaves its slices."""
