"""NVIDIA's sharing settings, from either of their older homes, as today's opaque parameters."""

from adapters.k8s.api import Json
from adapters.k8s.conversion.spot import Spot
from adapters.k8s.parameters import read_parameters
from core.documents import Fault

_OLD_VERSION = "gpu.nvidia.com/v1alpha1"
_VERSION = "resource.nvidia.com/v1beta1"
_KINDS = ("GpuConfig", "MigDeviceConfig")


def with_current_configs(holder: Spot) -> Json:
    """`holder` is whatever has a `config` list: a claim's devices, or a class's spec."""
    entries = [_entry(entry) for entry in holder["config"].items()]
    return holder.fields() | ({"config": entries} if entries else {})


def sharing_parameters(kind: str, holder: Spot) -> Json:
    """`holder` has the `sharing` of GpuClaimParameters or MigDeviceClaimParameters."""
    sharing = {"strategy": "TimeSlicing", **holder["sharing"].fields()}
    if slicing := holder["sharing"]["timeSlicingConfig"].fields("timeSlice"):
        sharing["timeSlicingConfig"] = {"interval": slicing.get("timeSlice")}
    return _checked({"apiVersion": _VERSION, "kind": kind, "sharing": sharing}, holder)


def _entry(entry: Spot) -> object:
    old = entry["opaque"]["parameters"]
    if old["apiVersion"].value != _OLD_VERSION:
        return entry.value
    if old["kind"].value not in _KINDS:
        old["kind"].refuse(f"has no counterpart: only {' and '.join(_KINDS)} do", "Remove this entry")
        return entry.value
    parameters = _checked(old.fields() | {"apiVersion": _VERSION}, old)
    return entry.fields() | {"opaque": entry["opaque"].fields() | {"parameters": parameters}}


def _checked(parameters: Json, source: Spot) -> Json:
    if isinstance(fault := read_parameters(parameters), Fault):
        source.report(fault)
    return parameters
