"""Merges a pod template from the fields that users wrote, and remembers where each part came from."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from adapters.k8s.api import Json, dig
from adapters.k8s.operators.fields import Field
from adapters.k8s.operators.gpu_requests import stated_requests
from core.model.document import Document, FieldPath

# A strategic merge patch merges these lists by their items' names, and replaces any other.
_MERGED_BY_NAME = ("containers", "initContainers", "volumes", "resourceClaims", "claims", "schedulingGates")
_POD_FIELDS = {
    "affinity": "V1Affinity",
    "containers": "list[V1Container]",
    "initContainers": "list[V1Container]",
    "nodeName": "str",
    "nodeSelector": "dict(str, str)",
    "priorityClassName": "str",
    "resourceClaims": "list[V1PodResourceClaim]",
    "runtimeClassName": "str",
    "schedulerName": "str",
    "schedulingGates": "list[V1PodSchedulingGate]",
    "tolerations": "list[V1Toleration]",
    "topologySpreadConstraints": "list[V1TopologySpreadConstraint]",
    "volumes": "list[V1Volume]",
}
"""These fields of a pod's spec bear on where it runs."""


class Origin(NamedTuple):
    document: Document
    path: FieldPath


@dataclass(frozen=True)
class Template:
    """Each method returns a template in which the new part overrides the old, as in a strategic merge."""

    data: Json = field(default_factory=dict)
    sources: tuple[tuple[FieldPath, Field], ...] = ()
    """Each has the path in the pod that a field went to. The path gives a container by its name."""

    @property
    def spec(self) -> Json:
        return self.data.get("spec") or {}

    @property
    def labels(self) -> dict[str, str]:
        return dig(self.data, "metadata", "labels") or {}

    @property
    def asks_for_gpus(self) -> bool:
        return any(stated_requests(self.spec))

    def with_values(self, patch: Json) -> "Template":
        """Add what the operator itself sets."""
        return replace(self, data=_merged(self.data, patch))

    def with_labels(self, labels: Mapping[str, str]) -> "Template":
        return self.with_values({"metadata": {"labels": dict(labels)}})

    def with_container(self, name: str, **values: Any) -> "Template":
        return self.with_values({"spec": {"containers": [{"name": name, **values}]}})

    def with_amounts(self, container: str, amounts: Mapping[str, Any]) -> "Template":
        return self.with_container(container, resources={"limits": amounts, "requests": amounts})

    def with_field(self, path: FieldPath, source: Field, type_name: str) -> "Template":
        """Add a field that the user wrote. Raise BadInput if it is not of the type."""
        if not source.checked(type_name, partial=True):
            return self
        patch = source.value
        for parent, step in reversed(list(zip((None, *path), path, strict=False))):
            patch = [{**patch, "name": step}] if parent in _MERGED_BY_NAME else {step: patch}
        return self.with_values(patch).with_source(path, source)

    def with_source(self, path: FieldPath, source: Field) -> "Template":
        """Record the field from which the operator works out this part."""
        return replace(self, sources=(*self.sources, (path, source)))

    def with_pod_fields(self, parent: Field, *names: str) -> "Template":
        """Add these fields of a pod's spec, or all that bear on placement, from among an object's own."""
        template = self
        for name in names or _POD_FIELDS:
            template = template.with_field(("spec", name), parent[name], _POD_FIELDS[name])
        return template

    def with_metadata(self, parent: Field) -> "Template":
        template = self
        for name in "labels", "annotations":
            template = template.with_field(("metadata", name), parent[name], "dict(str, str)")
        return template

    def with_resources(self, container: str, resources: Field) -> "Template":
        path = "spec", "containers", container, "resources"
        return self.with_container(container).with_field(path, resources, "V1ResourceRequirements")

    def origin(self, path: FieldPath) -> Origin | None:
        """Return the user's field that gave this field of the pod, or else the one nearest to it."""
        named = tuple(_by_name(self.data, path))
        found = [
            _followed(source, named[len(at) :], path[len(at) :])
            for at, source in reversed(self.sources)
            if named[: len(at)] == at
        ]
        return min(found, key=lambda it: it[0])[1] if found else None


def pod_template(source: Field) -> Template:
    """Return a whole pod template, as most operators' objects hold them."""
    source.required()["spec"].required()["containers"].required()
    return Template().with_field((), source, "V1PodTemplateSpec")


def _merged(base: Any, patch: Any, name: str = "") -> Any:
    if isinstance(patch, dict):
        old = base if isinstance(base, dict) else {}
        return old | {key: _merged(old.get(key), it, key) for key, it in patch.items() if it is not None}
    if not (base and name in _MERGED_BY_NAME):
        return patch
    patches, names = {it["name"]: it for it in patch}, {it["name"] for it in base}
    kept = [_merged(it, patches.get(it["name"], {})) for it in base]
    return [*kept, *(it for it in patch if it["name"] not in names)]


def _by_name(data: Any, path: FieldPath) -> Iterator[str | int]:
    """Yield the path with names for positions, in the lists whose positions a merge can change."""
    for parent, step in zip((None, *path), path, strict=False):
        data = _child(data, step)
        yield dig(data, "name") or step if parent in _MERGED_BY_NAME else step


def _followed(source: Field, named: FieldPath, path: FieldPath) -> tuple[int, Origin]:
    """Return how many steps of the path the source lacks, and the field at that path in it."""
    value, steps = source.value, list[str | int]()
    for step in named:
        if isinstance(value, list) and isinstance(step, str):
            step = next((at for at, it in enumerate(value) if dig(it, "name") == step), len(value))
        if (value := _child(value, step)) is None:
            break
        steps.append(step)
    rest = path[len(steps) :]
    return len(rest), Origin(source.document, (*source.path, *steps, *rest))


def _child(value: Any, step: str | int) -> Any:
    if isinstance(value, list):
        return value[step] if isinstance(step, int) and step < len(value) else None
    return dig(value, str(step))
