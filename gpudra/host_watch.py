"""What a running agent has last found wrong with its host."""

import logging
from collections.abc import Callable

from adapters.k8s.own_node import OwnNode
from core.node.news import warn_of_new
from core.offering.listing import Listing
from core.problems import Problem
from core.report import Door
from gpudra.graph import NodeGraph
from gpudra.host_checks import host_problems

_log = logging.getLogger(__name__)


class HostWatch:
    def __init__(self, graph: NodeGraph, node: OwnNode, on_change: Callable[[], None]) -> None:
        self._graph = graph
        self._node = node
        self._on_change = on_change
        self._logged_reason = ""
        self.warnings: list[Problem] = []

    def inspect(self) -> None:
        graph, before, listing = self._graph, self.warnings, self._graph.dispatcher().listing
        if listing:
            self._log_strategy(listing)
        self.warnings = host_problems(graph.settings(), listing, self._node)
        warn_of_new(graph.reporter(), self.warnings, before)
        if self.warnings != before:
            self._on_change()

    def _log_strategy(self, listing: Listing) -> None:
        reason = listing.injection.reason
        if reason != self._logged_reason and any(it.door is Door.DEVICE_PLUGIN for it in listing.offers):
            _log.info("The device list strategy is %s", reason)
            self._logged_reason = reason
