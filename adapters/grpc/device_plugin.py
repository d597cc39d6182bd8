"""Offers each resource to the kubelet through a device plugin of its own, and keeps it registered."""

import logging
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import grpc

from adapters.grpc.endpoint import Meter, channel_to, unmetered
from adapters.grpc.plugin_sockets import identity, remove_stale_sockets, socket_for
from adapters.grpc.protos import device_plugin_pb2 as wire
from adapters.grpc.unit_calls import OPTIONS, UnitCalls
from adapters.grpc.unit_feed import UnitFeed
from core.ports.kubelet import UnitService
from core.problems import Code, Unreachable
from core.units import Unit

_log = logging.getLogger(__name__)

# For all resources together, so that a hung kubelet holds the agent up only once.
_REGISTER_SECONDS = 5
# The kubelet opens its stream after Register has returned. It gives up dialling us after this long.
_DIAL_BACK_SECONDS = 10


class DevicePlugins:
    def __init__(self, kubelet_socket: Path, service: UnitService, meter: Meter = unmetered) -> None:
        socket_for("", kubelet_socket.parent)  # Refuses a folder with no room for our names.
        self._kubelet = kubelet_socket
        self._service = service
        self._meter = meter
        self._plugins: dict[str, _Plugin] = {}
        self._lock = threading.Lock()
        self._swept = False

    def advertise(self, resources: Mapping[str, Sequence[Unit]]) -> None:
        with self._lock:
            if not self._swept:
                remove_stale_sockets(self._kubelet.parent)
                self._swept = True
            for resource in self._plugins.keys() - resources.keys():
                self._plugins.pop(resource).withdraw()
            for resource, units in resources.items():
                self._plugin(resource).feed.publish(units)
            self._reconcile()

    def stop(self) -> None:
        """The lists are not emptied: the node keeps its capacity while an agent restarts."""
        with self._lock:
            while self._plugins:
                self._plugins.popitem()[1].stop()

    def _plugin(self, resource: str) -> "_Plugin":
        if resource not in self._plugins:
            calls = UnitCalls(resource, self._service, self._meter)
            self._plugins[resource] = _Plugin(resource, self._kubelet, calls)
        return self._plugins[resource]

    def _reconcile(self) -> None:
        deadline = time.monotonic() + _REGISTER_SECONDS
        failures = []
        for plugin in self._plugins.values():
            try:
                plugin.reconcile(deadline)
            except Unreachable as failure:
                failures.append(failure)
        if failures:
            raise failures[0]


@dataclass(frozen=True)
class _Registration:
    kubelet: tuple[int, int] | None
    earlier_streams: int
    stream_due: float


class _Plugin:
    def __init__(self, resource: str, kubelet: Path, calls: UnitCalls) -> None:
        self.feed = UnitFeed()
        self._resource = resource
        self._kubelet = kubelet
        self._socket = socket_for(resource, kubelet.parent)
        self._endpoint = calls.endpoint(self._socket, self.feed)
        self._registration: _Registration | None = None

    def reconcile(self, deadline: float) -> None:
        if not self._endpoint.is_serving:
            self.stop()
            self.feed.open()
            self._endpoint.start()
        if not self._is_registered():
            self._register(deadline)
        if not self.feed.fits:
            cause = f"The list of {self._resource} is over the kubelet's limit of 4 MiB, so none is offered"
            raise Unreachable(Code.REGISTRATION_FAILED, cause, "Configure fewer replicas")

    def withdraw(self) -> None:
        """Without the empty list, the kubelet would report the old capacity for five more minutes."""
        self.feed.publish(())
        self.stop()
        _log.info("Withdrew %s from the kubelet", self._resource)

    def stop(self) -> None:
        self._registration = None
        self.feed.close()
        self._endpoint.stop()

    def _is_registered(self) -> bool:
        last = self._registration
        if last is None or last.kubelet != identity(self._kubelet):
            return False
        awaited = self.feed.streams_begun == last.earlier_streams and time.monotonic() < last.stream_due
        return awaited or self.feed.streams_open > 0

    def _register(self, deadline: float) -> None:
        self._registration = None
        kubelet, earlier_streams = identity(self._kubelet), self.feed.streams_begun
        request = wire.RegisterRequest(
            version="v1beta1",
            endpoint=self._socket.name,
            resource_name=self._resource,
            options=OPTIONS,
        )
        _call_register(self._kubelet, request, deadline)
        self._registration = _Registration(kubelet, earlier_streams, time.monotonic() + _DIAL_BACK_SECONDS)
        _log.info("Registered %s with the kubelet", self._resource)


def _call_register(kubelet: Path, request: wire.RegisterRequest, deadline: float) -> None:
    try:
        with channel_to(kubelet) as channel:
            register = channel.unary_unary(
                "/v1beta1.Registration/Register",
                wire.RegisterRequest.SerializeToString,
                wire.Empty.FromString,
            )
            register(request, timeout=max(deadline - time.monotonic(), 0))
    except grpc.RpcError as error:
        if error.code() in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
            cause = f"The kubelet does not answer at {kubelet}"
            remedy = "Check that it runs, and that its device-plugins folder is mounted in the agent's pod"
        else:
            cause = f"The kubelet refused to register {request.resource_name}: {error.details()}"
            remedy = "Check the resource's name in the config, and the kubelet's log"
        raise Unreachable(Code.REGISTRATION_FAILED, cause, remedy) from error
