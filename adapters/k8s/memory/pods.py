"""What the in-memory controllers share about pods."""

from adapters.k8s.api import POD, Json, dig, ref_of
from adapters.k8s.memory.store import MemoryApi
from core.problems import Problem


def claim_names(pod: Json) -> dict[str, str]:
    """By the pod's own name for it, each claim that it names or that has been made for it."""
    entries = (
        *(pod["spec"].get("resourceClaims") or ()),
        *(dig(pod, "status", "resourceClaimStatuses") or ()),
    )
    return {entry["name"]: entry["resourceClaimName"] for entry in entries if entry.get("resourceClaimName")}


def is_ending(body: Json) -> bool:
    return "deletionTimestamp" in body["metadata"]


def owner_uid(body: Json) -> str | None:
    return next((owner["uid"] for owner in body["metadata"].get("ownerReferences") or ()), None)


def owned_by(owner: Json) -> list[Json]:
    ref = ref_of(owner)
    return [{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": ref.name, "uid": ref.uid}]


def set_status(store: MemoryApi, pod: Json, phase: str, why: Problem | None = None) -> None:
    """Writes only a change, so that a cluster in which nothing more can happen comes to rest."""
    verdicts = {"PodScheduled": bool(pod["spec"].get("nodeName")), "Ready": phase == "Running"}
    status = {
        "phase": phase,
        "conditions": [{"type": name, "status": str(verdict)} for name, verdict in verdicts.items()],
        "reason": why and why.code.value,
        "message": why and why.message,
    }
    if any(dig(pod, "status", name) != value for name, value in status.items()):
        ref = ref_of(pod)
        store.patch(POD, ref.name, ref.namespace, {"status": status})
