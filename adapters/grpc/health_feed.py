"""The DRA health stream, from which the kubelet writes each device's health into its pods' status."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping

import grpc

from adapters.grpc.endpoint import Services
from adapters.grpc.protos import dra_health_pb2 as health_wire
from core.problems import Problem

HEALTH_SERVICES = ("v1.DRAResourceHealth", "v1alpha1.DRAResourceHealth")
# The kubelet takes a report that is 30 s old to mean Unknown.
_RESEND_SECONDS = 10
# The kubelet opens one stream. Each holds a thread that prepare could use.
_MOST_STREAMS = 4


class HealthFeed:
    def __init__(self, pool: str, health: Callable[[], Mapping[str, Problem | None]]) -> None:
        self._pool = pool
        self._health = health
        self._changed = threading.Condition()
        self._changes = 0
        self._closings = 0
        self._places = threading.Semaphore(_MOST_STREAMS)

    def services(self) -> Services:
        follow = grpc.unary_stream_rpc_method_handler
        return {name: {"NodeWatchResources": follow(self._follow)} for name in HEALTH_SERVICES}

    def wake(self) -> None:
        """The health may have changed."""
        with self._changed:
            self._changes += 1
            self._changed.notify_all()

    def close(self) -> None:
        """Ends the streams that are open, which would otherwise keep the server from stopping."""
        self._closings += 1
        self.wake()

    def _follow(self, _request: object, call: grpc.ServicerContext) -> Iterator[bytes]:
        if not self._places.acquire(blocking=False):
            call.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, f"{_MOST_STREAMS} streams are open already")
        if not call.add_callback(self._hang_up):  # It has ended already.
            self._hang_up()
        closings = self._closings
        while True:
            changes = self._changes
            if not call.is_active() or closings != self._closings:
                return
            yield self._report()
            self._await_change(changes)

    def _hang_up(self) -> None:
        self._places.release()
        self.wake()

    def _await_change(self, seen: int) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._changes != seen, _RESEND_SECONDS)

    def _report(self) -> bytes:
        now = int(time.time())
        devices = (
            health_wire.DeviceHealth(
                device=health_wire.DeviceIdentifier(pool_name=self._pool, device_name=name),
                health=health_wire.UNHEALTHY if fault else health_wire.HEALTHY,
                last_updated_time=now,
                message=str(fault or ""),
            )
            for name, fault in self._health().items()
        )
        return health_wire.NodeWatchResourcesResponse(devices=devices).SerializeToString()
