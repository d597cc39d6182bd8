"""Devices to and from the entries of a ResourceSlice."""

from collections.abc import Iterable, Mapping
from fractions import Fraction

from adapters.k8s.api import Json, dig
from adapters.k8s.known_fields import ATTRIBUTE, DEVICE, unknown_fields
from core.devices import Attribute, CounterId, Device, RequestPolicy, Scalar, Taint, Toleration, Version
from core.quantity import format_quantity, parse_quantity

_TYPE_NAMES = {bool: "bool", int: "int", str: "string", Version: "version"}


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


def decode_device(entry: Json) -> Device:
    fields = entry.get("basic") or entry
    attributes = fields.get("attributes") or {}
    capacity = {name: it for name, it in (fields.get("capacity") or {}).items() if "value" in it}
    return Device(
        entry["name"],
        {name: value for name, it in attributes.items() if (value := _decode_attribute(it)) is not None},
        {name: parse_quantity(str(value["value"])) for name, value in capacity.items()},
        bool(fields.get("allowMultipleAllocations")),
        {
            name: _decode_policy(policy)
            for name, value in capacity.items()
            if (policy := value.get("requestPolicy"))
        },
        tuple(Taint(t["key"], t.get("value") or "", t["effect"]) for t in fields.get("taints") or ()),
        decode_counters(fields.get("consumesCounters") or (), "counterSet"),
        tuple(fields.get("bindingConditions") or ()),
        tuple(fields.get("bindingFailureConditions") or ()),
        unknown_fields(entry, DEVICE),
    )


def encode_counters(counters: Mapping[CounterId, Fraction], name_field: str) -> list[Json]:
    """A slice calls a set's name `name`, and a device calls it `counterSet`."""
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


def decode_amounts(amounts: Json | None) -> tuple[tuple[str, Fraction], ...]:
    return tuple(sorted((name, parse_quantity(str(amount))) for name, amount in (amounts or {}).items()))


def decode_tolerations(owner: Json) -> tuple[Toleration, ...]:
    return tuple(
        Toleration(
            each.get("key") or None,
            None if each.get("operator") == "Exists" else each.get("value") or "",
            each.get("effect") or None,
        )
        for each in owner.get("tolerations") or ()
    )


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
    default, least, most, step = (None if each is None else parse_quantity(str(each)) for each in amounts)
    listed = sorted(parse_quantity(str(each)) for each in policy.get("validValues") or ())
    return RequestPolicy(default, least, most, step, tuple(listed))


def _encode_attribute(value: Attribute) -> Json:
    if isinstance(value, tuple):
        return {f"{_TYPE_NAMES[type(value[0])]}s": list(map(_plain, value))}
    return {_TYPE_NAMES[type(value)]: _plain(value)}


def _plain(value: Scalar) -> bool | int | str:
    return value.text if isinstance(value, Version) else value


def _decode_attribute(entry: Json) -> Attribute | None:
    """Return None for a type that is not known."""
    for type_name, value in entry.items():
        if type_name in ATTRIBUTE and value not in (None, []):
            if isinstance(value, list):
                return tuple(map(Version, value) if type_name == "versions" else value)
            attribute: Attribute = Version(value) if type_name == "version" else value
            return attribute
    return None
