"""Describes workloads and their pods: how many run at once, their status, and how many a simulation takes.

A simulated pod never completes.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress

from adapters.k8s.api import CLAIM, DAEMON_SET, DEPLOYMENT, JOB, NODE, POD, Json, Kind, dig, ref_of
from adapters.k8s.codecs.compute import in_starting_order
from adapters.k8s.codecs.pod_rules import REQUIRED_AFFINITY
from adapters.k8s.codecs.pods import decode_node_info, decode_requirements
from adapters.k8s.memory.api_server import MemoryApi, merge
from core.errors import BadInput, Code, Problem
from core.model.document import Document, FieldError, FieldPath
from core.scheduling.filter.requirements import NODE_NAME, NodeInfo, affinity_rejection, taint_rejection

_CRON_JOB = Kind("CronJob", "batch", "cronjobs")
WORKLOADS = (
    DEPLOYMENT,
    Kind("ReplicaSet", "apps", "replicasets"),
    Kind("ReplicationController", "", "replicationcontrollers"),
    Kind("StatefulSet", "apps", "statefulsets"),
    DAEMON_SET,
    JOB,
    _CRON_JOB,
)

OPERATOR_UID_PREFIX = "operator/"

# One simulation takes at most this much. The nodes and pods are the most that Kubernetes supports.
MAX_NODES = 5000
MAX_PODS = 150_000
MAX_CONTAINERS = 1_000_000
MAX_CLAIMS = 600_000

_MOST = {"pods": MAX_PODS, "containers": MAX_CONTAINERS, "claims": MAX_CLAIMS}
_GROUPS = {kind.name: kind.group for kind in (POD, CLAIM, *WORKLOADS)}

_DAEMON_TOLERATIONS = [
    {"key": f"node.kubernetes.io/{state}", "operator": "Exists"}
    for state in ("unschedulable", "disk-pressure", "memory-pressure", "pid-pressure")
]


def spec_path(workload: Json) -> FieldPath:
    """Return the path of the spec that holds the pod template. A CronJob stands for one of its Jobs."""
    return ("spec", "jobTemplate", "spec") if workload["kind"] == _CRON_JOB.name else ("spec",)


def spec_of(workload: Json) -> Json:
    spec = dig(workload, *map(str, spec_path(workload))) or {}
    return {name: value for name, value in spec.items() if value is not None}


def is_batch(workload: Json) -> bool:
    return workload["kind"] in (JOB.name, _CRON_JOB.name)


def wanted_pods(workload: Json) -> int:
    spec = spec_of(workload)
    if not is_batch(workload):
        return int(spec.get("replicas", 1))
    if spec.get("suspend") or dig(workload, "spec", "suspend"):
        return 0
    return int(min(spec.get("parallelism", 1), spec.get("completions", MAX_PODS + 1)))


def daemon_templates(daemon_set: Json, node_infos: Iterable[NodeInfo]) -> dict[str, Json]:
    """Return a pod template for each node that should run one, pinned by affinity as in a real cluster."""
    template = _daemon_template(daemon_set)
    return {name: _pinned(template, name) for name in daemon_nodes(daemon_set, node_infos)}


def daemon_nodes(daemon_set: Json, node_infos: Iterable[NodeInfo]) -> list[str]:
    requirements = decode_requirements(_daemon_template(daemon_set))
    return [
        node_info.name
        for node_info in node_infos
        if not (affinity_rejection(requirements, node_info) or taint_rejection(requirements, node_info))
    ]


def nodes_for_daemon_sets(store: MemoryApi) -> list[NodeInfo]:
    """Return the nodes without their devices and pods, or no nodes if there is no DaemonSet."""
    return [decode_node_info(node, (), {}) for node in store.find(NODE)] if store.find(DAEMON_SET) else []


def _daemon_template(daemon_set: Json) -> Json:
    template = spec_of(daemon_set)["template"]
    tolerations = [*(template["spec"].get("tolerations") or ()), *_DAEMON_TOLERATIONS]
    tolerant: Json = merge(template, {"spec": {"tolerations": tolerations}})
    return tolerant


def _pinned(template: Json, node: str) -> Json:
    terms = [{"matchFields": [{"key": NODE_NAME, "operator": "In", "values": [node]}]}]
    pinned: Json = merge(
        template, {"spec": {"affinity": {"nodeAffinity": {REQUIRED_AFFINITY: {"nodeSelectorTerms": terms}}}}}
    )
    return pinned


def is_terminating(body: Json) -> bool:
    return "deletionTimestamp" in body["metadata"]


def has_failed(pod: Json) -> bool:
    return bool(dig(pod, "status", "phase") == "Failed")


def endless_init_container(pod: Json) -> str | None:
    """Return the name of the first init container that runs `sleep`, if there is one.

    Any other init container ends at once. This one never does, so that a scenario can keep a pod
    initializing.
    """
    for container, long_running in in_starting_order(pod):
        words = (*(container.get("command") or ()), *(container.get("args") or ()))
        if not long_running and re.search(r"\bsleep\b", " ".join(words)):
            return str(container["name"])
    return None


def owner_uid(body: Json) -> str | None:
    """Return the UID of the object's owner, unless that is an operator's object, which is never stored."""
    uid = next((owner["uid"] for owner in body["metadata"].get("ownerReferences") or ()), None)
    return None if uid is None or uid.startswith(OPERATOR_UID_PREFIX) else uid


def is_operators_pod(body: Json) -> bool:
    return bool(body["metadata"].get("ownerReferences")) and owner_uid(body) is None


def owned_by(owner: Json) -> list[Json]:
    ref = ref_of(owner)
    identity = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": ref.name, "uid": ref.uid}
    return [identity | {"controller": True}]


def reason_of(pod: Json | None) -> str | None:
    """Return why a pod does not run, as `code: message`."""
    code, message = (dig(pod, "status", field) for field in ("reason", "message"))
    return f"{code}: {message}" if code else None


def set_status(store: MemoryApi, pod: Json, phase: str, why: Problem | None = None) -> None:
    _write_status(store, pod, phase, why.code.value if why else None, why.message if why else None)


def reject(store: MemoryApi, pod: Json, why: Problem) -> None:
    """Fail the pod, as a kubelet does when it cannot allocate the pod's devices."""
    fail(store, pod, "UnexpectedAdmissionError", f"Allocate failed due to {why}")


def fail(store: MemoryApi, pod: Json, reason: str, message: str) -> None:
    _write_status(store, pod, "Failed", reason, message)


def _write_status(store: MemoryApi, pod: Json, phase: str, reason: str | None, message: str | None) -> None:
    """Write the status only if it differs, so that an idle cluster stops changing."""
    conditions = {"PodScheduled": bool(pod["spec"].get("nodeName")), "Ready": phase == "Running"}
    status = {
        "phase": phase,
        "conditions": [{"type": name, "status": str(is_true)} for name, is_true in conditions.items()],
        "reason": reason,
        "message": message,
    }
    if any(dig(pod, "status", name) != value for name, value in status.items()):
        ref = ref_of(pod)
        store.patch(POD, ref.name, ref.namespace, {"status": status})


def require_within_node_limit(count: int) -> None:
    if count > MAX_NODES:
        raise BadInput(Code.BAD_FLAG, f"{count:,} nodes are too many", f"Use at most {MAX_NODES:,}")


def require_within_limits(documents: Iterable[Document], nodes_for: Callable[[Json], int]) -> None:
    """Raise BadInput at the manifest that takes a total over its limit, before any pod is made.

    `nodes_for` counts the nodes of a DaemonSet. The manifests need not have been checked: one that cannot be
    counted is left for admission to refuse.
    """
    known = [
        it for it in documents if _GROUPS.get(it.data["kind"]) == it.data["apiVersion"].rpartition("/")[0]
    ]
    uids = {str(dig(it.data, "metadata", "uid")) for it in known}
    sizes: dict[object, tuple[Document, dict[str, int]]] = {}
    for position, document in enumerate(known):
        with suppress(TypeError, ValueError, LookupError, AttributeError, OverflowError):
            body, metadata = document.data, document.data["metadata"]
            # An object exported with its owner counts as the owner's. The last manifest of a name wins.
            if not any(owner["uid"] in uids for owner in metadata.get("ownerReferences") or ()):
                name = body["kind"], metadata.get("namespace") or "default", metadata.get("name") or position
                sizes[name] = document, _size(body, nodes_for)
    require_totals_within_limits(sizes.values())


def require_totals_within_limits(sizes: Iterable[tuple[Document, dict[str, int]]]) -> None:
    totals = Counter[str]()
    for document, size in sizes:
        totals.update(size)
        for what in (what for what, most in _MOST.items() if totals[what] > most):
            complaint = f"asks for {size[what]} {what}"
            if totals[what] > size[what]:
                complaint += f", which makes {totals[what]:,} in all"
            fault = FieldError(("spec",), complaint, f"Ask for 0 to {_MOST[what]:,} in one simulation")
            raise document.refusal(Code.BAD_MANIFEST, fault)


def _size(body: Json, nodes_for: Callable[[Json], int]) -> dict[str, int]:
    if body["kind"] == CLAIM.name:
        return {"claims": 1}
    if body["kind"] == POD.name:
        pods, spec = 1, body["spec"]
    else:
        pods = nodes_for(body) if body["kind"] == DAEMON_SET.name else max(wanted_pods(body), 0)
        spec = spec_of(body)["template"]["spec"]
    return pod_totals([(pods, spec)])


def pod_totals(counted_specs: Iterable[tuple[int, Json]]) -> dict[str, int]:
    """Add up the pods, containers and claims of these numbers of pods of each spec."""
    totals = dict.fromkeys(_MOST, 0)
    for pods, spec in counted_specs:
        claims = sum(bool(it.get("resourceClaimTemplateName")) for it in spec.get("resourceClaims") or ())
        totals["pods"] += pods
        totals["containers"] += pods * (
            len(spec.get("initContainers") or ()) + len(spec.get("containers") or ())
        )
        totals["claims"] += pods * claims
    return totals
