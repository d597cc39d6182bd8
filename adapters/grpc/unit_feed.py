"""One resource's list of units, and the ListAndWatch streams that follow it."""

import threading
from collections.abc import Iterator, Sequence

import grpc

from adapters.grpc.protos import device_plugin_pb2 as wire
from core.units import Unit

# The kubelet opens one stream a registration. Each holds a thread, so the rest are turned away.
MOST_STREAMS = 4
# The kubelet hangs up on a longer message.
LONGEST_LIST_BYTES = 4 * 2**20


class UnitFeed:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._units: tuple[Unit, ...] = ()
        self._message = b""
        self._closed = False
        self.fits = True
        self.streams_begun = 0
        self.streams_open = 0

    def publish(self, units: Sequence[Unit]) -> None:
        """A list that does not fit goes out empty: the last one may name cards that are no longer ours."""
        if (units := tuple(units)) == self._units:
            return
        message = wire.ListAndWatchResponse(devices=map(_device, units)).SerializeToString()
        with self._changed:
            self._units, self.fits = units, len(message) <= LONGEST_LIST_BYTES
            self._message = message if self.fits else b""
            self._changed.notify_all()

    def open(self) -> None:
        with self._changed:
            self._closed = False

    def close(self) -> None:
        """Each stream ends once it has sent the latest list."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def follow(self, _request: object, call: grpc.ServicerContext) -> Iterator[bytes]:
        if not self._admit(call):
            call.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, f"{MOST_STREAMS} streams are open already")
        message = self._next(call, after=None)
        while message is not None:
            yield message
            message = self._next(call, after=message)

    def _admit(self, call: grpc.ServicerContext) -> bool:
        with self._changed:
            if self.streams_open >= MOST_STREAMS:
                return False
            self.streams_open += 1
            self.streams_begun += 1
        if not call.add_callback(self._release):  # It has ended already.
            self._release()
        return True

    def _release(self) -> None:
        with self._changed:
            self.streams_open -= 1
            self._changed.notify_all()

    def _next(self, call: grpc.ServicerContext, after: bytes | None) -> bytes | None:
        with self._changed:
            self._changed.wait_for(lambda: self._message != after or self._closed or not call.is_active())
            return self._message if self._message != after else None


def _device(unit: Unit) -> wire.Device:
    device = wire.Device(id=unit.id, health="Healthy" if unit.healthy else "Unhealthy")
    if unit.numa_node is not None:
        device.topology.nodes.add(id=unit.numa_node)
    return device
