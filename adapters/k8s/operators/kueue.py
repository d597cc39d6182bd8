"""Admits the built-in workloads that are queued for Kueue, which starts all the pods of one or none."""

from dataclasses import replace

from adapters.k8s.api import Json
from adapters.k8s.memory.api_server import merge
from adapters.k8s.memory.gangs import GANG_ANNOTATION, GANG_MIN_ANNOTATION
from adapters.k8s.memory.validation.schema import shape_faults
from adapters.k8s.memory.workloads import is_batch, spec_of, spec_path, wanted_pods
from adapters.k8s.operators.fields import Field
from adapters.k8s.operators.objects import patch_at
from core.model.document import Document

PREFIX = "kueue.x-k8s.io"
_MIN_PARALLELISM = f"{PREFIX}/job-min-parallelism"


def queue_of(queued: Field) -> str:
    return queued["metadata"]["labels"][f"{PREFIX}/queue-name"].text()


def queued_part(root: Field) -> Field:
    """Return what has the queue's label. For a CronJob that is the template of its Jobs."""
    return root["spec"]["jobTemplate"] if root.value["kind"] == "CronJob" else root


def gang_annotations(name: str, minimum: int) -> Json:
    return {GANG_ANNOTATION: name, GANG_MIN_ANNOTATION: str(minimum)}


def admitted(document: Document, name: str) -> Document:
    """Return a queued workload as Kueue would start it. A Deployment's pods are admitted one by one."""
    body = document.data
    if not (is_batch(body) or body["kind"] == "StatefulSet"):
        return document
    if any(shape_faults(body)) or not spec_of(body).get("template"):
        return document
    if is_batch(body):
        body = merge(body, patch_at(spec_path(body), {"suspend": None}))
    minimum = wanted_pods(body)
    fewest = queued_part(Field.root(document))["metadata"]["annotations"][_MIN_PARALLELISM].count_in_text()
    if is_batch(body) and fewest is not None:
        minimum = min(minimum, fewest)
    if minimum > 1:
        annotations = gang_annotations(f"{body['kind']}/{name}", minimum)
        body = merge(body, patch_at((*spec_path(body), "template", "metadata", "annotations"), annotations))
    return replace(document, data=body)
