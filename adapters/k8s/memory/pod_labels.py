"""Gives a workload's pods the labels that its controller adds, which affinity and spread often select by."""

import json
import zlib

from adapters.k8s.api import Json, ref_of
from adapters.k8s.memory.api_server import merge
from adapters.k8s.memory.workloads import is_batch, spec_of

_REVISION_LABELS = {"Deployment": "pod-template-hash", "StatefulSet": "controller-revision-hash"}


def labelled_template(workload: Json) -> Json:
    """Return the pod template with those labels. Their hashes are not the ones that a cluster would give."""
    ref, template = ref_of(workload), spec_of(workload)["template"]
    labels: dict[str, str] = {}
    if is_batch(workload):
        for prefix in "", "batch.kubernetes.io/":
            labels |= {f"{prefix}job-name": ref.name, f"{prefix}controller-uid": ref.uid}
    elif label := _REVISION_LABELS.get(workload["kind"]):
        labels[label] = f"{zlib.crc32(json.dumps(template, sort_keys=True, default=str).encode()):08x}"
    labelled: Json = merge({"metadata": {"labels": labels}}, template)
    return labelled
