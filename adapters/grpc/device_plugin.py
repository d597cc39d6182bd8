"""Serves each resource to the kubelet through a device plugin of its own, and keeps it registered.

The sockets are in the kubelet's device-plugins directory, which every vendor's plugin shares.
"""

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

_log = logging.getLogger(__name__)

# The kubelet opens one stream for each registration. Each holds a thread, so more than these are refused.
MAX_STREAMS = 4
# The kubelet hangs up on a longer message.
_LONGEST_LIST_BYTES = 4 * 2**20

_OPTIONS = wire.DevicePluginOptions(get_preferred_allocation_available=True)
# The kubelet admits one pod at a time, so a few threads beside the streams' are plenty.
_WORKERS = MAX_STREAMS + 4

_PREFIX = "gpudra-"
_LONGEST_PATH_BYTES = 107

# This covers all resources together, so that a hung kubelet delays the agent only once.
_REGISTER_SECONDS = 5
# The kubelet opens its stream after Register has returned. It gives up dialling us after this long.
_DIAL_BACK_SECONDS = 10


class ListAndWatchStream:
    """Holds one resource's list of devices, and sends each new list on the open ListAndWatch streams."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._devices: tuple[PluginDevice, ...] = ()
        self._message = b""
        self._closed = False
        self.fits = True
        self.streams_begun = 0
        self.streams_open = 0

    def publish(self, devices: Sequence[PluginDevice]) -> None:
        """Replace the list. One that is too long is sent empty: the last may name GPUs that have left."""
        if (devices := tuple(devices)) == self._devices:
            return
        message = wire.ListAndWatchResponse(devices=map(_encode_device, devices)).SerializeToString()
        with self._changed:
            self._devices, self.fits = devices, len(message) <= _LONGEST_LIST_BYTES
            self._message = message if self.fits else b""
            self._changed.notify_all()

    def open(self) -> None:
        with self._changed:
            self._closed = False

    def close(self) -> None:
        """End each stream once it has sent the latest list."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def follow(self, _request: object, call: grpc.ServicerContext) -> Iterator[bytes]:
        if not self._admit(call):
            call.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, f"{MAX_STREAMS} streams are open already")
        message = self._next(call, after=None)
        while message is not None:
            yield message
            message = self._next(call, after=message)

    def _admit(self, call: grpc.ServicerContext) -> bool:
        with self._changed:
            if self.streams_open >= MAX_STREAMS:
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


def _encode_device(plugin_device: PluginDevice) -> wire.Device:
    device = wire.Device(id=plugin_device.id, health="Healthy" if plugin_device.healthy else "Unhealthy")
    if plugin_device.numa_node is not None:
        device.topology.nodes.add(id=plugin_device.numa_node)
    return device


class DevicePluginServicer:
    """Serves the device-plugin calls of one resource: it decodes, calls the core, and encodes."""

    def __init__(self, resource: str, service: AllocateService, meter: Meter) -> None:
        self._resource = resource
        self._service = service
        self._meter = meter

    def endpoint(self, path: Path, device_list: ListAndWatchStream) -> SocketServer:
        methods = {
            "GetDevicePluginOptions": unary(lambda _request: _OPTIONS, wire.Empty),
            "ListAndWatch": grpc.unary_stream_rpc_method_handler(device_list.follow),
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
        """Return one container's preferred devices, or none after an error.

        An error would fail the pod for good, whereas with no preference the kubelet chooses for itself.
        """
        available, required = list(asked.available_device_ids), list(asked.must_include_device_ids)
        try:
            chosen = self._service.prefer(self._resource, available, required, asked.allocation_size)
            return wire.ContainerPreferredAllocationResponse(device_ids=chosen)
        except GpudraError as error:
            _log.warning("Left the choice of %s to the kubelet: %s", self._resource, error)
        except Exception:
            _log.exception("Internal error while choosing among %s", self._resource)
        return wire.ContainerPreferredAllocationResponse()

    def _allocate(self, request: wire.AllocateRequest, call: grpc.ServicerContext) -> wire.AllocateResponse:
        response = wire.AllocateResponse()
        try:
            with self._meter("allocate"):
                for container in request.container_requests:
                    device_ids = list(container.device_ids)
                    _encode_allocation(
                        self._service.allocate(self._resource, device_ids), response.container_responses.add()
                    )
                    _log.debug("Allocated %s: %s", self._resource, device_ids)
        except Exception as error:
            self._fail(call, error)
        return response

    def _fail(self, call: grpc.ServicerContext, error: Exception) -> NoReturn:
        """Abort the call. The kubelet copies the text into the pod's status."""
        if isinstance(error, GpudraError):
            _log.warning("Refused to allocate %s: %s", self._resource, error)
            call.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
        _log.error("Internal error while allocating %s", self._resource, exc_info=error)
        call.abort(grpc.StatusCode.INTERNAL, str(bug(error)))


def _encode_allocation(allocation: ContainerAllocation, into: wire.ContainerAllocateResponse) -> None:
    into.envs.update(allocation.env)
    into.annotations.update(allocation.annotations)
    for mount in allocation.mounts:
        into.mounts.add(container_path=mount.path, host_path=mount.host_path, read_only="ro" in mount.options)
    for node in allocation.device_nodes:
        into.devices.add(container_path=node.path, host_path=node.host_path, permissions="rw")
    for cdi_id in allocation.cdi_ids:
        into.cdi_devices.add(name=cdi_id)


class DevicePluginServers:
    """Runs one device plugin for each advertised resource."""

    def __init__(self, kubelet_socket: Path, service: AllocateService, meter: Meter = unmetered) -> None:
        socket_for("", kubelet_socket.parent)  # It raises if the path leaves no room for a name.
        self._kubelet = kubelet_socket
        self._service = service
        self._meter = meter
        self._plugins: dict[str, _Plugin] = {}
        self._lock = threading.Lock()
        self._stale_sockets_removed = False

    def advertise(self, resources: Mapping[str, Sequence[PluginDevice]]) -> None:
        with self._lock:
            if not self._stale_sockets_removed:
                _remove_stale_sockets(self._kubelet.parent)
                self._stale_sockets_removed = True
            for resource in self._plugins.keys() - resources.keys():
                self._plugins.pop(resource).withdraw()
            for resource, devices in resources.items():
                self._plugin(resource).device_list.publish(devices)
            self._reconcile()

    def stop(self) -> None:
        """Stop serving without emptying the lists, so that the node keeps its capacity over a restart."""
        with self._lock:
            while self._plugins:
                self._plugins.popitem()[1].stop()

    def _plugin(self, resource: str) -> "_Plugin":
        if resource not in self._plugins:
            servicer = DevicePluginServicer(resource, self._service, self._meter)
            self._plugins[resource] = _Plugin(resource, self._kubelet, servicer)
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
    """Notes one Register call: which kubelet took it, and by when that should have opened a stream."""

    kubelet: tuple[int, int] | None
    earlier_streams: int
    stream_due: float


class _Plugin:
    """Serves one resource on its own socket, and registers it again after the kubelet restarts."""

    def __init__(self, resource: str, kubelet: Path, servicer: DevicePluginServicer) -> None:
        self.device_list = ListAndWatchStream()
        self._resource = resource
        self._kubelet = kubelet
        self._socket = socket_for(resource, kubelet.parent)
        self._server = servicer.endpoint(self._socket, self.device_list)
        self._registration: _Registration | None = None

    def reconcile(self, deadline: float) -> None:
        if not self._server.is_serving:
            self.stop()
            self.device_list.open()
            self._server.start()
        if not self._is_registered():
            self._register(deadline)
        if not self.device_list.fits:
            cause = f"The list of {self._resource} is over the kubelet's limit of 4 MiB, so none is offered"
            raise Unreachable(Code.REGISTRATION_FAILED, cause, "Configure fewer replicas")

    def withdraw(self) -> None:
        """Send an empty list and stop. Otherwise the kubelet keeps the old capacity for five minutes."""
        self.device_list.publish(())
        self.stop()
        _log.info("Withdrew %s from the kubelet", self._resource)

    def stop(self) -> None:
        self._registration = None
        self.device_list.close()
        self._server.stop()

    def _is_registered(self) -> bool:
        last = self._registration
        if last is None or last.kubelet != _socket_identity(self._kubelet):
            return False
        awaited = (
            self.device_list.streams_begun == last.earlier_streams and time.monotonic() < last.stream_due
        )
        return awaited or self.device_list.streams_open > 0

    def _register(self, deadline: float) -> None:
        self._registration = None
        kubelet, earlier_streams = _socket_identity(self._kubelet), self.device_list.streams_begun
        request = wire.RegisterRequest(
            version="v1beta1",
            endpoint=self._socket.name,
            resource_name=self._resource,
            options=_OPTIONS,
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


def socket_for(resource: str, directory: Path) -> Path:
    """Return the resource's socket path: a digest that makes it unique, and as much of the name as fits."""
    digest = hashlib.sha256(resource.encode()).hexdigest()[:8]
    shortest = directory / f"{_PREFIX}{digest}.sock"
    require_bindable(shortest)
    room = _LONGEST_PATH_BYTES - len(os.fsencode(shortest))
    label = re.sub(r"[^A-Za-z0-9.-]", "-", f"-{resource.rpartition('/')[2]}")[:room]
    return directory / f"{_PREFIX}{digest}{label}.sock"


def _remove_stale_sockets(directory: Path) -> None:
    """Remove the sockets that a killed agent left. One that cannot be removed does no harm."""
    with suppress(OSError):
        for path in filter(_nobody_listens, directory.glob(f"{_PREFIX}*.sock")):
            path.unlink(missing_ok=True)


def _socket_identity(path: Path) -> tuple[int, int] | None:
    """Return a value that changes when the socket is recreated. An inode number alone may be reused."""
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
