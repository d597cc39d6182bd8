"""The device-plugin service of one resource: decode, call the core, encode."""

import logging
from pathlib import Path
from typing import NoReturn

import grpc

from adapters.grpc.endpoint import Endpoint, Meter, unary
from adapters.grpc.protos import device_plugin_pb2 as wire
from adapters.grpc.unit_feed import MOST_STREAMS, UnitFeed
from core.ports.kubelet import UnitService
from core.problems import GpudraError, bug
from core.units import Grant

_log = logging.getLogger(__name__)

OPTIONS = wire.DevicePluginOptions(get_preferred_allocation_available=True)
# The kubelet admits one pod at a time, so a few threads beside the streams' are plenty.
_WORKERS = MOST_STREAMS + 4


class UnitCalls:
    def __init__(self, resource: str, service: UnitService, meter: Meter) -> None:
        self._resource = resource
        self._service = service
        self._meter = meter

    def endpoint(self, path: Path, feed: UnitFeed) -> Endpoint:
        methods = {
            "GetDevicePluginOptions": unary(lambda _request: OPTIONS, wire.Empty),
            "ListAndWatch": grpc.unary_stream_rpc_method_handler(feed.follow),
            "GetPreferredAllocation": unary(self._prefer, wire.PreferredAllocationRequest),
            "Allocate": grpc.unary_unary_rpc_method_handler(
                self._allocate, wire.AllocateRequest.FromString, wire.AllocateResponse.SerializeToString
            ),
        }
        return Endpoint([path], {"v1beta1.DevicePlugin": methods}, _WORKERS)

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


def _encode(grant: Grant, into: wire.ContainerAllocateResponse) -> None:
    into.envs.update(grant.env)
    into.annotations.update(grant.annotations)
    for mount in grant.mounts:
        into.mounts.add(container_path=mount.path, host_path=mount.host_path, read_only="ro" in mount.options)
    for node in grant.device_nodes:
        into.devices.add(container_path=node.path, host_path=node.host_path, permissions="rw")
    for cdi_id in grant.cdi_ids:
        into.cdi_devices.add(name=cdi_id)
