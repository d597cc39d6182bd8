"""Checks a manifest's fields and types against the Kubernetes client's models, as `kubectl apply` would."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from kubernetes import client

from adapters.k8s.api import Json
from core.model.document import FieldError, FieldPath, unknown_field
from core.model.quantity import LARGEST_EXPONENT, MAX_DIGITS, is_too_long, parse_quantity

LARGEST_COUNT = 2**63 - 1

_SCALARS: dict[str, tuple[tuple[type, ...], str]] = {
    "str": ((str,), "text"),
    "datetime": ((str,), "a time"),
    "int": ((int,), "a whole number"),
    "float": ((int, float), "a number"),
    "bool": ((bool,), "true or false"),
}
# The models type a quantity as text, but the server also takes a number.
_LIMIT_RANGE_MAPS = ("default", "defaultRequest", "min", "max", "maxLimitRequestRatio")
_QUANTITY_MAPS = ("limits", "requests", "overhead", *_LIMIT_RANGE_MAPS)
_NODE_AMOUNTS = (("status", "capacity"), ("status", "allocatable"))
_QUOTA_AMOUNTS = (("spec", "hard"), ("status", "hard"), ("status", "used"))
_QUANTITY_FIELDS = ("sizeLimit", "divisor")
_COLLECTION = re.compile(r"(?i:list)\[(?P<item>.+)\]|(?i:dict)[\[(]str, (?P<value>.+)[\])]")


def shape_faults(body: Json) -> Iterator[FieldError]:
    """Yield the object's unknown fields, missing fields and values of the wrong type."""
    version = body["apiVersion"].rpartition("/")[2].capitalize()
    name = f"{version}{body['kind']}"
    # A pod's reference to a claim has the same name as the claim itself.
    return _check(body, "ResourceV1ResourceClaim" if name == "V1ResourceClaim" else name, ())


def field_faults(value: Any, type_name: str, path: FieldPath) -> Iterator[FieldError]:
    """Check one value against the named type, unless it is null."""
    return iter(()) if value is None else _check(value, type_name, path)


def _check(value: Any, type_name: str, path: FieldPath) -> Iterator[FieldError]:
    if type_name in _SCALARS:
        yield from _check_scalar(value, type_name, path)
    elif (collection := _COLLECTION.fullmatch(type_name)) and collection["item"]:
        if not isinstance(value, list):
            yield FieldError(path, "must be a list", "Begin each item with a dash")
            return
        for index, item in enumerate(value):
            yield from _check(item, collection["item"], (*path, index))
    elif collection or hasattr(client, type_name):
        if not isinstance(value, dict):
            yield FieldError(path, "must hold named fields", "Check the indentation")
        elif collection:
            for name, item in value.items():
                yield from field_faults(item, collection["value"], (*path, name))
        else:
            yield from _check_object(value, type_name, path)


def _check_object(value: Json, type_name: str, path: FieldPath) -> Iterator[FieldError]:
    types, required = _fields(type_name)
    for name, item in value.items():
        if name == "exactly" and type_name == "V1beta1DeviceRequest":
            remedy = "Use apiVersion resource.k8s.io/v1, or move its fields up into the request"
            yield FieldError((*path, name), "does not exist in v1beta1", remedy)
        elif name not in types:
            parents = [
                inner
                for inner, field_type in types.items()
                if hasattr(client, field_type) and name in _fields(field_type)[0]
            ]
            yield unknown_field((*path, name), types, (*path, parents[0]) if parents else None)
        elif item is not None:
            yield from _check(item, types[name], (*path, name))
    yield from (
        FieldError((*path, name), "is missing", "Add it") for name in required if value.get(name) is None
    )


def _check_scalar(value: Any, type_name: str, path: FieldPath) -> Iterator[FieldError]:
    in_map = len(path) > 1 and path[-2] in _QUANTITY_MAPS and isinstance(path[-1], str)
    if in_map or path[-1] in _QUANTITY_FIELDS or path[:-1] in (*_NODE_AMOUNTS, *_QUOTA_AMOUNTS):
        is_extended_resource = in_map and path[-3:-2] == ("resources",) and "/" in str(path[-1])
        yield from _check_quantity(value, path, is_extended_resource)
    elif type(value) not in _SCALARS[type_name][0]:
        quoted = isinstance(value, str) and (value.isdecimal() or value in ("true", "false"))
        remedy = "Put it in quotes" if type_name == "str" else "Remove the quotes" if quoted else "Correct it"
        yield FieldError(path, f"is {str(value)[:40]!r} but must be {_SCALARS[type_name][1]}", remedy)
    elif type_name == "int" and abs(value) > LARGEST_COUNT:
        yield FieldError(path, "is too large a number")


def _check_quantity(value: Any, path: FieldPath, is_extended_resource: bool) -> Iterator[FieldError]:
    try:
        amount = parse_quantity(str(value))
    except ValueError:
        remedy = f"Use at most {MAX_DIGITS} digits, and an exponent up to {LARGEST_EXPONENT}"
        complaint = f"must be a quantity, such as 2 or 10Gi, not {value!r:.60}"
        yield FieldError(path, complaint, remedy) if is_too_long(str(value)) else FieldError(path, complaint)
    else:
        if is_extended_resource and amount > LARGEST_COUNT:
            yield FieldError(path, "is too large a number", f"Use at most {LARGEST_COUNT:,}")


@cache
def _fields(type_name: str) -> tuple[dict[str, str], list[str]]:
    """Return the type of each field, and the required fields, by their names in JSON."""
    model = getattr(client, type_name)
    types = {model.attribute_map[name]: field_type for name, field_type in model.openapi_types.items()}
    required = [
        field.serialization_alias or name for name, field in model.model_fields.items() if field.is_required()
    ]
    return types, required
