"""Serves the kubelet's DRA calls: it decodes, calls the core, and encodes. Each claim has its own result.

It also serves the DRA health stream, from which the kubelet writes each device's health into pod statuses.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Protocol

import grpc

from adapters.grpc.protos import dra_health_pb2 as health_wire
from adapters.grpc.protos import dra_pb2 as wire
from adapters.grpc.server import Meter, Services, unary, unmetered
from core.errors import GpudraError, Problem, bug
from core.model.claim import ObjectRef, PreparedDevice

_log = logging.getLogger(__name__)

API_VERSIONS = ("v1", "v1beta1")

HEALTH_SERVICES = ("v1.DRAResourceHealth", "v1alpha1.DRAResourceHealth")
# The kubelet takes a report that is 30 s old to mean Unknown.
_RESEND_SECONDS = 10
# The kubelet opens one stream. Each holds a thread that prepare could use.
_MAX_STREAMS = 4


class ClaimService(Protocol):
    """Prepares and unprepares claims for the kubelet."""

    def prepare(self, ref: ObjectRef) -> list[PreparedDevice]: ...

    def unprepare(self, uid: str) -> None: ...


def dra_services(service: ClaimService, meter: Meter = unmetered) -> Services:
    def prepare(request: wire.NodePrepareResourcesRequest) -> wire.NodePrepareResourcesResponse:
        results = {claim.uid: _prepare(service, meter, _ref(claim)) for claim in request.claims}
        return wire.NodePrepareResourcesResponse(claims=results)

    def unprepare(request: wire.NodeUnprepareResourcesRequest) -> wire.NodeUnprepareResourcesResponse:
        results = {claim.uid: _unprepare(service, meter, _ref(claim)) for claim in request.claims}
        return wire.NodeUnprepareResourcesResponse(claims=results)

    methods = {
        "NodePrepareResources": unary(prepare, wire.NodePrepareResourcesRequest),
        "NodeUnprepareResources": unary(unprepare, wire.NodeUnprepareResourcesRequest),
    }
    return {f"k8s.io.kubelet.pkg.apis.dra.{version}.DRAPlugin": methods for version in API_VERSIONS}


def _prepare(service: ClaimService, meter: Meter, claim: ObjectRef) -> wire.NodePrepareResourceResponse:
    try:
        with meter("prepare"):
            devices = service.prepare(claim)
    except Exception as error:
        return wire.NodePrepareResourceResponse(error=_error_text(error, claim))
    _log.info("Prepared claim %s: %s", claim, ", ".join(device.device for device in devices))
    return wire.NodePrepareResourceResponse(
        devices=[
            wire.Device(
                request_names=[device.request],
                pool_name=device.pool,
                device_name=device.device,
                cdi_device_ids=[device.cdi_id],
                share_id=device.share_id,
            )
            for device in devices
        ]
    )


def _unprepare(service: ClaimService, meter: Meter, claim: ObjectRef) -> wire.NodeUnprepareResourceResponse:
    try:
        with meter("unprepare"):
            service.unprepare(claim.uid)
    except Exception as error:
        return wire.NodeUnprepareResourceResponse(error=_error_text(error, claim))
    _log.info("Unprepared claim %s", claim)
    return wire.NodeUnprepareResourceResponse()


def _ref(claim: wire.Claim) -> ObjectRef:
    return ObjectRef(claim.namespace, claim.name, claim.uid)


def _error_text(error: Exception, claim: ObjectRef) -> str:
    """Log the error, and return its text for the kubelet. Even a bug fails only its own claim."""
    if isinstance(error, GpudraError):
        _log.info("Refused claim %s: %s", claim, error.problem.code)
        return str(error)
    _log.error("Internal error on claim %s", claim, exc_info=error)
    return str(bug(error))


class HealthStream:
    """Sends the devices' health on each NodeWatchResources stream, after a change and at intervals."""

    def __init__(self, pool: str, health: Callable[[], Mapping[str, Problem | None]]) -> None:
        self._pool = pool
        self._health = health
        self._changed = threading.Condition()
        self._changes = 0
        self._closings = 0
        self._free_streams = threading.Semaphore(_MAX_STREAMS)

    def services(self) -> Services:
        follow = grpc.unary_stream_rpc_method_handler
        return {name: {"NodeWatchResources": follow(self._follow)} for name in HEALTH_SERVICES}

    def wake(self) -> None:
        """Send the health again, since it may have changed."""
        with self._changed:
            self._changes += 1
            self._changed.notify_all()

    def close(self) -> None:
        """End the open streams, which would otherwise keep the server from stopping."""
        self._closings += 1
        self.wake()

    def _follow(self, _request: object, call: grpc.ServicerContext) -> Iterator[bytes]:
        if not self._free_streams.acquire(blocking=False):
            call.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, f"{_MAX_STREAMS} streams are open already")
        if not call.add_callback(self._release):  # It has ended already.
            self._release()
        closings = self._closings
        while True:
            changes = self._changes
            if not call.is_active() or closings != self._closings:
                return
            yield self._report()
            self._await_change(changes)

    def _release(self) -> None:
        self._free_streams.release()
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
