"""The DRA service: decode, call the core, encode. Each claim of a batch has its own result."""

import logging
from typing import Protocol

from adapters.grpc.endpoint import Meter, Services, unary, unmetered
from adapters.grpc.protos import dra_pb2 as wire
from core.claims import PreparedDevice, Ref
from core.problems import GpudraError, bug

_log = logging.getLogger(__name__)

API_VERSIONS = ("v1", "v1beta1")


class ClaimService(Protocol):
    def prepare(self, ref: Ref) -> list[PreparedDevice]: ...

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


def _prepare(service: ClaimService, meter: Meter, claim: Ref) -> wire.NodePrepareResourceResponse:
    try:
        with meter("prepare"):
            devices = service.prepare(claim)
    except Exception as error:
        return wire.NodePrepareResourceResponse(error=_explain(error, claim))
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


def _unprepare(service: ClaimService, meter: Meter, claim: Ref) -> wire.NodeUnprepareResourceResponse:
    try:
        with meter("unprepare"):
            service.unprepare(claim.uid)
    except Exception as error:
        return wire.NodeUnprepareResourceResponse(error=_explain(error, claim))
    _log.info("Unprepared claim %s", claim)
    return wire.NodeUnprepareResourceResponse()


def _ref(claim: wire.Claim) -> Ref:
    return Ref(claim.namespace, claim.name, claim.uid)


def _explain(error: Exception, claim: Ref) -> str:
    """Even a bug fails only its own claim."""
    if isinstance(error, GpudraError):
        _log.info("Refused claim %s: %s", claim, error.problem.code)
        return str(error)
    _log.error("Claim %s met a bug", claim, exc_info=error)
    return str(bug(error))
