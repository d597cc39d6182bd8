"""Devices to and from the entries of a ResourceSlice."""

from adapters.k8s.api import Json
from core.devices import Attribute, Device, Version
from core.quantity import format_quantity, parse_quantity

_TYPE_NAMES = {bool: "bool", int: "int", str: "string", Version: "version"}


def encode_device(device: Device, api_version: str) -> Json:
    fields: Json = {
        "attributes": {name: _encode_attribute(value) for name, value in device.attributes.items()}
    }
    if device.capacity:
        fields["capacity"] = {
            name: {"value": format_quantity(value)} for name, value in device.capacity.items()
        }
    return {"name": device.name, **({"basic": fields} if api_version.endswith("/v1beta1") else fields)}


def decode_device(entry: Json) -> Device:
    fields = entry.get("basic") or entry
    return Device(
        entry["name"],
        {name: _decode_attribute(value) for name, value in (fields.get("attributes") or {}).items()},
        {name: parse_quantity(str(value["value"])) for name, value in (fields.get("capacity") or {}).items()},
    )


def _encode_attribute(value: Attribute) -> Json:
    return {_TYPE_NAMES[type(value)]: value.text if isinstance(value, Version) else value}


def _decode_attribute(entry: Json) -> Attribute:
    ((type_name, value),) = entry.items()
    attribute: Attribute = Version(value) if type_name == "version" else value
    return attribute
