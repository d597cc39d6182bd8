"""Gives a workload's pods the labels that its controller adds, which affinity and spread often select by."""

import json
import zlib
from collections.abc import Iterable, Iterator

from adapters.k8s.api import Json, ref_of
from adapters.k8s.memory.api_server import merge
from adapters.k8s.memory.workloads import is_batch, spec_of

_REVISION_LABELS = {"Deployment": "pod-template-hash", "StatefulSet": "controller-revision-hash"}
_OWN_LABELS = (
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
    "batch.kubernetes.io/job-completion-index",
)
"""A controller gives each pod its own value of these. Here replicas have the same labels."""


def labelled_template(workload: Json) -> Json:
    """Return the pod template with those labels. Their hashes are not the ones that a cluster would give."""
    ref, template = ref_of(workload), spec_of(workload)["template"]
    labels: dict[str, str] = {}
    if is_batch(workload) and not spec_of(workload).get("manualSelector"):
        for prefix in "", "batch.kubernetes.io/":
            labels |= {f"{prefix}job-name": ref.name, f"{prefix}controller-uid": ref.uid}
    elif label := _REVISION_LABELS.get(workload["kind"]):
        labels[label] = f"{zlib.crc32(json.dumps(template, sort_keys=True, default=str).encode()):08x}"
    labelled: Json = merge({"metadata": {"labels": labels}}, template)
    return labelled


def unsimulated_label_notes(pods: Iterable[Json]) -> Iterator[str]:
    first_user: dict[str, Json] = {}
    for pod in pods:
        rules = [pod["spec"].get(field) for field in ("affinity", "topologySpreadConstraints")]
        for label in (it for it in _OWN_LABELS if any(rules) and repr(it) in repr(rules)):
            first_user.setdefault(label, pod)
    for label, pod in first_user.items():
        yield f"Pods of a workload lack the label {label} here, by which a rule of pod {ref_of(pod)} selects"
