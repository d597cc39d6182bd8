"""An agent on a cluster in memory, whose loops are stepped through by whoever drives it."""

from functools import partial

from adapters.k8s.reports import report_annotations
from core.problems import Problem
from core.report import NodeReport, Readiness
from core.triggers import Trigger
from gpudra.agent import Agent
from gpudra.graph import NodeGraph
from gpudra.loops import node_loops
from gpudra.runner.stepped import SteppedRunner

_BLANK_REPORT = NodeReport("embedded", Readiness.NOT_READY, simulated=True)


class SteppedAgent(Agent):
    def __init__(self, graph: NodeGraph, seed: int | None = None) -> None:
        self.runner = SteppedRunner(graph.clock(), graph.triggers(), seed)
        super().__init__(graph, _NoConnections(graph), self.runner)
        self._node = graph.adapters().node
        self._node.on_change = partial(graph.triggers().fire, Trigger.NODE)
        graph.reporter().on_queued = partial(graph.triggers().fire, Trigger.EVENT)

    def start(self) -> None:
        """Read what the last agent left. The loops run when the runner is stepped."""
        watch, *reporting = node_loops(self._node.refresh, self._write_report, self.graph.reporter())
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

    def __init__(self, graph: NodeGraph) -> None:
        self._graph = graph

    def serve_dra(self, wanted: bool) -> None:
        """There is no socket."""

    def watch_slices(self) -> None:
        self._graph.slices().doubt()
        self._graph.triggers().fire(Trigger.SLICES)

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
