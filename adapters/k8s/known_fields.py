"""The fields that allocation takes into account. Any other may change its outcome, so it is refused by name.

That is how derivedAttributes, compatibilityGroups, skipNodeOperations and nodeAllocatableResources are met.
"""

from collections.abc import Iterator, Mapping
from typing import Any

Shape = Mapping[str, "Shape"] | tuple[str, ...] | None
"""An object's fields, a string's values, or None for anything. A list has the shape of its items."""
_Fields = dict[str, Shape]

_ANY_KEY = "*"


def _fields(*names: str) -> _Fields:
    """Return the shape of an object whose fields may hold anything."""
    return dict.fromkeys(names)


_SELECTOR: _Fields = {"cel": _fields("expression")}
_ASK: _Fields = {
    **_fields("name", "deviceClassName", "count", "adminAccess"),
    "allocationMode": ("ExactCount", "All"),
    "selectors": _SELECTOR,
    "tolerations": {
        **_fields("key", "value", "effect", "tolerationSeconds"),
        "operator": ("Equal", "Exists"),
    },
    "capacity": _fields("requests"),
}
# Configs are copied into the allocation as they are.
CLAIM_SPEC: _Fields = {
    "devices": {
        **_fields("config"),
        "requests": {**_ASK, "exactly": _ASK, "firstAvailable": _ASK},
        "constraints": _fields("requests", "matchAttribute", "distinctAttribute"),
    }
}
CLASS_SPEC: _Fields = {**_fields("config", "extendedResourceName"), "selectors": _SELECTOR}

ATTRIBUTE = _fields("int", "bool", "string", "version", "ints", "bools", "strings", "versions")
_ATTRIBUTE_TYPES = frozenset(ATTRIBUTE)
_POLICY: _Fields = {**_fields("default", "validValues"), "validRange": _fields("min", "max", "step")}
COUNTER_SET: _Fields = {**_fields("name", "counterSet"), "counters": {_ANY_KEY: _fields("value")}}
# Only slices that name their node are read, so no other choice of nodes can apply.
_PLACE = _fields("nodeName", "nodeSelector", "allNodes")
_DEVICE: _Fields = {
    **_PLACE,
    **_fields(
        "name", "allowMultipleAllocations", "bindsToNode", "bindingConditions", "bindingFailureConditions"
    ),
    "attributes": {_ANY_KEY: ATTRIBUTE},
    "capacity": {_ANY_KEY: {**_fields("value"), "requestPolicy": _POLICY}},
    "consumesCounters": COUNTER_SET,
    "taints": _fields("key", "value", "effect", "timeAdded"),
}
DEVICE: _Fields = {**_DEVICE, "basic": _DEVICE}
# Its devices and counter sets are looked at one by one.
SLICE_SPEC: _Fields = {
    **_PLACE,
    **_fields("driver", "devices", "sharedCounters", "perDeviceNodeSelection", "partitionTypeAttribute"),
    "pool": _fields("name", "generation", "resourceSliceCount"),
}
RULE_SPEC: _Fields = {
    "deviceSelector": _fields("driver", "pool", "device"),
    "taint": _fields("key", "value", "effect", "timeAdded"),
}


def unknown_fields(body: Any, shape: Shape) -> tuple[str, ...]:
    """Return the path of each field or value that the shape lacks. An empty field asks for nothing."""
    return tuple(dict.fromkeys(_unknown(body, shape, "")))


def _unknown(body: Any, shape: Shape, path: str) -> Iterator[str]:
    if isinstance(body, list):
        for item in body:
            yield from _unknown(item, shape, path)
    elif isinstance(shape, tuple):
        if body and body not in shape:
            yield f"{path.removesuffix('.')}: {body}"
    elif shape and isinstance(body, dict):
        for name, value in body.items():
            inner = shape.get(name) or shape.get(_ANY_KEY)
            if inner is ATTRIBUTE and isinstance(value, dict) and value.keys() <= _ATTRIBUTE_TYPES:
                continue  # Attributes are most of a fleet's slices, and this saves a call for each.
            if inner:
                yield from _unknown(value, inner, f"{path}{name}.")
            elif name not in shape and value not in (None, "", []):
                yield f"{path}{name}"
