"""The loops of a running agent that keep watch over its cards' health."""

import logging
from collections.abc import Callable

from adapters.grpc.health_feed import HealthFeed
from core.problems import Problem
from gpudra.graph import NodeGraph
from gpudra.loop import Loop

_log = logging.getLogger(__name__)

# An Xid ends the wait at once, so this only bounds how long the thread outlives `stop`.
_LISTEN_SECONDS = 30
# To ask a card that awaits a reset is to open it for a moment, so that is not done too often either.
_EXAMINE_SECONDS, _TROUBLED_EXAMINE_SECONDS = 60, 20
# Without the API server, the orders that were last seen hold.
_ORDERS_WAIT_SECONDS = 1


class HealthWatch:
    def __init__(self, graph: NodeGraph, on_change: Callable[[], None]) -> None:
        self._monitor = graph.monitor()
        self._on_change = on_change
        self.feed = HealthFeed(graph.settings().node_name, graph.herald().device_health)
        self._listen = Loop("listen for Xids", self._hear_xids, 0)
        self._examine = Loop("examine the GPUs", self._monitor.examine, self._examine_interval, on_change)
        self._obey = Loop("read the operator's orders", self._follow_orders)
        self._warn = Loop("warn the holders of failed GPUs", graph.herald().warn_holders)

    def start(self, wait_seconds: float) -> None:
        """After the first survey and before anything is offered, so that no faulty card ever is."""
        self._listen.start()
        self._obey.start(_ORDERS_WAIT_SECONDS)
        self._examine.start(wait_seconds)
        self._warn.start()

    def stop(self) -> None:
        for loop in self._listen, self._obey, self._examine, self._warn:
            loop.stop()
        self._examine.join(timeout_seconds=3)

    @property
    def problem(self) -> Problem | None:
        return self._examine.problem or self._listen.problem

    def on_node_change(self) -> None:
        self._obey.wake()

    def on_hardware_change(self) -> None:
        self._examine.wake()

    def on_new_inventory(self) -> None:
        self._obey.wake()
        self._examine.wake()
        self.on_new_listing()

    def on_new_listing(self) -> None:
        self._warn.wake()
        self.feed.wake()

    def _examine_interval(self) -> float:
        return _TROUBLED_EXAMINE_SECONDS if self._monitor.any_trouble else _EXAMINE_SECONDS

    def _hear_xids(self) -> None:
        for xid in self._monitor.listen(_LISTEN_SECONDS):
            _log.info("%s reported Xid %d", xid.uuid, xid.number)
            self._examine.wake()

    def _follow_orders(self) -> None:
        before = self._monitor.problems
        self._monitor.obey()
        if self._monitor.problems != before:
            self._on_change()
