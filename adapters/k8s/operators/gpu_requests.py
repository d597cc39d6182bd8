"""Finds a request for a GPU anywhere in an object whose schema is not known."""

import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from adapters.k8s.api import Json
from adapters.k8s.operators.objects import group_of
from core.model.document import FieldPath
from core.model.quantity import parse_quantity

GPU = "nvidia.com/gpu"

_GPU_RESOURCE = re.compile(
    r"nvidia\.com/(gpu|mig-|vgpu|pgpu).*|deviceclass\.resource\.kubernetes\.io/.+|[^/]+/v?gpu(-.+)?"
)
# Among amounts, any of NVIDIA's resources counts, as do the names that operators give to a number of GPUs.
_GPU_AMOUNT = re.compile(r"nvidia\.com/.+|.*gpu.*", re.IGNORECASE)
_GPU_COUNT = re.compile(r"(num_?-?)?gpus?(_?count|PerNode|PerReplica|PerPod)?", re.IGNORECASE)
_AMOUNTS = ("limits", "requests", "resources")
_CLAIM_FIELDS = ("resourceClaims", "resourceClaimName", "resourceClaimTemplateName", "deviceClassName")
# These fields name a GPU without an amount beside it, as a KubeVirt machine's `deviceName` does.
_GPU_NAMES = {
    **dict.fromkeys(("name", "deviceName", "resourceName"), re.compile(r"^nvidia\.com/")),
    "resourceProfile": re.compile("gpu"),
    "instanceType": re.compile("^Standard_N"),
}
# A manifest or a patch may be held as text, as in an Argo Workflow.
_REQUEST_IN_TEXT = re.compile(r"""nvidia\.com/(gpu|mig-[\w.]+)["']?: *["']?[1-9{]""")
# These fields mention GPUs to select or describe something, and ask for none.
_DESCRIPTIONS = re.compile(
    r"status|managedFields|minResources|tolerations|taints|affinity|env|.*([lL]abels|[aA]nnotations|[sS]elector)"
)

# These kinds limit, describe or configure GPUs, or are templates. `*` stands for a whole group.
_NEVER_ASKING = {
    "": ("LimitRange", "Node", "PodTemplate", "ResourceQuota", "ConfigMap", "Secret"),
    "apiextensions.k8s.io": ("*",),
    "apps": ("ControllerRevision",),
    "apps.nvidia.com": ("NIMCache",),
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
    "scheduling.k8s.io": ("Workload",),
    "scheduling.run.ai": ("Queue", "PodGroup"),
    "scheduling.volcano.sh": ("Queue", "PodGroup"),
    "scheduling.x-k8s.io": ("ElasticQuota", "PodGroup"),
    "serving.kserve.io": ("ClusterServingRuntime", "ServingRuntime", "LLMInferenceServiceConfig"),
    "trainer.kubeflow.org": ("ClusterTrainingRuntime", "TrainingRuntime"),
}


def gpu_request_in(body: Json, class_resources: Collection[str] = ()) -> FieldPath | None:
    """Return the first field that seems to ask for a GPU. DeviceClasses serve the `class_resources`."""
    if {"*", body["kind"]} & set(_NEVER_ASKING.get(group_of(body), ())):
        return None
    found = (it.path for it in _entries(body, ()) if _states(it, class_resources) or _suggests(it))
    return next(found, None)


def stated_requests(value: Any, class_resources: Collection[str] = ()) -> Iterator[FieldPath]:
    """Yield each field that asks for a GPU in Kubernetes' own terms: a resource or a claim."""
    return (it.path for it in _entries(value, ()) if _states(it, class_resources))


class _Entry(NamedTuple):
    path: FieldPath
    name: str
    value: Any


def _entries(value: Any, path: FieldPath) -> Iterator[_Entry]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _entries(item, (*path, index))
    elif isinstance(value, dict):
        for name, item in value.items():
            if not _DESCRIPTIONS.fullmatch(name):
                yield _Entry((*path, name), name, item)
                yield from _entries(item, (*path, name))


def _states(entry: _Entry, class_resources: Collection[str]) -> bool:
    if entry.name in _CLAIM_FIELDS:
        return bool(entry.value)
    is_resource = _GPU_RESOURCE.fullmatch(entry.name) or entry.name in class_resources
    return bool(is_resource and entry.value and _is_positive(entry.value) is not False)


def _suggests(entry: _Entry) -> bool:
    path, name, value = entry
    is_amount = len(path) > 1 and path[-2] in _AMOUNTS
    if _GPU_COUNT.fullmatch(name) or (is_amount and _GPU_AMOUNT.fullmatch(name)):
        return bool(_is_positive(value.get("count") if isinstance(value, dict) else value))
    return isinstance(value, str) and bool(_GPU_NAMES.get(name, _REQUEST_IN_TEXT).search(value))


def _is_positive(value: Any) -> bool | None:
    """Return None for what is no quantity, such as a variable of a template."""
    try:
        return parse_quantity(str(value)) > 0
    except ValueError:
        return None
