"""Validates a ResourceSlice, as the API server of each release does."""

from collections.abc import Sequence

from adapters.k8s.api import Json, dig
from adapters.k8s.memory.validation.devices import (
    attribute_faults,
    device_faults,
    has_list_attribute,
    quantity_faults,
)
from adapters.k8s.memory.validation.fields import (
    DRIVER,
    FULL_ATTRIBUTE_NAME,
    LONG_NAME,
    POOL_NAME,
    SHORT_NAME,
    Faults,
    Key,
    changed,
    named_list_faults,
    node_selector_faults,
    one_of,
    repeats,
    too_many,
)
from core.model.document import FieldError, FieldPath
from core.model.releases import Release

_SEPARATE_COUNTERS_FROM = (1, 35)
_NODE_FIELDS = ("nodeName", "nodeSelector", "allNodes")
_PER_DEVICE = "perDeviceNodeSelection"
_DEVICES, _COUNTER_SETS = ("spec", "devices"), ("spec", "sharedCounters")
_SKIPPABLE = ("NodePrepareResources", "NodeUnprepareResources", "*")

_DevicesWithPaths = Sequence[tuple[Json, FieldPath]]
"""Each item is a device's fields, which v1beta1 has under `basic`, and their path."""


def slice_faults(body: Json, old: Json | None, release: Release) -> Faults:
    spec = body.get("spec") or {}
    yield from DRIVER.faults(spec.get("driver"), "spec", "driver")
    yield from _pool_faults(spec.get("pool") or {})
    for path in ("spec", "driver"), ("spec", "nodeName"), ("spec", "pool", "name"):
        yield from changed(old, body, *path)
    yield from _node_faults(spec, (*_NODE_FIELDS, _PER_DEVICE), ("spec",), one_term=True)
    devices = _devices_with_paths(spec)
    yield from named_list_faults(spec.get("devices") or (), _DEVICES, _most_devices(devices, release))
    for device, here in devices:
        yield from device_faults(device, here, release)
        if spec.get(_PER_DEVICE):
            yield from _node_faults(device, _NODE_FIELDS, here, one_term=release >= (1, 37))
        elif any(device.get(field) is not None for field in _NODE_FIELDS):
            yield FieldError(here, f"may choose its nodes only where the slice has {_PER_DEVICE}")
    yield from _counter_faults(spec.get("sharedCounters") or (), _COUNTER_SETS, "name")
    for device, here in devices:
        yield from _counter_faults(
            device.get("consumesCounters") or (), (*here, "consumesCounters"), "counterSet"
        )
    if release >= _SEPARATE_COUNTERS_FROM:
        yield from _separate_counter_faults(spec, devices)
    else:
        yield from _same_slice_counter_faults(spec, devices)
    yield from _partition_type_faults(spec, devices)
    yield from skip_faults(spec, ("spec",))


def recorded_slice_faults(body: Json) -> Faults:
    """Check a slice from a real cluster, only by rules that every release has and the allocator relies on."""
    yield from named_list_faults(body["spec"].get("devices") or (), _DEVICES)
    for device, path in _devices_with_paths(body["spec"]):
        yield from attribute_faults(device.get("attributes") or {}, path)


def skip_faults(parent: Json, path: FieldPath) -> Faults:
    """Check the `skipNodeOperations` of a slice or of an allocation result."""
    if skipped := parent.get("skipNodeOperations"):
        path = (*path, "skipNodeOperations")
        yield from repeats(skipped, *path)
        for index, operation in enumerate(skipped):
            yield from one_of(operation, _SKIPPABLE, *path, index)
        if set(skipped) == {"NodePrepareResources"}:
            yield FieldError(path, "may skip NodePrepareResources only along with NodeUnprepareResources")


def _devices_with_paths(spec: Json) -> _DevicesWithPaths:
    return [
        (device["basic"], (*_DEVICES, index, "basic"))
        if device.get("basic")
        else (device, (*_DEVICES, index))
        for index, device in enumerate(spec.get("devices") or ())
    ]


def _pool_faults(pool: Json) -> Faults:
    yield from POOL_NAME.faults(pool.get("name"), "spec", "pool", "name")
    if (pool.get("resourceSliceCount") or 0) <= 0:
        yield FieldError(("spec", "pool", "resourceSliceCount"), "must be above zero")
    if (pool.get("generation") or 0) < 0:
        yield FieldError(("spec", "pool", "generation"), "must not be negative")


def _node_faults(parent: Json, fields: Sequence[str], path: FieldPath, one_term: bool) -> Faults:
    given = [field for field in fields if parent.get(field) is not None]
    if len(given) != 1:
        yield FieldError(path, f"must have exactly one of {', '.join(fields)}")
    for field in given:
        if field == "nodeName":
            yield from LONG_NAME.faults(parent[field], *path, field)
        elif field == "nodeSelector":
            yield from node_selector_faults(parent[field], (*path, field), one_term)
        elif parent[field] is not True:
            yield FieldError((*path, field), "must be true or absent")


def _most_devices(devices: _DevicesWithPaths, release: Release) -> int:
    if release < (1, 35) or len(devices) <= 64:
        return 128
    advanced = (it.get("taints") or it.get("consumesCounters") or has_list_attribute(it) for it, _ in devices)
    return 64 if any(advanced) else 128


def _counter_faults(sets: Sequence[Json], path: FieldPath, name_field: str) -> Faults:
    yield from named_list_faults(sets, path, field=name_field)
    for index, each in enumerate(sets):
        here, counters = (*path, index, "counters"), each.get("counters") or {}
        if not counters:
            yield FieldError(here, "is missing", "Add it")
        yield from too_many(counters, 32, *here)
        for name in counters:
            yield from SHORT_NAME.faults(name, *here, Key(name))
        yield from quantity_faults({(Key(name),): dig(it, "value") for name, it in counters.items()}, here)


def _separate_counter_faults(spec: Json, devices: _DevicesWithPaths) -> Faults:
    """Check counters from 1.35, where they have slices of their own. An empty list counts as present."""
    if spec.get("sharedCounters") is not None and spec.get("devices") is not None:
        yield FieldError(("spec",), "may have only one of `sharedCounters` and `devices`")
    yield from too_many(spec.get("sharedCounters") or (), 8, *_COUNTER_SETS)
    for device, path in devices:
        yield from too_many(device.get("consumesCounters") or (), 2, *path, "consumesCounters")


def _same_slice_counter_faults(spec: Json, devices: _DevicesWithPaths) -> Faults:
    """Check counters up to 1.34, where a device draws on its own slice's and the limits are on totals."""
    sets = spec.get("sharedCounters") or ()
    defined = {each.get("name"): each.get("counters") or {} for each in sets}
    if (total := _count(sets)) > 32:
        yield FieldError(
            _COUNTER_SETS, f"has {total} counters in all, and may have at most 32", "Remove some"
        )
    if (total := sum(_count(device.get("consumesCounters") or ()) for device, _ in devices)) > 1024:
        yield FieldError(
            _DEVICES, f"draws on {total} counters in all, and may have at most 1024", "Remove some"
        )
    for device, path in devices:
        uses = device.get("consumesCounters") or ()
        if (total := _count(uses)) > 32:
            yield FieldError(path, f"draws on {total} counters, and may have at most 32", "Remove some")
        for index, use in enumerate(uses):
            here = (*path, "consumesCounters", index)
            if (known := defined.get(use.get("counterSet"))) is None:
                yield FieldError((*here, "counterSet"), "must name one of the slice's sharedCounters")
            elif unknown := sorted((use.get("counters") or {}).keys() - known.keys()):
                yield FieldError((*here, "counters"), f"names {unknown[0]!r}, which its counter set lacks")


def _count(sets: Sequence[Json]) -> int:
    return sum(len(each.get("counters") or ()) for each in sets)


def _partition_type_faults(spec: Json, devices: _DevicesWithPaths) -> Faults:
    if (name := spec.get("partitionTypeAttribute")) is None:
        return
    yield from FULL_ATTRIBUTE_NAME.faults(name, "spec", "partitionTypeAttribute")
    partitions = [(device, path) for device, path in devices if device.get("consumesCounters")]
    if not partitions:
        yield FieldError(("spec", "partitionTypeAttribute"), "needs a device that draws on counters")
    bare = name.removeprefix(f"{spec.get('driver')}/")
    for device, path in partitions:
        if dig(dig(device, "attributes", name) or dig(device, "attributes", bare), "string") is None:
            complaint = "must be a string, because partitionTypeAttribute names it"
            yield FieldError((*path, "attributes", Key(name)), complaint)
