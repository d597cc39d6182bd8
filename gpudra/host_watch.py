"""What a running agent has last found wrong with its host."""

from collections.abc import Callable

from adapters.k8s.own_node import OwnNode
from core.node.news import warn_of_new
from core.problems import Problem
from gpudra.graph import NodeGraph
from gpudra.host_checks import host_problems


class HostWatch:
    def __init__(self, graph: NodeGraph, node: OwnNode, on_change: Callable[[], None]) -> None:
        self._graph = graph
        self._node = node
        self._on_change = on_change
        self.obstacles: list[Problem] = []
        """These would fail the next prepare, so the node is not ready."""
        self.warnings: list[Problem] = []

    def inspect(self) -> None:
        graph, before = self._graph, [*self.obstacles, *self.warnings]
        real = graph.gpus().needs_nvidia_runtime
        self.obstacles = graph.inspector().missing_files()
        self.warnings = host_problems(graph.settings(), graph.dispatcher().listing, real, self._node)
        now = [*self.obstacles, *self.warnings]
        warn_of_new(graph.reporter(), now, before)
        if now != before:
            self._on_change()
