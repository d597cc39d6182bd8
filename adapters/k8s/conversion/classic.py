"""Converts classic DRA, up to Kubernetes 1.30, where a claim named a class and a parameters object.

The selectors in NVIDIA's parameters become CEL over the attributes that gpudra publishes, and their sharing
settings become opaque parameters.
"""

import json
import re
from collections.abc import Callable, Iterable

from adapters.k8s.api import DEVICE_CLASS, DRA_GROUP, Json, dig
from adapters.k8s.codecs.claim_specs import MIG_CLASS, built_in_classes
from adapters.k8s.codecs.parameters import read_parameters
from adapters.k8s.conversion.cursor import FieldCursor
from core.model.document import Document, FieldError
from core.model.quantity import parse_quantity
from core.model.resource_slice import DRIVER_NAME

VERSIONS = (f"{DRA_GROUP}/v1alpha1", f"{DRA_GROUP}/v1alpha2")
NVIDIA_GROUP = "gpu.resource.nvidia.com"
"""This was also the name of NVIDIA's classic driver."""


_CLASS_KIND = "DeviceClassParameters"
_OLD_CONFIG_VERSION = "gpu.nvidia.com/v1alpha1"
_CONFIG_VERSION = "resource.nvidia.com/v1beta1"
_CONFIG_KINDS = ("GpuConfig", "MigDeviceConfig")

_ATTRIBUTES = f'device.attributes["{DRIVER_NAME}"]'
_CAPACITY = f'device.capacity["{DRIVER_NAME}"]'
_OPERATORS = {
    "Equals": "==",
    "LessThan": "<",
    "LessThanOrEqualTo": "<=",
    "GreaterThan": ">",
    "GreaterThanOrEqualTo": ">=",
}


class Parameters:
    """Finds NVIDIA's parameters objects, in all the files, by reference."""

    def __init__(self, documents: Iterable[Document]) -> None:
        self._by_key = {
            _key(each.data["kind"], dig(each.data, "metadata", "name"), each.data): each
            for each in documents
            if is_parameters(each)
        }

    def spec_for(self, ref: FieldCursor, *kinds: str) -> FieldCursor | None:
        """Return the spec of the object that `ref` names, or report why there is none of these kinds."""
        fields = ref.fields("apiGroup", "kind", "name", "namespace")
        kind, name = fields.get("kind"), ref["name"].read(str)
        if fields.get("apiGroup") != NVIDIA_GROUP or kind not in kinds:
            group, remedy = fields.get("apiGroup") or "the core group", "Write it as selectors and config"
            ref.refuse(f"names a {kind} of {group}, whose meaning is unknown", remedy)
        elif found := self._by_key.get(_key(kind, name, ref.document.data)):
            return ref.follow(found)["spec"]
        else:
            remedy = "Give its file too, and check that the two have the same namespace"
            ref.refuse(f"names the {kind} {name}, which is in none of the files", remedy)
        return None


def is_parameters(document: Document) -> bool:
    ours = str(dig(document.data, "apiVersion")).startswith(f"{NVIDIA_GROUP}/")
    return ours and document.data.get("kind") in (*_CLAIM_CONVERTERS, _CLASS_KIND)


def claim_spec(spec: FieldCursor, parameters: Parameters) -> Json:
    spec.fields("resourceClassName", "parametersRef", "allocationMode")
    class_name, ref = spec["resourceClassName"].read(str), spec["parametersRef"]
    if ref.value is not None and (found := parameters.spec_for(ref, *_CLAIM_CONVERTERS)):
        return {"devices": _CLAIM_CONVERTERS[ref["kind"].value](found, class_name)}
    return {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": class_name}}]}}


def device_class(old: FieldCursor, parameters: Parameters) -> Json:
    header = ("apiVersion", "kind", "metadata")
    fields = old.fields(*header, "driverName", "parametersRef", "suitableNodes", "structuredParameters")
    refuse_suitable_nodes(old)
    if "parametersRef" in fields and (spec := parameters.spec_for(old["parametersRef"], _CLASS_KIND)):
        _check_class_parameters(spec)
    if (driver := old["driverName"].read(str)) in (NVIDIA_GROUP, DRIVER_NAME):
        # The extendedResourceName is left out, since the newer of two classes would take it over.
        ours = next(each["spec"] for each in built_in_classes() if each["metadata"]["name"] == DRIVER_NAME)
        new = {"selectors": ours["selectors"]}
    else:
        old["driverName"].note("is another vendor's", "Check that its driver still goes by this name")
        new = {"selectors": _selectors(f"device.driver == {_cel_string(driver)}")}
    kept = {name: fields[name] for name in header if name in fields}
    return kept | {"kind": DEVICE_CLASS.name, "spec": new}


def refuse_suitable_nodes(parent: FieldCursor) -> None:
    if parent["suitableNodes"].value:
        remedy = "Remove it, and give the pods that node affinity"
        parent["suitableNodes"].refuse("has no counterpart, as a class now selects only devices", remedy)


def _check_class_parameters(spec: FieldCursor) -> None:
    # NVIDIA spells the field this way.
    if "sharable" in spec.fields("sharable") and not spec["sharable"].read(bool):
        remedy = "Remove it, and give each pod its own claim from a template"
        spec["sharable"].refuse("has no counterpart, as any claim may now serve several pods", remedy)


def _gpu_devices(spec: FieldCursor, class_name: str) -> Json:
    fields = spec.fields("count", "selector", "sharing")
    request: Json = {"deviceClassName": class_name}
    if "count" in fields:
        request["count"] = spec["count"].read(int)
        if request["count"] < 1:
            spec["count"].refuse("must be 1 or more", "Correct it")
    if "selector" in fields:
        request["selectors"] = _selectors(_selector_cel(spec["selector"]))
    return {"requests": [{"name": "gpu", "exactly": request}], **_config("GpuConfig", spec)}


def _mig_devices(spec: FieldCursor, class_name: str) -> Json:
    if spec.fields("profile", "sharing", "gpuClaimName").get("gpuClaimName"):
        remedy = f"Remove it, then put the requests in one claim with matchAttribute {DRIVER_NAME}/parentUUID"
        spec["gpuClaimName"].refuse("has no counterpart, as one claim cannot depend on another", remedy)
    if class_name != MIG_CLASS:
        spec["profile"].note(f"is now claimed from {MIG_CLASS}, not {class_name}", "Move any quota with it")
    selectors = _selectors(f"{_ATTRIBUTES}.profile == {_cel_string(spec['profile'].read(str))}")
    request = {"name": "mig", "exactly": {"deviceClassName": MIG_CLASS, "selectors": selectors}}
    return {"requests": [request], **_config("MigDeviceConfig", spec)}


def _config(kind: str, spec: FieldCursor) -> Json:
    if spec["sharing"].value is None:
        return {}
    return {"config": [{"opaque": {"driver": DRIVER_NAME, "parameters": _sharing_parameters(kind, spec)}}]}


def _selectors(expression: str) -> list[Json]:
    return [{"cel": {"expression": expression}}]


def _key(kind: object, name: object, parent: Json) -> tuple[str, ...]:
    namespace = "" if kind == _CLASS_KIND else dig(parent, "metadata", "namespace") or "default"
    return str(kind), str(namespace), str(name)


_CLAIM_CONVERTERS: dict[str, Callable[[FieldCursor, str], Json]] = {
    "GpuClaimParameters": _gpu_devices,
    "MigDeviceClaimParameters": _mig_devices,
}


def with_current_configs(parent: FieldCursor) -> Json:
    """Return the fields of a claim's devices, or of a class's spec, with its `config` list converted."""
    entries = [_current_config(entry) for entry in parent["config"].items()]
    return parent.fields() | ({"config": entries} if entries else {})


def _sharing_parameters(kind: str, parent: FieldCursor) -> Json:
    """Return the `sharing` of GpuClaimParameters or MigDeviceClaimParameters as opaque parameters."""
    sharing = {"strategy": "TimeSlicing", **parent["sharing"].fields()}
    if slicing := parent["sharing"]["timeSlicingConfig"].fields("timeSlice"):
        sharing["timeSlicingConfig"] = {"interval": slicing.get("timeSlice")}
    return _checked({"apiVersion": _CONFIG_VERSION, "kind": kind, "sharing": sharing}, parent)


def _current_config(entry: FieldCursor) -> object:
    old = entry["opaque"]["parameters"]
    if old["apiVersion"].value != _OLD_CONFIG_VERSION:
        return entry.value
    if old["kind"].value not in _CONFIG_KINDS:
        old["kind"].refuse(f"has no counterpart: only {' and '.join(_CONFIG_KINDS)} do", "Remove this entry")
        return entry.value
    parameters = _checked(old.fields() | {"apiVersion": _CONFIG_VERSION}, old)
    return entry.fields() | {"opaque": entry["opaque"].fields() | {"parameters": parameters}}


def _checked(parameters: Json, source: FieldCursor) -> Json:
    if isinstance(fault := read_parameters(parameters), FieldError):
        source.report(fault)
    return parameters


def _selector_cel(selector: FieldCursor, nested: bool = False) -> str:
    names = list(selector.fields(*_SELECTOR_CONVERTERS))
    if len(names) != 1:
        selector.refuse("must hold exactly one condition", "Join several with andExpression or orExpression")
    cel = "".join(
        _SELECTOR_CONVERTERS[name](selector[name]) for name in names if name in _SELECTOR_CONVERTERS
    )
    return f"({cel})" if nested and names in (["andExpression"], ["orExpression"]) else cel


def _cel_string(text: str) -> str:
    """Return a CEL string literal. Every escape of JSON is valid in CEL."""
    return json.dumps(text, ensure_ascii=False)


def _joined(operator: str, operands: FieldCursor) -> str:
    if operands.value == []:
        operands.refuse("is empty", "Remove it")
    return f" {operator} ".join(_selector_cel(operand, nested=True) for operand in operands.items())


def _glob(pattern: FieldCursor) -> str:
    """Convert a glob to CEL. NVIDIA's patterns ignored case, and matched anywhere in the value."""
    parts = (re.sub(r"[\\.+?()|\[\]{}^$]", r"\\\g<0>", part) for part in pattern.read(str).split("*"))
    regex = "(?i)" + ".*".join(filter(None, parts))
    return f"{_ATTRIBUTES}.{pattern.path[-1]}.matches({_cel_string(regex)})"


def _memory(comparison: FieldCursor) -> str:
    amount = str(comparison["value"].value)
    try:
        parse_quantity(amount)
    except ValueError:
        comparison["value"].refuse("must be a quantity, such as 16Gi", "Correct it")
    # A GPU with unified memory publishes none, and a selector that fails makes its pod unschedulable.
    test = _compared(f"{_CAPACITY}.memory", f"quantity({_cel_string(amount)})", comparison)
    return f'"memory" in {_CAPACITY} && {test}'


def _version(comparison: FieldCursor) -> str:
    text = comparison["value"].read(str)
    if text and not re.fullmatch(r"v?[0-9]{1,9}(\.[0-9]{1,9}){0,2}", text):
        comparison["value"].refuse("must be a version, such as 8.0", "Correct it")
    numbers = [part.lstrip("0") or "0" for part in text.lstrip("v").split(".")]
    version = ".".join([*numbers, "0", "0"][:3])
    return _compared(f"{_ATTRIBUTES}.{comparison.path[-1]}", f"semver({_cel_string(version)})", comparison)


def _compared(left: str, right: str, comparison: FieldCursor) -> str:
    operator = _OPERATORS.get(str(comparison.fields("value", "operator").get("operator")))
    if operator is None:
        comparison["operator"].refuse(f"must be one of {', '.join(_OPERATORS)}", "Correct it")
    return f"{left}.compareTo({right}) {operator} 0"


def _mig_enabled(wanted: FieldCursor) -> str:
    if wanted.read(bool):
        remedy = "Claim its partitions from the class mig.nvidia.com"
        wanted.refuse("asks for a whole GPU in MIG mode, which is no longer a device", remedy)
    return f'{_ATTRIBUTES}.type == "gpu"'


_SELECTOR_CONVERTERS: dict[str, Callable[[FieldCursor], str]] = {
    "andExpression": lambda operands: _joined("&&", operands),
    "orExpression": lambda operands: _joined("||", operands),
    "index": lambda index: f"{_ATTRIBUTES}.index == {index.read(int)}",
    "uuid": lambda uuid: f"{_ATTRIBUTES}.uuid == {_cel_string(uuid.read(str))}",
    "migEnabled": _mig_enabled,
    "memory": _memory,
    **dict.fromkeys(("productName", "brand", "architecture"), _glob),
    **dict.fromkeys(("cudaComputeCapability", "driverVersion", "cudaDriverVersion"), _version),
}
