"""Finds a request for a GPU anywhere in an object whose schema is not known."""

import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from adapters.k8s.api import Json, dig
from adapters.k8s.operators.objects import group_of
from core.model.document import FieldPath
from core.model.quantity import parse_quantity

GPU = "nvidia.com/gpu"
FRACTION_ANNOTATIONS = ("gpu-fraction", "gpu-memory")
"""With these, a pod asks KAI Scheduler or Run:ai for a part of a GPU, and has no limit."""

_GPU_RESOURCE = re.compile(
    r"nvidia\.com/(gpu|mig-|vgpu|pgpu).*|deviceclass\.resource\.kubernetes\.io/.+|[^/]+/v?gpu(-.+)?"
)
# Among amounts, any of NVIDIA's resources counts.
_GPU_AMOUNT = re.compile(r"nvidia\.com/.+|.*gpu.*", re.IGNORECASE)
# Operators and charts have their own words: `requestGPU`, `gpus_per_worker`, Spark's `resource.gpu.amount`.
_GPU_COUNT = re.compile(
    r"([\w.-]+\.)?((num|request|limit)[-_]?)?(gpu|accelerator)s?([-_.]?(count|limit|request|amount|per\w+))?",
    re.IGNORECASE,
)
# A count may also be a switch, a variable of a template, or follow a model, as in `A100:8`.
_OTHER_COUNT = re.compile(r"true|\{\{.*|\$.*|[\w-]+:[1-9]\d*", re.IGNORECASE)
_COUNT_FIELDS = ("count", "number", "quantity")
_AMOUNTS = ("limits", "requests", "resources")
_CLAIM_FIELDS = ("resourceClaims", "resourceClaimName", "resourceClaimTemplateName", "deviceClassName")
# These fields name a GPU without an amount beside it, as a KubeVirt machine's `deviceName` does.
_GPU_NAMES = {
    **dict.fromkeys(
        ("name", "deviceName", "resourceName"), re.compile(r"^nvidia\.com/|limits\.nvidia\\?\.com/")
    ),
    "resourceProfile": re.compile("gpu"),
    "instanceType": re.compile("^Standard_N"),
}
# A manifest, a patch or a chart's values may be held as text, as in an Argo Workflow.
_FIELD_IN_TEXT = re.compile(r"""(?<![\w./-])([\w./-]{1,253}+)[\\"']*+:(?= *+[\\"']*+([^\s\\"',}]{1,63}))""")
# In text, a label such as `nvidia.com/gpu.count` cannot be told by its place.
_RESOURCE_IN_TEXT = re.compile(r"nvidia\.com/(gpu(\.shared)?|mig-.+)")
# These fields mention GPUs to select or describe something, and ask for none.
_DESCRIPTIONS = re.compile(
    r"status|managedFields|minResources|tolerations|taints|affinity|env|timeSlicing|mps"
    r"|.*([lL]abels|[aA]nnotations|[sS]elector)"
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
        return _is_count(value)
    if not isinstance(value, str):
        return any(dig(value, "annotations", it) for it in FRACTION_ANNOTATIONS)
    return bool(_GPU_NAMES[name].search(value)) if name in _GPU_NAMES else _asks_in_text(value)


def _asks_in_text(text: str) -> bool:
    return any(
        name in _CLAIM_FIELDS
        or ((_RESOURCE_IN_TEXT.fullmatch(name) or _GPU_COUNT.fullmatch(name)) and _is_count(value))
        for name, value in _FIELD_IN_TEXT.findall(text)
    )


def _is_count(value: Any) -> bool:
    if isinstance(value, dict):
        return any(_is_count(value.get(name)) for name in _COUNT_FIELDS)
    if isinstance(value, list):
        return any(map(_is_count, value))
    return bool(_is_positive(value) or _OTHER_COUNT.fullmatch(str(value)))


def _is_positive(value: Any) -> bool | None:
    """Return None for what is no quantity, such as a variable of a template."""
    try:
        return parse_quantity(str(value)) > 0
    except ValueError:
        return None
