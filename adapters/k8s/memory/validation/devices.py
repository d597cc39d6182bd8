"""Validates one device of a ResourceSlice, as the API server does."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise
from typing import Any

from adapters.k8s.api import Json, dig
from adapters.k8s.memory.validation.fields import (
    ATTRIBUTE_NAME,
    LABEL_KEY,
    Faults,
    Key,
    Syntax,
    device_taint_faults,
    repeats,
    too_long,
    too_many,
)
from core.model.document import FieldError, FieldPath
from core.model.quantity import format_quantity, parse_quantity
from core.model.releases import Release

_NUMBER = r"(?:0|[1-9][0-9]*)"
_PRERELEASE = rf"(?:{_NUMBER}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_BUILD = r"[0-9A-Za-z-]+"
_VERSION = Syntax(
    re.compile(
        rf"{_NUMBER}(?:\.{_NUMBER}){{2}}(?:-{_PRERELEASE}(?:\.{_PRERELEASE})*)?(?:\+{_BUILD}(?:\.{_BUILD})*)?"
    ),
    "semantic version",
    "Write three numbers without leading zeros",
)
_NODE_RESOURCE = re.compile(r"cpu|memory|ephemeral-storage|hugepages-.+")
_SCALARS = {"bool": bool, "int": int, "string": str, "version": str}
_LISTS = {f"{name}s": name for name in _SCALARS}
_LARGEST_INT = 2**63 - 1


def device_faults(device: Json, path: FieldPath, release: Release) -> Faults:
    attributes, capacity = device.get("attributes") or {}, device.get("capacity") or {}
    if (total := len(attributes) + len(capacity)) > 32:
        yield FieldError(
            path, f"has {total} attributes and capacities, and may have at most 32", "Remove some"
        )
    yield from attribute_faults(attributes, path)
    for name, entry in capacity.items():
        here = (*path, "capacity", Key(name))
        yield from ATTRIBUTE_NAME.faults(name, *here)
        yield from _capacity_faults(entry, bool(device.get("allowMultipleAllocations")), here)
    taints = device.get("taints") or ()
    yield from too_many(taints, 16 if release >= (1, 35) else 4, *path, "taints")
    for index, taint in enumerate(taints):
        yield from device_taint_faults(taint, (*path, "taints", index), release)
    yield from binding_faults(device, path)
    for name, use in (device.get("nodeAllocatableResources") or {}).items():
        yield from _node_resource_faults(name, use, capacity, (*path, "nodeAllocatableResources", Key(name)))


def has_list_attribute(device: Json) -> bool:
    return any(not _LISTS.keys().isdisjoint(value) for value in (device.get("attributes") or {}).values())


def attribute_faults(attributes: Json, path: FieldPath) -> Faults:
    values = len(attributes)
    for name, entry in attributes.items():
        if len(entry) == 1:
            ((field, value),) = entry.items()
            if isinstance(value, str | int) and _is_valid(name, field, value):
                continue
        values += sum(len(entry[field]) - 1 for field in _LISTS if isinstance(entry.get(field), list))
        yield from _one_attribute_faults(name, entry, (*path, "attributes", Key(name)))
    if values > 48:
        yield FieldError(path, f"has {values} attribute values, and may have at most 48", "Remove some")


def binding_faults(parent: Json, path: FieldPath) -> Faults:
    """Check the binding conditions of a device, or of an allocation result, which repeats them."""
    ready, failed = (parent.get(name) or () for name in ("bindingConditions", "bindingFailureConditions"))
    if not ready and not failed:
        return
    for field, conditions in ("bindingConditions", ready), ("bindingFailureConditions", failed):
        if not conditions:
            yield FieldError(
                (*path, field), "is missing, though the other kind of condition is given", "Add it"
            )
        yield from too_many(conditions, 4, *path, field)
        yield from repeats(conditions, *path, field)
        for index, condition in enumerate(conditions):
            yield from LABEL_KEY.faults(condition, *path, field, index)
    for index in (index for index, condition in enumerate(failed) if condition in ready):
        yield FieldError((*path, "bindingFailureConditions", index), "is also one of the bindingConditions")


def quantity_faults(amounts: Mapping[FieldPath, Any], path: FieldPath) -> list[FieldError]:
    """Check that each amount is a quantity. The server takes an absent one for zero, or for not set."""
    faults = []
    for steps, amount in amounts.items():
        try:
            _amount(amount)
        except ValueError:
            faults.append(
                FieldError((*path, *steps), f"must be a quantity, such as 2 or 10Gi, not {amount!r}")
            )
    return faults


@lru_cache(1024, typed=True)
def _is_valid(name: str, field: str, value: str | int) -> bool:
    """Check one scalar attribute, with a cache: a large fleet repeats a few attributes very many times."""
    return not any(_one_attribute_faults(name, {field: value}, ()))


def _one_attribute_faults(name: str, entry: Json, path: FieldPath) -> Faults:
    yield from ATTRIBUTE_NAME.faults(name, *path)
    given = [field for field in (*_SCALARS, *_LISTS) if entry.get(field) is not None]
    if len(given) != 1:
        yield FieldError(path, "must have exactly one value")
    elif (field := given[0]) in _SCALARS:
        yield from _value_faults(field, entry[field], *path, field)
    elif not entry[field] or not isinstance(entry[field], list):
        yield FieldError((*path, field), "must list at least one value")
    else:
        for index, value in enumerate(entry[field]):
            yield from _value_faults(_LISTS[field], value, *path, field, index)


def _value_faults(field: str, value: Any, *path: str | int) -> Faults:
    if not isinstance(value, _SCALARS[field]) or (field == "int" and not _is_int64(value)):
        yield FieldError(path, f"is {value!r}, which is no {field}")
    elif isinstance(value, str):
        yield from too_long(value, 64, *path)
        if field == "version":
            yield from _VERSION.faults(value, *path)


def _is_int64(value: Any) -> bool:
    return type(value) is int and -_LARGEST_INT - 1 <= value <= _LARGEST_INT


def _capacity_faults(entry: Json, shareable: bool, path: FieldPath) -> Faults:
    policy = entry.get("requestPolicy")
    amounts: dict[FieldPath, Any] = {("value",): entry.get("value")}
    if policy:
        amounts["requestPolicy", "default"] = policy.get("default")
        amounts |= {
            ("requestPolicy", "validRange", k): v for k, v in (policy.get("validRange") or {}).items()
        }
        amounts |= {
            ("requestPolicy", "validValues", k): v for k, v in enumerate(policy.get("validValues") or ())
        }
    if unreadable := quantity_faults(amounts, path):
        yield from unreadable
    elif policy is not None and not shareable:
        yield FieldError((*path, "requestPolicy"), "needs allowMultipleAllocations to be true")
    elif policy:
        yield from _policy_faults(policy, _amount(entry.get("value")), (*path, "requestPolicy"))


def _policy_faults(policy: Json, capacity: Fraction, path: FieldPath) -> Faults:
    """Check a request policy. Without valid values or a range, any default passes, even above capacity."""
    listed, bounds, default = policy.get("validValues"), policy.get("validRange"), policy.get("default")
    if listed and bounds is not None:
        yield FieldError(path, "may have only one of validValues and validRange")
    elif (listed or bounds is not None) and default is None:
        yield FieldError((*path, "default"), "is missing, though valid amounts are given", "Add it")
    elif listed:
        yield from _listed_faults(
            list(map(_amount, listed)), _amount(default), capacity, (*path, "validValues")
        )
    elif bounds is not None:
        yield from _range_faults(bounds, _amount(default), capacity, (*path, "validRange"))


def _listed_faults(listed: list[Fraction], default: Fraction, capacity: Fraction, path: FieldPath) -> Faults:
    yield from too_many(listed, 10, *path)
    yield from repeats(map(math.ceil, listed), *path)
    for index, (before, amount) in enumerate(pairwise(listed), start=1):
        if before > amount:
            yield FieldError((*path, index), "is less than the value before it", "Sort them")
    for index in (index for index, amount in enumerate(listed) if amount > capacity):
        yield FieldError((*path, index), f"is more than the capacity, {format_quantity(capacity)}")
    if default not in listed:
        yield FieldError(path, f"lacks the default, {format_quantity(default)}")


def _range_faults(bounds: Json, default: Fraction, capacity: Fraction, path: FieldPath) -> Faults:
    least, most, step = (
        None if bounds.get(it) is None else _amount(bounds[it]) for it in ("min", "max", "step")
    )
    if least is None:
        yield FieldError((*path, "min"), "is missing", "Add it")
        return
    for field, amount in ("min", least), ("max", most):
        if amount is not None and amount > capacity:
            yield FieldError((*path, field), f"is more than the capacity, {format_quantity(capacity)}")
    if most is not None and most < least:
        yield FieldError((*path, "max"), "is less than min")
    if default < least or (most is not None and default > most):
        yield FieldError((*path, "default"), f"is {format_quantity(default)}, which is outside the range")
    if step is None:
        return
    stepped = [default] if most is None else [default, most]
    if step <= 0:
        yield FieldError((*path, "step"), "must be above zero")
    elif least + step > capacity:
        yield FieldError((*path, "step"), f"leads from min past the capacity, {format_quantity(capacity)}")
    elif not all(0 <= amount <= _LARGEST_INT for amount in (least, step, *stepped)):
        yield FieldError(path, f"must lie between 0 and {_LARGEST_INT}")
    else:
        # The server rounds each amount up to a whole number first.
        for amount in (it for it in stepped if (math.ceil(it) - math.ceil(least)) % math.ceil(step)):
            yield FieldError((*path, "step"), f"does not lead from min to {format_quantity(amount)}")


def _node_resource_faults(name: str, use: Json, capacity: Json, path: FieldPath) -> Faults:
    mapping, overhead = use.get("mapping"), use.get("overhead")
    if not _NODE_RESOURCE.fullmatch(name):
        yield FieldError(path, "is not a resource that a node has allocatable")
    if mapping is None and overhead is None:
        yield FieldError(path, "must have a mapping or an overhead")
    if mapping is not None:
        given = {field for field, value in mapping.items() if value is not None}
        if given not in ({"capacityKey", "capacityMultiplier"}, {"deviceMultiplier"}):
            complaint = "must have either capacityKey and capacityMultiplier, or deviceMultiplier"
            yield FieldError((*path, "mapping"), complaint)
        elif "capacityKey" in given and mapping["capacityKey"] not in capacity:
            yield FieldError((*path, "mapping", "capacityKey"), "names no capacity of the device")
    if overhead is not None and all(overhead.get(field) is None for field in ("perPod", "perContainer")):
        yield FieldError((*path, "overhead"), "must have perPod or perContainer")
    fields = [("mapping", "capacityMultiplier"), ("mapping", "deviceMultiplier")]
    fields += [("overhead", "perPod"), ("overhead", "perContainer")]
    amounts: dict[FieldPath, Any] = {it: dig(use, *it) for it in fields if dig(use, *it) is not None}
    if unreadable := quantity_faults(amounts, path):
        yield from unreadable
        return
    for steps, amount in amounts.items():
        if _amount(amount) < 0 or (_amount(amount) == 0 and steps[0] == "mapping"):
            yield FieldError((*path, *steps), "is too small")


def _amount(value: Any) -> Fraction:
    return parse_quantity("0" if value is None else str(value))
