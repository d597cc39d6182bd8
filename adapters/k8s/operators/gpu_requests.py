"""Finds a request for a GPU anywhere in an object whose schema is not known."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from adapters.k8s.api import Json
from adapters.k8s.operators.objects import group_of
from core.model.document import FieldPath
from core.model.quantity import parse_quantity

_GPU_RESOURCE = re.compile(
    r"nvidia\.com/(gpu|mig-|vgpu|pgpu).*|deviceclass\.resource\.kubernetes\.io/.+|[^/]+/v?gpu(-.+)?"
)
# Among amounts, any of NVIDIA's resources counts, as do the names that operators give to a number of GPUs.
_GPU_AMOUNT = re.compile(r"nvidia\.com/.+|.*gpu.*", re.IGNORECASE)
_GPU_COUNT = re.compile(r"(num_?-?)?gpus?(_?count|PerNode|PerReplica|PerPod)?", re.IGNORECASE)
_AMOUNTS = ("limits", "requests", "resources")
_CLAIM_FIELDS = ("resourceClaims", "resourceClaimName", "resourceClaimTemplateName", "deviceClassName")
# These name a resource whose amount is in another field, as a SparkApplication's `gpu.name` does.
_RESOURCE_NAME_FIELDS = ("name", "deviceName", "resourceName")
# These fields mention GPUs to select or describe something, and ask for none.
_DESCRIPTIONS = re.compile(
    r"status|managedFields|tolerations|taints|affinity|env|.*([lL]abels|[aA]nnotations|[sS]elector)"
)

# These kinds limit, describe or configure GPUs, or are templates. `*` stands for a whole group.
_NEVER_ASKING = {
    "": ("LimitRange", "Node", "PodTemplate", "ResourceQuota", "ConfigMap", "Secret"),
    "apiextensions.k8s.io": ("*",),
    "apps": ("ControllerRevision",),
    "autoscaling": ("*",),
    "autoscaling.k8s.io": ("*",),
    "config.kueue.x-k8s.io": ("*",),
    "karpenter.sh": ("*",),
    "keda.sh": ("ScaledObject",),
    "kubescheduler.config.k8s.io": ("*",),
    "kueue.x-k8s.io": ("ClusterQueue", "Cohort", "LocalQueue", "ProvisioningRequestConfig", "ResourceFlavor"),
    "kyverno.io": ("*",),
    "nfd.k8s-sigs.io": ("*",),
    "nvidia.com": ("ClusterPolicy", "NVIDIADriver"),
    "cloud.google.com": ("ComputeClass",),
    "resource.k8s.io": ("*",),
    "resource.nvidia.com": ("ComputeDomain",),
    "scheduling.run.ai": ("Queue", "PodGroup"),
    "scheduling.volcano.sh": ("Queue", "PodGroup"),
    "scheduling.x-k8s.io": ("ElasticQuota", "PodGroup"),
    "serving.kserve.io": ("ClusterServingRuntime", "ServingRuntime", "LLMInferenceServiceConfig"),
    "trainer.kubeflow.org": ("ClusterTrainingRuntime", "TrainingRuntime"),
}


def gpu_request_in(body: Json, class_resources: Collection[str] = ()) -> FieldPath | None:
    """Return the first field that asks for a GPU. `class_resources` are those that DeviceClasses serve."""
    if {"*", body["kind"]} & set(_NEVER_ASKING.get(group_of(body), ())):
        return None
    return next(_requests(body, (), class_resources), None)


def _requests(value: Any, path: FieldPath, class_resources: Collection[str]) -> Iterator[FieldPath]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _requests(item, (*path, index), class_resources)
    elif isinstance(value, dict):
        for name, item in value.items():
            if _asks(path[-1] if path else "", name, item, class_resources):
                yield (*path, name)
            elif not _DESCRIPTIONS.fullmatch(name):
                yield from _requests(item, (*path, name), class_resources)


def _asks(parent: str | int, name: str, value: Any, class_resources: Collection[str]) -> bool:
    if name in _CLAIM_FIELDS:
        return bool(value)
    if name in _RESOURCE_NAME_FIELDS:
        return isinstance(value, str) and (value.startswith("nvidia.com/") or value in class_resources)
    if _GPU_RESOURCE.fullmatch(name) or name in class_resources:
        return _amount(value) != 0 and bool(value)
    is_count = _GPU_COUNT.fullmatch(name) or (parent in _AMOUNTS and _GPU_AMOUNT.fullmatch(name))
    return bool(is_count and _amount(value.get("count") if isinstance(value, dict) else value))


def _amount(value: Any) -> float | None:
    try:
        return float(parse_quantity(str(value)) > 0)
    except ValueError:
        return None
