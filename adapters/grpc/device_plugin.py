"""Offers each resource to the kubelet through a device plugin of its own, and keeps it registered."""

import hashlib
import logging
import os
import re
import socket
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import grpc

from adapters.grpc.protos import device_plugin_pb2 as wire
from adapters.grpc.server import Meter, SocketServer, channel_to, require_bindable, unary, unmetered
from core.errors import Code, GpudraError, Unreachable, bug
from core.model.device_plugin import ContainerAllocation, PluginDevice
from core.ports.kubelet import AllocateService

# MERGED: One resource's list of units, and the ListAndWatch streams that follow it.


# The kubelet opens one stream a registration. Each holds a thread, so the rest are turned away.
MOST_STREAMS = 4
# The kubelet hangs up on a longer message.
LONGEST_LIST_BYTES = 4 * 2**20


class ListAndWatchStream:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._units: tuple[PluginDevice, ...] = ()
        self._message = b""
        self._closed = False
        self.fits = True
        self.streams_begun = 0
        self.streams_open = 0

    def publish(self, units: Sequence[PluginDevice]) -> None:
        """A list that does not fit goes out empty: the last one may name GPUs that are no longer ours."""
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


def _device(unit: PluginDevice) -> wire.Device:
    device = wire.Device(id=unit.id, health="Healthy" if unit.healthy else "Unhealthy")
    if unit.numa_node is not None:
        device.topology.nodes.add(id=unit.numa_node)
    return device


# MERGED: The device-plugin service of one resource: decode, call the core, encode.


OPTIONS = wire.DevicePluginOptions(get_preferred_allocation_available=True)
# The kubelet admits one pod at a time, so a few threads beside the streams' are plenty.
_WORKERS = MOST_STREAMS + 4


class DevicePluginServicer:
    def __init__(self, resource: str, service: AllocateService, meter: Meter) -> None:
        self._resource = resource
        self._service = service
        self._meter = meter

    def endpoint(self, path: Path, feed: ListAndWatchStream) -> SocketServer:
        methods = {
            "GetDevicePluginOptions": unary(lambda _request: OPTIONS, wire.Empty),
            "ListAndWatch": grpc.unary_stream_rpc_method_handler(feed.follow),
            "GetPreferredAllocation": unary(self._prefer, wire.PreferredAllocationRequest),
            "Allocate": grpc.unary_unary_rpc_method_handler(
                self._allocate, wire.AllocateRequest.FromString, wire.AllocateResponse.SerializeToString
            ),
        }
        return SocketServer([path], {"v1beta1.DevicePlugin": methods}, _WORKERS)

    def _prefer(self, request: wire.PreferredAllocationRequest) -> wire.PreferredAllocationResponse:
        answers = map(self._preference, request.container_requests)
        return wire.PreferredAllocationResponse(container_responses=answers)

    def _preference(
        self, asked: wire.ContainerPreferredAllocationRequest
    ) -> wire.ContainerPreferredAllocationResponse:
        """An error would fail the pod for good, whereas with no advice the kubelet picks for itself."""
        available, required = list(asked.available_device_ids), list(asked.must_include_device_ids)
        try:
            chosen = self._service.prefer(self._resource, available, required, asked.allocation_size)
            return wire.ContainerPreferredAllocationResponse(device_ids=chosen)
        except GpudraError as error:
            _log.warning("Left the choice of %s to the kubelet: %s", self._resource, error)
        except Exception:
            _log.exception("Choosing among %s met a bug", self._resource)
        return wire.ContainerPreferredAllocationResponse()

    def _allocate(self, request: wire.AllocateRequest, call: grpc.ServicerContext) -> wire.AllocateResponse:
        response = wire.AllocateResponse()
        try:
            with self._meter("allocate"):
                for container in request.container_requests:
                    units = list(container.device_ids)
                    _encode(self._service.allocate(self._resource, units), response.container_responses.add())
                    _log.debug("Allocated %s: %s", self._resource, units)
        except Exception as error:
            self._fail(call, error)
        return response

    def _fail(self, call: grpc.ServicerContext, error: Exception) -> NoReturn:
        """The kubelet copies the text into the pod's status."""
        if isinstance(error, GpudraError):
            _log.warning("Refused to allocate %s: %s", self._resource, error)
            call.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
        _log.error("Allocating %s met a bug", self._resource, exc_info=error)
        call.abort(grpc.StatusCode.INTERNAL, str(bug(error)))


def _encode(grant: ContainerAllocation, into: wire.ContainerAllocateResponse) -> None:
    into.envs.update(grant.env)
    into.annotations.update(grant.annotations)
    for mount in grant.mounts:
        into.mounts.add(container_path=mount.path, host_path=mount.host_path, read_only="ro" in mount.options)
    for node in grant.device_nodes:
        into.devices.add(container_path=node.path, host_path=node.host_path, permissions="rw")
    for cdi_id in grant.cdi_ids:
        into.cdi_devices.add(name=cdi_id)


# MERGED: Our sockets in the kubelet's device-plugins directory, which every vendor's plugin shares.


_PREFIX = "gpudra-"
_LONGEST_PATH_BYTES = 107


def socket_for(resource: str, directory: Path) -> Path:
    """The digest keeps names apart; as much of the resource's name as fits keeps them readable."""
    digest = hashlib.sha256(resource.encode()).hexdigest()[:8]
    shortest = directory / f"{_PREFIX}{digest}.sock"
    require_bindable(shortest)
    room = _LONGEST_PATH_BYTES - len(os.fsencode(shortest))
    label = re.sub(r"[^A-Za-z0-9.-]", "-", f"-{resource.rpartition('/')[2]}")[:room]
    return directory / f"{_PREFIX}{digest}{label}.sock"


def remove_stale_sockets(directory: Path) -> None:
    """Those that a killed agent left. One that cannot be removed does no harm."""
    with suppress(OSError):
        for path in filter(_nobody_listens, directory.glob(f"{_PREFIX}*.sock")):
            path.unlink(missing_ok=True)


def identity(path: Path) -> tuple[int, int] | None:
    """Differs once the socket has been made anew. The inode alone would not do: numbers are reused."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def _nobody_listens(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(os.fspath(path))
        except OSError as error:
            return isinstance(error, ConnectionRefusedError)
    return False


# MERGED: Offers each resource to the kubelet through a device plugin of its own, and keeps it registered.


_log = logging.getLogger(__name__)

# For all resources together, so that a hung kubelet holds the agent up only once.
_REGISTER_SECONDS = 5
# The kubelet opens its stream after Register has returned. It gives up dialling us after this long.
_DIAL_BACK_SECONDS = 10


class DevicePluginServers:
    def __init__(self, kubelet_socket: Path, service: AllocateService, meter: Meter = unmetered) -> None:
        socket_for("", kubelet_socket.parent)  # Refuses a directory with no room for our names.
        self._kubelet = kubelet_socket
        self._service = service
        self._meter = meter
        self._plugins: dict[str, _Plugin] = {}
        self._lock = threading.Lock()
        self._swept = False

    def advertise(self, resources: Mapping[str, Sequence[PluginDevice]]) -> None:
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
            calls = DevicePluginServicer(resource, self._service, self._meter)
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
    def __init__(self, resource: str, kubelet: Path, calls: DevicePluginServicer) -> None:
        self.feed = ListAndWatchStream()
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
            remedy = "Check that it runs, and that its device-plugins directory is mounted in the agent's pod"
        else:
            cause = f"The kubelet refused to register {request.resource_name}: {error.details()}"
            remedy = "Check the resource's name in the config, and the kubelet's log"
        raise Unreachable(Code.REGISTRATION_FAILED, cause, remedy) from error
