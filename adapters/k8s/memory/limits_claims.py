"""The ResourceClaim that the scheduler makes for a pod's limits, and the pod's status that names it."""

from adapters.k8s.api import CLAIM, Json, ref_of
from adapters.k8s.memory.pods import owned_by
from adapters.k8s.memory.store import MemoryApi
from adapters.k8s.wants import FOR_LIMITS
from core.explain.limits import LimitsClaim

_LONGEST_NAME_START = 220


def encode_claim(limits: LimitsClaim, pod: Json, store: MemoryApi) -> Json:
    """A real one's name ends in random letters. This one's is the same in every run."""
    ref = ref_of(pod)
    name = f"{ref.name[:_LONGEST_NAME_START]}-extended-resources"
    while store.lookup(CLAIM, name, ref.namespace):
        name += "x"
    metadata = {
        "name": name,
        "namespace": ref.namespace,
        "annotations": {FOR_LIMITS: "true"},
        "ownerReferences": [{**owner, "controller": True} for owner in owned_by(pod)],
    }
    requests = [
        {
            "name": ask.name,
            "exactly": {
                "deviceClassName": ask.device_class,
                "allocationMode": "ExactCount",
                "count": ask.count,
            },
        }
        for request in limits.demand.requests
        for ask in request.alternatives
    ]
    spec = {"devices": {"requests": requests}}
    return {"apiVersion": store.version_of(CLAIM), "kind": CLAIM.name, "metadata": metadata, "spec": spec}


def encode_status(limits: LimitsClaim, claim_name: str) -> Json:
    mappings = [
        {"containerName": each.container, "resourceName": each.resource, "requestName": each.request}
        for each in limits.mappings
    ]
    return {"extendedResourceClaimStatus": {"resourceClaimName": claim_name, "requestMappings": mappings}}
