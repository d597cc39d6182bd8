"""Encodes and decodes the devices of ResourceSlices, the pools that they form, and DeviceTaintRules.

The shapes list the fields that allocation takes into account. Any other field may change the outcome, so it
is reported by name as unsupported. That covers derivedAttributes, compatibilityGroups, skipNodeOperations
and nodeAllocatableResources.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any

from adapters.k8s.api import Json, dig, ref_of
from core.model.quantity import format_quantity, parse_quantity
from core.model.resource_slice import (
    Attribute,
    CounterId,
    Device,
    Pool,
    RequestPolicy,
    Scalar,
    Taint,
    TaintRule,
    Version,
)

Shape = Mapping[str, "Shape"] | tuple[str, ...] | None
"""A shape is an object's fields, a string's values, or None for anything. A list has its items' shape."""
_Fields = dict[str, Shape]

_ANY_KEY = "*"
_TYPE_NAMES = {bool: "bool", int: "int", str: "string", Version: "version"}


def _fields(*names: str) -> _Fields:
    """Return the shape of an object whose fields may hold anything."""
    return dict.fromkeys(names)


_SELECTOR: _Fields = {"cel": _fields("expression")}
_SUBREQUEST: _Fields = {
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
        "requests": {**_SUBREQUEST, "exactly": _SUBREQUEST, "firstAvailable": _SUBREQUEST},
        "constraints": _fields("requests", "matchAttribute", "distinctAttribute"),
    }
}
CLASS_SPEC: _Fields = {**_fields("config", "extendedResourceName"), "selectors": _SELECTOR}

_ATTRIBUTE = _fields("int", "bool", "string", "version", "ints", "bools", "strings", "versions")
_ATTRIBUTE_TYPES = frozenset(_ATTRIBUTE)
_REQUEST_POLICY: _Fields = {**_fields("default", "validValues"), "validRange": _fields("min", "max", "step")}
_COUNTER_SET: _Fields = {**_fields("name", "counterSet"), "counters": {_ANY_KEY: _fields("value")}}
# Only slices that name their node are read, so no other choice of nodes can apply.
_NODE_SELECTION = _fields("nodeName", "nodeSelector", "allNodes")
_DEVICE_FIELDS: _Fields = {
    **_NODE_SELECTION,
    **_fields(
        "name", "allowMultipleAllocations", "bindsToNode", "bindingConditions", "bindingFailureConditions"
    ),
    "attributes": {_ANY_KEY: _ATTRIBUTE},
    "capacity": {_ANY_KEY: {**_fields("value"), "requestPolicy": _REQUEST_POLICY}},
    "consumesCounters": _COUNTER_SET,
    "taints": _fields("key", "value", "effect", "timeAdded"),
}
_DEVICE: _Fields = {**_DEVICE_FIELDS, "basic": _DEVICE_FIELDS}
# A slice's devices and counter sets are checked one by one, against their own shapes.
_SLICE_SPEC: _Fields = {
    **_NODE_SELECTION,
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
            if inner is _ATTRIBUTE and isinstance(value, dict) and value.keys() <= _ATTRIBUTE_TYPES:
                continue  # Attributes are most of a fleet's slices, and this saves a call for each.
            if inner:
                yield from _unknown(value, inner, f"{path}{name}.")
            elif name not in shape and value not in (None, "", []):
                yield f"{path}{name}"


def encode_device(device: Device, api_version: str) -> Json:
    fields: Json = {
        "attributes": {name: _encode_attribute(value) for name, value in device.attributes.items()}
    }
    if device.capacity:
        fields["capacity"] = {
            name: _encode_capacity(value, device.policies.get(name))
            for name, value in device.capacity.items()
        }
    if device.shareable:
        fields["allowMultipleAllocations"] = True
    if device.taints:
        fields["taints"] = list(map(_encode_taint, device.taints))
    if device.counters:
        fields["consumesCounters"] = encode_counters(device.counters, "counterSet")
    if device.binding_conditions:
        fields["bindingConditions"] = list(device.binding_conditions)
        fields["bindingFailureConditions"] = list(device.binding_failure_conditions)
    return {"name": device.name, **({"basic": fields} if api_version.endswith("/v1beta1") else fields)}


class DecodedDevice(dict[str, Any]):
    """A slice's entry, which carries what it decodes to. Only an API server in memory can hold one."""

    __slots__ = ("device",)
    device: Device


def decode_device(entry: Json) -> Device:
    if isinstance(entry, DecodedDevice):
        return entry.device
    fields = entry.get("basic") or entry
    attributes = fields.get("attributes") or {}
    capacity = {name: it for name, it in (fields.get("capacity") or {}).items() if "value" in it}
    return Device(
        entry["name"],
        attributes={
            name: value for name, it in attributes.items() if (value := _decode_attribute(it)) is not None
        },
        capacity={name: parse_quantity(str(value["value"])) for name, value in capacity.items()},
        shareable=bool(fields.get("allowMultipleAllocations")),
        policies={
            name: _decode_policy(policy)
            for name, value in capacity.items()
            if (policy := value.get("requestPolicy"))
        },
        taints=tuple(map(decode_taint, fields.get("taints") or ())),
        counters=decode_counters(fields.get("consumesCounters") or (), "counterSet"),
        binding_conditions=tuple(fields.get("bindingConditions") or ()),
        binding_failure_conditions=tuple(fields.get("bindingFailureConditions") or ()),
        unsupported=unknown_fields(entry, _DEVICE),
    )


def decode_taint(taint: Json) -> Taint:
    return Taint(taint["key"], taint.get("value") or "", taint["effect"])


def encode_counters(counters: Mapping[CounterId, Fraction], name_field: str) -> list[Json]:
    """Encode counter sets. `name_field` is `name` in a slice, and `counterSet` in a device."""
    sets: dict[str, Json] = {}
    for (set_name, name), value in counters.items():
        sets.setdefault(set_name, {})[name] = {"value": format_quantity(value)}
    return [{name_field: set_name, "counters": values} for set_name, values in sets.items()]


def decode_counters(sets: Iterable[Json], name_field: str) -> dict[CounterId, Fraction]:
    return {
        (each[name_field], name): parse_quantity(str(counter.get("value", 0)))
        for each in sets
        for name, counter in (each.get("counters") or {}).items()
    }


def _encode_taint(taint: Taint) -> Json:
    return {"key": taint.key, "effect": taint.effect} | ({"value": taint.value} if taint.value else {})


def _encode_capacity(value: Fraction, policy: RequestPolicy | None) -> Json:
    if policy is None:
        return {"value": format_quantity(value)}
    valid_range = _quantities({"min": policy.minimum, "max": policy.maximum, "step": policy.step})
    encoded = _quantities({"default": policy.default}) | ({"validRange": valid_range} if valid_range else {})
    if policy.valid_values:
        encoded["validValues"] = list(map(format_quantity, policy.valid_values))
    return {"value": format_quantity(value), "requestPolicy": encoded}


def _quantities(values: dict[str, Fraction | None]) -> Json:
    return {name: format_quantity(value) for name, value in values.items() if value is not None}


def _decode_policy(policy: Json) -> RequestPolicy:
    amounts = (policy.get("default"), *(dig(policy, "validRange", name) for name in ("min", "max", "step")))
    default, minimum, maximum, step = (
        None if each is None else parse_quantity(str(each)) for each in amounts
    )
    listed = sorted(parse_quantity(str(each)) for each in policy.get("validValues") or ())
    return RequestPolicy(default, minimum, maximum, step, tuple(listed))


def _encode_attribute(value: Attribute) -> Json:
    if isinstance(value, tuple):
        return {f"{_TYPE_NAMES[type(value[0])]}s": list(map(_plain, value))}
    return {_TYPE_NAMES[type(value)]: _plain(value)}


def _plain(value: Scalar) -> bool | int | str:
    return value.text if isinstance(value, Version) else value


def _decode_attribute(entry: Json) -> Attribute | None:
    """Return None for a type that is not known."""
    for type_name, value in entry.items():
        if type_name in _ATTRIBUTE and value not in (None, []):
            if isinstance(value, list):
                return tuple(map(Version, value) if type_name == "versions" else value)
            attribute: Attribute = Version(value) if type_name == "version" else value
            return attribute
    return None


def pools_by_node(slices: Iterable[Json]) -> dict[str, list[Pool]]:
    """Return the newest generation of each pool, of any driver. Slices that name no node are skipped."""
    grouped: defaultdict[tuple[str, str, str], list[Json]] = defaultdict(list)
    for body in sorted(slices, key=lambda body: dig(body, "metadata", "name") or ""):
        spec = body["spec"]
        if node := spec.get("nodeName"):
            grouped[node, spec["driver"], spec["pool"]["name"]].append(spec)
    pools: dict[str, list[Pool]] = {}
    for (node, driver, name), specs in grouped.items():
        newest = max(map(_generation, specs))
        current = [spec for spec in specs if _generation(spec) == newest]
        pools.setdefault(node, []).append(_decode_pool(driver, name, current))
    return pools


def _generation(spec: Json) -> int:
    return int(spec["pool"].get("generation") or 0)


def _decode_pool(driver: str, name: str, specs: list[Json]) -> Pool:
    devices: list[Device] = []
    counters: dict[CounterId, Fraction] = {}
    unknown_by_set: defaultdict[str, tuple[str, ...]] = defaultdict(tuple)
    for number, spec in enumerate(specs):
        own = decode_counters(spec.get("sharedCounters") or (), "name")
        unknown_in_slice = unknown_fields(spec, _SLICE_SPEC)
        listed = [
            _with_unsupported(decode_device(entry), unknown_in_slice) for entry in spec.get("devices") or ()
        ]
        for set_name, fields in _unknown_by_counter_set(spec, unknown_in_slice):
            unknown_by_set[set_name] += fields
        # Up to 1.34 a counter set belongs to its slice, and another slice may use its name again.
        if listed and not counters.keys().isdisjoint(own):
            own = _scoped_to_slice(own, number)
            listed = [
                replace(device, counters=_scoped_to_slice(device.counters, number)) for device in listed
            ]
        devices += listed
        counters |= own
    for set_name, fields in unknown_by_set.items():
        devices = [_with_unsupported(each, fields) if _consumes(each, set_name) else each for each in devices]
    complete = len(specs) == (specs[0]["pool"].get("resourceSliceCount") or 1)
    return Pool(driver, name, tuple(devices), complete, counters)


def _unknown_by_counter_set(
    spec: Json, unknown_in_slice: tuple[str, ...]
) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yield the name of each counter set that has unknown fields, with those fields.

    What one device says of a counter set, as with compatibilityGroups, affects all that consume it.
    """
    for each in spec.get("sharedCounters") or ():
        if fields := (
            *unknown_in_slice,
            *(f"sharedCounters.{it}" for it in unknown_fields(each, _COUNTER_SET)),
        ):
            yield each["name"], fields
    for entry in spec.get("devices") or ():
        for each in (entry.get("basic") or entry).get("consumesCounters") or ():
            if fields := tuple(f"consumesCounters.{it}" for it in unknown_fields(each, _COUNTER_SET)):
                yield each["counterSet"], fields


def _consumes(device: Device, set_name: str) -> bool:
    return any(name.partition("#")[0] == set_name for name, _ in device.counters)


def _with_unsupported(device: Device, fields: tuple[str, ...]) -> Device:
    if not fields:
        return device
    return replace(device, unsupported=tuple(dict.fromkeys(device.unsupported + fields)))


def _scoped_to_slice(counters: Mapping[CounterId, Fraction], slice_number: int) -> dict[CounterId, Fraction]:
    return {(f"{set_name}#{slice_number}", name): value for (set_name, name), value in counters.items()}


def decode_taint_rules(bodies: Iterable[Json]) -> list[TaintRule]:
    """Decode the rules, except those without a selector, which match no device. An empty one matches all."""
    return [_decode_taint_rule(body) for body in bodies if dig(body, "spec", "deviceSelector") is not None]


def _decode_taint_rule(body: Json) -> TaintRule:
    taint, selector = body["spec"]["taint"], body["spec"]["deviceSelector"]
    return TaintRule(
        ref_of(body).name,
        decode_taint(taint),
        driver=selector.get("driver"),
        pool=selector.get("pool"),
        device=selector.get("device"),
        unsupported=unknown_fields(body["spec"], RULE_SPEC),
    )
