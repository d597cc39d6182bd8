"""Devices to and from the entries of a ResourceSlice."""

from fractions import Fraction

from adapters.k8s.api import Json, dig
from core.devices import Attribute, Device, RequestPolicy, Version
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
    return {"name": device.name, **({"basic": fields} if api_version.endswith("/v1beta1") else fields)}


def decode_device(entry: Json) -> Device:
    fields = entry.get("basic") or entry
    capacity = fields.get("capacity") or {}
    return Device(
        entry["name"],
        {name: _decode_attribute(value) for name, value in (fields.get("attributes") or {}).items()},
        {name: parse_quantity(str(value["value"])) for name, value in capacity.items()},
        bool(fields.get("allowMultipleAllocations")),
        {
            name: _decode_policy(policy)
            for name, value in capacity.items()
            if (policy := value.get("requestPolicy"))
        },
    )


def _encode_capacity(value: Fraction, policy: RequestPolicy | None) -> Json:
    if policy is None:
        return {"value": format_quantity(value)}
    valid_range = _quantities({"min": policy.minimum, "max": policy.maximum, "step": policy.step})
    encoded = _quantities({"default": policy.default}) | ({"validRange": valid_range} if valid_range else {})
    return {"value": format_quantity(value), "requestPolicy": encoded}


def _quantities(values: dict[str, Fraction | None]) -> Json:
    return {name: format_quantity(value) for name, value in values.items() if value is not None}


def _decode_policy(policy: Json) -> RequestPolicy:
    amounts = (policy.get("default"), *(dig(policy, "validRange", name) for name in ("min", "max", "step")))
    return RequestPolicy(*(None if amount is None else parse_quantity(str(amount)) for amount in amounts))


def _encode_attribute(value: Attribute) -> Json:
    return {_TYPE_NAMES[type(value)]: value.text if isinstance(value, Version) else value}


def _decode_attribute(entry: Json) -> Attribute:
    ((type_name, value),) = entry.items()
    attribute: Attribute = Version(value) if type_name == "version" else value
    return attribute
