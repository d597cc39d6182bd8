"""Converts a set of manifests. An object is translated whole or left as it is, so nothing is lost."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from adapters.k8s.api import CLAIM, CLAIM_TEMPLATE, DEVICE_CLASS, DRA_GROUP, SLICE, Json, dig
from adapters.k8s.conversion import classic
from adapters.k8s.conversion.classic import with_current_configs
from adapters.k8s.conversion.cursor import ConversionFindings, FieldCursor
from core.errors import Problem
from core.model.document import Document

# MERGED: One object of resource.k8s.io, from any version to v1.


CURRENT = f"{DRA_GROUP}/v1"
BETAS = (f"{DRA_GROUP}/v1beta1", f"{DRA_GROUP}/v1beta2")
_ALPHA_3 = f"{DRA_GROUP}/v1alpha3"
_FLAT_REQUESTS = (_ALPHA_3, BETAS[0])
VERSIONS = (*classic.VERSIONS, _ALPHA_3, *BETAS, CURRENT)

_MODE_ANNOTATION = "gpudra.dev/allocation-mode"


def current_object(old: FieldCursor, parameters: classic.Parameters, keep_betas: bool) -> Json:
    kind, version = old["kind"].value, old["apiVersion"].value
    target = version if keep_betas and version in BETAS else CURRENT
    flat = version in _FLAT_REQUESTS and version != target
    if kind == CLAIM.name:
        new = _claim(old, version, flat, parameters)
    elif kind == CLAIM_TEMPLATE.name:
        new = _with(old, "spec", _claim(old["spec"], version, flat, parameters))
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
        devices = [_device(device, version) for device in old["spec"]["devices"].items()] if flat else []
        new = _with(old, "spec", _with(old["spec"], "devices", devices))
    return (new if version in (*BETAS, CURRENT) else _without_history(new, old)) | {"apiVersion": target}


def _is_retired(kind: str, version: str) -> bool:
    """New kinds, such as DeviceTaintRule, still start out in v1alpha3 and v1beta2."""
    if version in (_ALPHA_3, BETAS[1]):
        return kind == "PodSchedulingContext" or kind.endswith("List")
    return version != CURRENT


def _claim(old: FieldCursor, version: str, flat: bool, parameters: classic.Parameters) -> Json:
    """A template holds the same two fields as a claim: metadata and spec."""
    spec = old["spec"]
    if version in classic.VERSIONS:
        new = classic.claim_spec(spec, parameters)
    else:
        devices = with_current_configs(spec["devices"])
        if flat and "requests" in devices:
            devices["requests"] = [_request(request) for request in spec["devices"]["requests"].items()]
        new = _with(spec, "devices", devices)
        new.pop("allocationMode", None)
        if new.pop("controller", None):
            remedy = f"Remove it; to allocate before there is a pod, annotate {_MODE_ANNOTATION}: Immediate"
            spec["controller"].refuse("has no counterpart, as drivers no longer allocate", remedy)
    return old.fields() | _metadata(old) | ({"spec": new} if spec.value else {})


def _metadata(old: FieldCursor) -> Json:
    mode = old["spec"]["allocationMode"]
    if mode.value in (None, "", "WaitForFirstConsumer"):
        return {}
    if mode.value != "Immediate":
        mode.refuse("must be Immediate or WaitForFirstConsumer", "Correct it")
    elif old.path:
        remark = "is Immediate, but a template makes claims only for pods"
        mode.note(remark, "To reserve a GPU before there is a pod, write a ResourceClaim")
    else:
        mode.note(f"becomes the annotation {_MODE_ANNOTATION}", "Run `gpudra controller`, which honours it")
    annotations = old["metadata"]["annotations"].fields() | {_MODE_ANNOTATION: "Immediate"}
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
    new = {name: value for name, value in device.fields().items() if name != "basic"} | device[
        "basic"
    ].fields()
    if version == _ALPHA_3 and (capacity := device["basic"]["capacity"].fields()):
        new["capacity"] = {name: {"value": amount} for name, amount in capacity.items()}
    return new


def _without_history(new: Json, old: FieldCursor) -> Json:
    """What an old cluster wrote into an object that was exported from it."""
    if new.pop("status", None):
        old["status"].note("is left out, as it describes the old cluster", "Expect a new allocation")
    finalizers = old["metadata"]["finalizers"]
    kept = [each.value for each in finalizers.items() if not str(each.value).endswith("/deletion-protection")]
    if finalizers.value and kept != finalizers.value:
        finalizers.note("loses the old driver's entry, which nothing would remove", "Check any others")
        new["metadata"] = new["metadata"] | {"finalizers": kept}
    return new


def _with(old: FieldCursor, name: str, value: object) -> Json:
    """An empty value changes nothing."""
    return old.fields() | ({name: value} if value else {})


# MERGED: Up to Kubernetes 1.30, a pod named its claim or template one level down, under `source`.


def with_current_pods(cursor: FieldCursor) -> Any:
    """Pod specs are known by their shape, so those inside custom workloads are found too."""
    # A quick look spares the walk through the thousands of pods that a simulation may have.
    if "'source'" not in repr(cursor.value):
        return cursor.value
    if isinstance(cursor.value, list):
        return [with_current_pods(item) for item in cursor.items()]
    if not isinstance(cursor.value, dict):
        return cursor.value
    new = {name: with_current_pods(cursor[name]) for name in cursor.value}
    if isinstance(new.get("resourceClaims"), list):
        new["resourceClaims"] = [
            _entry(entry) if _is_old(entry, "containers" in new) else entry.value
            for entry in cursor["resourceClaims"].items()
        ]
    return new


def _is_old(entry: FieldCursor, in_pod: bool) -> bool:
    """A patch of a workload may have no containers, and a custom kind may mean something else by `source`."""
    names = (entry["source"][name].value for name in ("resourceClaimName", "resourceClaimTemplateName"))
    return any(names) or (in_pod and isinstance(entry.value, dict) and "source" in entry.value)


def _entry(entry: FieldCursor) -> Json:
    fields = {name: value for name, value in entry.fields().items() if name != "source"}
    source = entry["source"].fields("resourceClaimName", "resourceClaimTemplateName")
    if any(fields.get(name, value) != value for name, value in source.items()):
        entry["source"].refuse("contradicts the field beside it", "Remove one of them")
    return fields | source


# MERGED: Converts a set of manifests. An object is translated whole or left as it is, so nothing is lost.


@dataclass(frozen=True)
class Converted:
    original: Document
    documents: tuple[Document, ...]
    """What takes its place: nothing for parameters that went into their claims, several for a List."""
    faults: tuple[Problem, ...] = ()
    """Why it, or some of its items, stayed as they were."""
    notes: tuple[Problem, ...] = ()

    @property
    def changed(self) -> bool:
        return len(self.documents) != 1 or self.documents[0] is not self.original


def convert(documents: Sequence[Document], keep_betas: bool = False) -> list[Converted]:
    """One result for each document. With `keep_betas`, only what no current cluster serves is rewritten."""
    groups = [list(_objects(document)) for document in documents]
    everything = [each for group in groups for each in group]
    parameters = classic.Parameters(everything)
    results = {}
    needed, folded = set[int](), set[int]()
    for each in everything:
        results[id(each)], followed = _translate(each, parameters, keep_betas)
        (needed if results[id(each)].faults else folded).update(map(id, followed))
    for each in filter(classic.is_parameters, everything):
        if id(each) not in needed:
            results[id(each)] = Converted(each, ()) if id(each) in folded else _unused(each)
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


def _translate(
    document: Document, parameters: classic.Parameters, keep_betas: bool
) -> tuple[Converted, list[Document]]:
    old = FieldCursor(document, document.data)
    new, found = _current(old, parameters, keep_betas), old.findings
    if found.faults and keep_betas and old["apiVersion"].value in (*BETAS, CURRENT):
        # It is wrong rather than old, and whatever reads it next will say so.
        return Converted(document, (document,)), []
    if found.faults or new == document.data or _without_nulls(new) == _without_nulls(document.data):
        return _unchanged(document, found), found.followed
    return Converted(document, (replace(document, data=new),), (), tuple(found.notes)), found.followed


def _current(old: FieldCursor, parameters: classic.Parameters, keep_betas: bool) -> Any:
    version = old["apiVersion"].value
    if version and old["kind"].value is None:
        old["kind"].refuse("is missing", "Add it, spelt in just that letter case")
        return old.value
    if version in VERSIONS:
        return current_object(old, parameters, keep_betas)
    if str(version).partition("/")[0].endswith(classic.NVIDIA_GROUP) and not classic.is_parameters(
        old.document
    ):
        old["kind"].refuse(f"is {old['kind'].value}, which has no counterpart", "Remove it")
    return with_current_pods(old) if version else old.value


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nulls(item) for name, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _unused(document: Document) -> Converted:
    cursor = FieldCursor(document, document.data)
    complaint = f"is {document.data['kind']}, which lives on only inside a claim or class, and none names it"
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
