"""Converts a set of manifests to resource.k8s.io/v1, and their pods' claims to the current form.

An object is converted whole or left as it is, so nothing is lost.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from adapters.k8s.api import CLAIM, CLAIM_TEMPLATE, DEVICE_CLASS, DRA_GROUP, SLICE, Json, dig
from adapters.k8s.conversion import classic
from adapters.k8s.conversion.classic import with_current_configs
from adapters.k8s.conversion.cursor import ConversionFindings, FieldCursor
from core.errors import Problem
from core.model.document import Document
from core.model.immediate_claim import MODE_ANNOTATION

_V1 = f"{DRA_GROUP}/v1"
_BETAS = (f"{DRA_GROUP}/v1beta1", f"{DRA_GROUP}/v1beta2")
_ALPHA_3 = f"{DRA_GROUP}/v1alpha3"
# In these versions a request has no `exactly`, and a device has its fields under `basic`.
_FLAT_REQUESTS = (_ALPHA_3, _BETAS[0])
_VERSIONS = (*classic.VERSIONS, _ALPHA_3, *_BETAS, _V1)


@dataclass(frozen=True)
class Converted:
    """The result of converting one document."""

    original: Document
    documents: tuple[Document, ...]
    """These replace the original: none for parameters that went into their claims, several for a List."""
    faults: tuple[Problem, ...] = ()
    """These say why the original, or some of its items, stayed unchanged."""
    notes: tuple[Problem, ...] = ()

    @property
    def changed(self) -> bool:
        return len(self.documents) != 1 or self.documents[0] is not self.original


def convert(documents: Sequence[Document], keep_betas: bool = False) -> list[Converted]:
    """Return one result for each document. With `keep_betas`, the beta versions are not changed to v1."""
    groups = [list(_objects(document)) for document in documents]
    everything = [each for group in groups for each in group]
    parameters = classic.Parameters(everything)
    results = {}
    still_needed, inlined = set[int](), set[int]()
    for each in everything:
        results[id(each)], followed = _convert_object(each, parameters, keep_betas)
        # An object that could not be converted still needs its parameters objects.
        referenced = still_needed if results[id(each)].faults else inlined
        referenced.update(map(id, followed))
    for each in filter(classic.is_parameters, everything):
        if id(each) not in still_needed:
            results[id(each)] = Converted(each, ()) if id(each) in inlined else _unused(each)
    return [
        _joined(document, [results[id(each)] for each in group])
        for document, group in zip(documents, groups, strict=True)
    ]


def _objects(document: Document) -> Iterator[Document]:
    if dig(document.data, "kind") == "List" and isinstance(document.data.get("items"), list):
        for part in document.parts("items"):
            yield from _objects(part)
    else:
        yield document


def _convert_object(
    document: Document, parameters: classic.Parameters, keep_betas: bool
) -> tuple[Converted, list[Document]]:
    old = FieldCursor(document, document.data)
    new, found = _convert_data(old, parameters, keep_betas), old.findings
    if found.faults and keep_betas and old["apiVersion"].value in (*_BETAS, _V1):
        # It is wrong rather than old, and its next reader will report that.
        return Converted(document, (document,)), []
    if found.faults or new == document.data or _without_nulls(new) == _without_nulls(document.data):
        return _unchanged(document, found), found.followed
    return Converted(document, (replace(document, data=new),), (), tuple(found.notes)), found.followed


def _convert_data(old: FieldCursor, parameters: classic.Parameters, keep_betas: bool) -> Any:
    version = old["apiVersion"].value
    if version and old["kind"].value is None:
        old["kind"].refuse("is missing", "Add it, spelt in just that letter case")
        return old.value
    if version in _VERSIONS:
        return _convert_dra_object(old, parameters, keep_betas)
    group = str(version).partition("/")[0]
    if group.endswith(classic.NVIDIA_GROUP) and not classic.is_parameters(old.document):
        old["kind"].refuse(f"is {old['kind'].value}, which has no counterpart", "Remove it")
    return _convert_pods(old) if version else old.value


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nulls(item) for name, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _unused(document: Document) -> Converted:
    cursor = FieldCursor(document, document.data)
    kind = document.data["kind"]
    complaint = f"is {kind}, which is converted only as part of a claim or class, and none names it"
    cursor["kind"].refuse(complaint, "Convert it together with those that use it, or remove it")
    return _unchanged(document, cursor.findings)


def _unchanged(document: Document, found: ConversionFindings) -> Converted:
    return Converted(document, (document,), tuple(dict.fromkeys(found.faults)))


def _joined(original: Document, parts: Sequence[Converted]) -> Converted:
    changed = any(part.changed for part in parts)
    return Converted(
        original,
        tuple(document for part in parts for document in part.documents) if changed else (original,),
        tuple(fault for part in parts for fault in part.faults),
        tuple(note for part in parts for note in part.notes),
    )


def _convert_dra_object(old: FieldCursor, parameters: classic.Parameters, keep_betas: bool) -> Json:
    kind, version = old["kind"].value, old["apiVersion"].value
    target = version if keep_betas and version in _BETAS else _V1
    is_flat = version in _FLAT_REQUESTS and version != target
    if kind == CLAIM.name:
        new = _claim(old, version, is_flat, parameters)
    elif kind == CLAIM_TEMPLATE.name:
        new = _with(old, "spec", _claim(old["spec"], version, is_flat, parameters))
    elif version in classic.VERSIONS and kind == "ResourceClass":
        new = classic.device_class(old, parameters)
    elif version in classic.VERSIONS or kind not in (DEVICE_CLASS.name, SLICE.name):
        if _is_retired(str(kind), version):
            remedy = "Remove it, or write its meaning by hand"
            old["kind"].refuse(f"is {kind}, which has no counterpart", remedy)
        return old.fields()
    elif kind == DEVICE_CLASS.name:
        classic.refuse_suitable_nodes(old["spec"])
        new = _with(old, "spec", with_current_configs(old["spec"]))
    else:
        devices = [_device(device, version) for device in old["spec"]["devices"].items()] if is_flat else []
        new = _with(old, "spec", _with(old["spec"], "devices", devices))
    return (new if version in (*_BETAS, _V1) else _without_cluster_state(new, old)) | {"apiVersion": target}


def _is_retired(kind: str, version: str) -> bool:
    """Say whether a kind is retired. New ones, such as DeviceTaintRule, still use v1alpha3 and v1beta2."""
    if version in (_ALPHA_3, _BETAS[1]):
        return kind == "PodSchedulingContext" or kind.endswith("List")
    return version != _V1


def _claim(old: FieldCursor, version: str, is_flat: bool, parameters: classic.Parameters) -> Json:
    """Convert a claim or a template's spec, which have the same two fields: metadata and spec."""
    spec = old["spec"]
    if version in classic.VERSIONS:
        new = classic.claim_spec(spec, parameters)
    else:
        devices = with_current_configs(spec["devices"])
        if is_flat and "requests" in devices:
            devices["requests"] = [_request(request) for request in spec["devices"]["requests"].items()]
        new = _with(spec, "devices", devices)
        new.pop("allocationMode", None)
        if new.pop("controller", None):
            remedy = f"Remove it; to allocate before there is a pod, annotate {MODE_ANNOTATION}: Immediate"
            spec["controller"].refuse("has no counterpart, as drivers no longer allocate", remedy)
    return old.fields() | _metadata(old) | ({"spec": new} if spec.value else {})


def _metadata(old: FieldCursor) -> Json:
    """Return metadata whose annotation stands for `allocationMode: Immediate`, or nothing."""
    mode = old["spec"]["allocationMode"]
    if mode.value in (None, "", "WaitForFirstConsumer"):
        return {}
    if mode.value != "Immediate":
        mode.refuse("must be Immediate or WaitForFirstConsumer", "Correct it")
    elif old.path:
        remark = "is Immediate, but a template makes claims only for pods"
        mode.note(remark, "To reserve a GPU before there is a pod, write a ResourceClaim")
    else:
        mode.note(f"becomes the annotation {MODE_ANNOTATION}", "Run `gpudra controller`, which honours it")
    annotations = old["metadata"]["annotations"].fields() | {MODE_ANNOTATION: "Immediate"}
    return {"metadata": _with(old["metadata"], "annotations", annotations)}


def _request(request: FieldCursor) -> Json:
    fields = request.fields()
    outer: Json = {name: fields.pop(name) for name in ("name", "exactly", "firstAvailable") if name in fields}
    if not outer.get("exactly") and not outer.get("firstAvailable"):
        return outer | {"exactly": fields}
    # An API server writes an empty deviceClassName beside firstAvailable.
    for name in filter(fields.get, fields):
        request[name].refuse("does not go with exactly or firstAvailable", "Move it inside, or remove it")
    return outer


def _device(device: FieldCursor, version: str) -> Json:
    outer = {name: value for name, value in device.fields().items() if name != "basic"}
    new = outer | device["basic"].fields()
    if version == _ALPHA_3 and (capacity := device["basic"]["capacity"].fields()):
        new["capacity"] = {name: {"value": amount} for name, amount in capacity.items()}
    return new


def _without_cluster_state(new: Json, old: FieldCursor) -> Json:
    """Remove the status and the finalizer that an old cluster wrote into an object exported from it."""
    if new.pop("status", None):
        old["status"].note("is left out, as it describes the old cluster", "Expect a new allocation")
    finalizers = old["metadata"]["finalizers"]
    kept = [each.value for each in finalizers.items() if not str(each.value).endswith("/deletion-protection")]
    if finalizers.value and kept != finalizers.value:
        finalizers.note("loses the old driver's entry, which nothing would remove", "Check any others")
        new["metadata"] = new["metadata"] | {"finalizers": kept}
    return new


def _with(old: FieldCursor, name: str, value: object) -> Json:
    """Return the fields with one of them replaced, unless the new value is empty."""
    return old.fields() | ({name: value} if value else {})


def _convert_pods(cursor: FieldCursor) -> Any:
    """Move each pod's claim or template name out of `source`, where it was up to Kubernetes 1.30.

    Pod specs are recognized by their shape, so those inside custom workloads are found too.
    """
    # This check avoids a walk through the thousands of pods that a simulation may have.
    if "'source'" not in repr(cursor.value):
        return cursor.value
    if isinstance(cursor.value, list):
        return [_convert_pods(item) for item in cursor.items()]
    if not isinstance(cursor.value, dict):
        return cursor.value
    new = {name: _convert_pods(cursor[name]) for name in cursor.value}
    if isinstance(new.get("resourceClaims"), list):
        new["resourceClaims"] = [
            _convert_pod_claim(entry) if _has_old_source(entry, "containers" in new) else entry.value
            for entry in cursor["resourceClaims"].items()
        ]
    return new


def _has_old_source(entry: FieldCursor, in_pod: bool) -> bool:
    """Say whether an entry of `resourceClaims` has the old form.

    A patch of a workload may have no containers, and a custom kind may mean something else by `source`.
    """
    names = (entry["source"][name].value for name in ("resourceClaimName", "resourceClaimTemplateName"))
    return any(names) or (in_pod and isinstance(entry.value, dict) and "source" in entry.value)


def _convert_pod_claim(entry: FieldCursor) -> Json:
    fields = {name: value for name, value in entry.fields().items() if name != "source"}
    source = entry["source"].fields("resourceClaimName", "resourceClaimTemplateName")
    if any(fields.get(name, value) != value for name, value in source.items()):
        entry["source"].refuse("contradicts the field beside it", "Remove one of them")
    return fields | source
