"""DRA up to Kubernetes 1.30, where a claim named a class and the vendor's own object of parameters."""

from collections.abc import Callable, Iterable

from adapters.k8s.api import DEVICE_CLASS, DRA_GROUP, Json, dig
from adapters.k8s.classes import built_in_classes
from adapters.k8s.conversion.configs import sharing_parameters
from adapters.k8s.conversion.selectors import ATTRIBUTES, literal, selector_cel
from adapters.k8s.conversion.spot import Spot
from core.devices import DRIVER_NAME
from core.documents import Document

VERSIONS = (f"{DRA_GROUP}/v1alpha1", f"{DRA_GROUP}/v1alpha2")
NVIDIA_GROUP = "gpu.resource.nvidia.com"
"""Also the name that the driver had then."""


_MIG_CLASS = "mig.nvidia.com"
_CLASS_KIND = "DeviceClassParameters"


class Parameters:
    """NVIDIA's objects of parameters, from all the files."""

    def __init__(self, documents: Iterable[Document]) -> None:
        self._by_key = {
            _key(each.data["kind"], dig(each.data, "metadata", "name"), each.data): each
            for each in documents
            if is_parameters(each)
        }

    def spec_for(self, ref: Spot, *kinds: str) -> Spot | None:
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
    return ours and document.data.get("kind") in (*_CLAIMS, _CLASS_KIND)


def claim_spec(spec: Spot, parameters: Parameters) -> Json:
    spec.fields("resourceClassName", "parametersRef", "allocationMode")
    class_name, ref = spec["resourceClassName"].read(str), spec["parametersRef"]
    if ref.value is not None and (found := parameters.spec_for(ref, *_CLAIMS)):
        return {"devices": _CLAIMS[ref["kind"].value](found, class_name)}
    return {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": class_name}}]}}


def device_class(old: Spot, parameters: Parameters) -> Json:
    header = ("apiVersion", "kind", "metadata")
    fields = old.fields(*header, "driverName", "parametersRef", "suitableNodes", "structuredParameters")
    refuse_suitable_nodes(old)
    if "parametersRef" in fields and (spec := parameters.spec_for(old["parametersRef"], _CLASS_KIND)):
        _check_class_parameters(spec)
    if (driver := old["driverName"].read(str)) in (NVIDIA_GROUP, DRIVER_NAME):
        # Not its extendedResourceName, which the newer of two classes takes over.
        ours = next(each["spec"] for each in built_in_classes() if each["metadata"]["name"] == DRIVER_NAME)
        new = {"selectors": ours["selectors"]}
    else:
        old["driverName"].note("is another vendor's", "Check that its driver still goes by this name")
        new = {"selectors": _selectors(f"device.driver == {literal(driver)}")}
    return {name: fields[name] for name in header if name in fields} | {
        "kind": DEVICE_CLASS.name,
        "spec": new,
    }


def refuse_suitable_nodes(holder: Spot) -> None:
    if holder["suitableNodes"].value:
        remedy = "Remove it, and give the pods that node affinity"
        holder["suitableNodes"].refuse("has no counterpart, as a class now selects only devices", remedy)


def _check_class_parameters(spec: Spot) -> None:
    # NVIDIA's spelling.
    if "sharable" in spec.fields("sharable") and not spec["sharable"].read(bool):
        remedy = "Remove it, and give each pod its own claim from a template"
        spec["sharable"].refuse("has no counterpart, as any claim may now serve several pods", remedy)


def _gpu_devices(spec: Spot, class_name: str) -> Json:
    fields = spec.fields("count", "selector", "sharing")
    ask: Json = {"deviceClassName": class_name}
    if "count" in fields:
        ask["count"] = spec["count"].read(int)
        if ask["count"] < 1:
            spec["count"].refuse("must be 1 or more", "Correct it")
    if "selector" in fields:
        ask["selectors"] = _selectors(selector_cel(spec["selector"]))
    return {"requests": [{"name": "gpu", "exactly": ask}], **_config("GpuConfig", spec)}


def _mig_devices(spec: Spot, class_name: str) -> Json:
    if spec.fields("profile", "sharing", "gpuClaimName").get("gpuClaimName"):
        remedy = f"Remove it, then put the requests in one claim with matchAttribute {DRIVER_NAME}/parentUUID"
        spec["gpuClaimName"].refuse("has no counterpart, as one claim cannot depend on another", remedy)
    if class_name != _MIG_CLASS:
        spec["profile"].note(f"is now claimed from {_MIG_CLASS}, not {class_name}", "Move any quota with it")
    selectors = _selectors(f"{ATTRIBUTES}.profile == {literal(spec['profile'].read(str))}")
    request = {"name": "mig", "exactly": {"deviceClassName": _MIG_CLASS, "selectors": selectors}}
    return {"requests": [request], **_config("MigDeviceConfig", spec)}


def _config(kind: str, spec: Spot) -> Json:
    if spec["sharing"].value is None:
        return {}
    return {"config": [{"opaque": {"driver": DRIVER_NAME, "parameters": sharing_parameters(kind, spec)}}]}


def _selectors(expression: str) -> list[Json]:
    return [{"cel": {"expression": expression}}]


def _key(kind: object, name: object, holder: Json) -> tuple[str, ...]:
    namespace = "" if kind == _CLASS_KIND else dig(holder, "metadata", "namespace") or "default"
    return str(kind), str(namespace), str(name)


_CLAIMS: dict[str, Callable[[Spot, str], Json]] = {
    "GpuClaimParameters": _gpu_devices,
    "MigDeviceClaimParameters": _mig_devices,
}
