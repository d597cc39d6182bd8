"""Calls an agent as the kubelet does, for what a real kubelet cannot be made to ask."""

from adapters.grpc.protos import dra_pb2 as wire
from adapters.grpc.server import channel_to
from adapters.k8s.api import CLAIM, ref_of
from adapters.k8s.codecs.claim_specs import encode_allocation
from core.model.claim import AllocatedDevice
from core.model.resource_slice import DRIVER_NAME


class DraClient:
    def __init__(self, socket, version="v1"):
        self._channel = channel_to(socket)
        service = f"/k8s.io.kubelet.pkg.apis.dra.{version}.DRAPlugin"
        self._prepare = self._channel.unary_unary(
            f"{service}/NodePrepareResources",
            wire.NodePrepareResourcesRequest.SerializeToString,
            wire.NodePrepareResourcesResponse.FromString,
        )
        self._unprepare = self._channel.unary_unary(
            f"{service}/NodeUnprepareResources",
            wire.NodeUnprepareResourcesRequest.SerializeToString,
            wire.NodeUnprepareResourcesResponse.FromString,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._channel.close()

    def prepare(self, *refs):
        """Each claim's result, by UID."""
        return self._prepare(wire.NodePrepareResourcesRequest(claims=map(vars, refs)), timeout=45).claims

    def begin_prepare(self, ref):
        """Returns a future."""
        return self._prepare.future(wire.NodePrepareResourcesRequest(claims=[vars(ref)]), timeout=45)

    def unprepare(self, *refs):
        return self._unprepare(wire.NodeUnprepareResourcesRequest(claims=map(vars, refs)), timeout=45).claims


def allocate_by_hand(api, namespace, name, node, devices, config=()):
    """A claim for these devices, whoever else has them, as after a race between two allocators."""
    version = api.version_of(CLAIM)
    request = {"name": "gpu", "exactly": {"deviceClassName": DRIVER_NAME, "count": len(devices)}}
    metadata = {"name": name, "namespace": namespace}
    claim = api.create(CLAIM, {"metadata": metadata, "spec": {"devices": {"requests": [request]}}})
    results = [AllocatedDevice("gpu", DRIVER_NAME, node, device) for device in devices]
    allocation = encode_allocation(claim, results, {DRIVER_NAME: {}}, node)
    allocation["devices"]["config"] = [{"source": "FromClaim", **entry} for entry in config]
    # Without this, a scheduler with binding conditions on tries to add it, and so never binds a pod.
    allocation["allocationTimestamp"] = claim["metadata"]["creationTimestamp"]
    path = f"/apis/{version}/namespaces/{namespace}/resourceclaims/{name}/status"
    return ref_of(api.call("PUT", path, {**claim, "status": {"allocation": allocation}}))
