"""Decodes a running pod as one that could be deleted, and then made again on another node."""

from adapters.k8s.api import CLAIM, Json, dig, ref_of
from adapters.k8s.codecs.claims import allocated_devices, claims_used, extended_claim_name
from adapters.k8s.codecs.pods import Lookup, decode_requirements, decode_resource_use
from core.model.immediate_claim import IMMEDIATE, MODE_ANNOTATION
from core.planning.moves import MovablePod
from core.scheduling.trial_fleet import PodPlacement

# A static pod's mirror is owned by its Node.
_TIED_TO_NODE = frozenset({"DaemonSet", "Node"})
_GANG_KEYS = frozenset({
    "simulation.gpudra.dev/gang", "scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name",
    "scheduling.x-k8s.io/pod-group", "kueue.x-k8s.io/pod-group-name", "jobset.sigs.k8s.io/jobset-name",
    "leaderworkerset.sigs.k8s.io/name", "training.kubeflow.org/job-name", "ray.io/cluster",
})  # fmt: skip
"""A pod with one of these labels or annotations is scheduled with others, or runs one job with them."""


def decode_movable_pod(pod: Json, key: str, lookup: Lookup) -> MovablePod | None:
    """Return None if the pod must stay on its node, is leaving anyway, or would not free its devices.

    `key` is its key among its node's `pod_resources`.
    """
    ref, owners = ref_of(pod), {it["kind"] for it in pod["metadata"].get("ownerReferences") or ()}
    found = {name: lookup(CLAIM, name, ref.namespace) for name in sorted(claims_used(pod))}
    claims = {name: claim for name, claim in found.items() if claim and _is_freed_with(claim, ref.uid)}
    if len(claims) < len(found) or owners & _TIED_TO_NODE or "deletionTimestamp" in pod["metadata"]:
        return None
    held = {str(ref_of(claim)): allocated_devices(claim) for claim in claims.values()}
    anew = [{**claim, "status": {}} for name, claim in claims.items() if name != extended_claim_name(pod)]
    return MovablePod(
        str(ref),
        PodPlacement(key, pod["spec"]["nodeName"], decode_resource_use(pod), held),
        decode_requirements(pod, anew).nameless(),
        has_controller=bool(owners),
        in_gang=_is_in_gang(pod),
    )


def _is_in_gang(pod: Json) -> bool:
    keys = (key for part in ("labels", "annotations") for key in pod["metadata"].get(part) or ())
    return "schedulingGroup" in pod["spec"] or not _GANG_KEYS.isdisjoint(keys)


def _is_freed_with(claim: Json, pod_uid: str) -> bool:
    is_immediate = dig(claim, "metadata", "annotations", MODE_ANNOTATION) == IMMEDIATE
    return not is_immediate and [it["uid"] for it in dig(claim, "status", "reservedFor") or ()] == [pod_uid]
