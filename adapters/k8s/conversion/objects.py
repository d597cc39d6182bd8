"""One object of resource.k8s.io, from any version to v1."""

from adapters.k8s.api import CLAIM, CLAIM_TEMPLATE, DEVICE_CLASS, DRA_GROUP, SLICE, Json
from adapters.k8s.conversion import classic
from adapters.k8s.conversion.configs import with_current_configs
from adapters.k8s.conversion.spot import Spot

CURRENT = f"{DRA_GROUP}/v1"
BETAS = (f"{DRA_GROUP}/v1beta1", f"{DRA_GROUP}/v1beta2")
_ALPHA_3 = f"{DRA_GROUP}/v1alpha3"
_FLAT_REQUESTS = (_ALPHA_3, BETAS[0])
VERSIONS = (*classic.VERSIONS, _ALPHA_3, *BETAS, CURRENT)

_MODE_ANNOTATION = "gpudra.dev/allocation-mode"


def current_object(old: Spot, parameters: classic.Parameters, keep_betas: bool) -> Json:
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


def _claim(old: Spot, version: str, flat: bool, parameters: classic.Parameters) -> Json:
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


def _metadata(old: Spot) -> Json:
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


def _request(request: Spot) -> Json:
    fields = request.fields()
    outer: Json = {name: fields.pop(name) for name in ("name", "exactly", "firstAvailable") if name in fields}
    if not outer.get("exactly") and not outer.get("firstAvailable"):
        return outer | {"exactly": fields}
    # An API server writes an empty deviceClassName beside firstAvailable.
    for name in filter(fields.get, fields):
        request[name].refuse("does not go with exactly or firstAvailable", "Move it inside, or remove it")
    return outer


def _device(device: Spot, version: str) -> Json:
    new = {name: value for name, value in device.fields().items() if name != "basic"} | device[
        "basic"
    ].fields()
    if version == _ALPHA_3 and (capacity := device["basic"]["capacity"].fields()):
        new["capacity"] = {name: {"value": amount} for name, amount in capacity.items()}
    return new


def _without_history(new: Json, old: Spot) -> Json:
    """What an old cluster wrote into an object that was exported from it."""
    if new.pop("status", None):
        old["status"].note("is left out, as it describes the old cluster", "Expect a new allocation")
    finalizers = old["metadata"]["finalizers"]
    kept = [each.value for each in finalizers.items() if not str(each.value).endswith("/deletion-protection")]
    if finalizers.value and kept != finalizers.value:
        finalizers.note("loses the old driver's entry, which nothing would remove", "Check any others")
        new["metadata"] = new["metadata"] | {"finalizers": kept}
    return new


def _with(old: Spot, name: str, value: object) -> Json:
    """An empty value changes nothing."""
    return old.fields() | ({name: value} if value else {})
