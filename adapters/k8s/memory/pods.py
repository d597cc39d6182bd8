"""What the in-memory controllers share about pods."""

import re

from adapters.k8s.api import POD, Json, dig, ref_of
from adapters.k8s.memory.store import MemoryApi
from adapters.k8s.resources import in_starting_order
from core.problems import Problem


def is_ending(body: Json) -> bool:
    return "deletionTimestamp" in body["metadata"]


def has_failed(pod: Json) -> bool:
    return bool(dig(pod, "status", "phase") == "Failed")


def endless_init_container(pod: Json) -> str | None:
    """Init containers end at once, but for one that runs `sleep`: so a scenario can hold a pod there."""
    for container, lasts in in_starting_order(pod):
        words = (*(container.get("command") or ()), *(container.get("args") or ()))
        if not lasts and re.search(r"\bsleep\b", " ".join(words)):
            return str(container["name"])
    return None


def owner_uid(body: Json) -> str | None:
    return next((owner["uid"] for owner in body["metadata"].get("ownerReferences") or ()), None)


def owned_by(owner: Json) -> list[Json]:
    ref = ref_of(owner)
    return [{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": ref.name, "uid": ref.uid}]


def set_status(store: MemoryApi, pod: Json, phase: str, why: Problem | None = None) -> None:
    _write_status(store, pod, phase, why.code.value if why else None, why.message if why else None)


def reject(store: MemoryApi, pod: Json, why: Problem) -> None:
    _write_status(store, pod, "Failed", "UnexpectedAdmissionError", f"Allocate failed due to {why}")


def _write_status(store: MemoryApi, pod: Json, phase: str, reason: str | None, message: str | None) -> None:
    """Writes only a change, so that a cluster in which nothing more can happen comes to rest."""
    verdicts = {"PodScheduled": bool(pod["spec"].get("nodeName")), "Ready": phase == "Running"}
    status = {
        "phase": phase,
        "conditions": [{"type": name, "status": str(verdict)} for name, verdict in verdicts.items()],
        "reason": reason,
        "message": message,
    }
    if any(dig(pod, "status", name) != value for name, value in status.items()):
        ref = ref_of(pod)
        store.patch(POD, ref.name, ref.namespace, {"status": status})
