"""Divides a pool into slices that the server's release accepts."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import TypeVar

from adapters.k8s.api import SLICE, Json
from adapters.k8s.codecs.resource_slices import decode_counters, decode_device, encode_counters, encode_device
from core.model.releases import ALWAYS_FIT_ONE_SLICE, Release
from core.model.resource_slice import DRIVER_NAME, CounterId, Device, Feature

# MERGED: Divides a pool into slices that the server's release accepts.


T = TypeVar("T")

_MOST_DEVICES = 128
_MOST_COUNTER_SETS = 8
_COUNTERS_APART_FROM = (1, 35)


@dataclass(frozen=True)
class SliceContent:
    """What one slice holds."""

    devices: tuple[Device, ...] = ()
    counters: Mapping[CounterId, Fraction] = field(default_factory=dict)


def lay_out(
    devices: Sequence[Device], counters: Mapping[CounterId, Fraction], server: Release, spare: int = 0
) -> list[SliceContent]:
    """Up to 1.34 counters must be in the slice of their devices, and from 1.35 they must not.

    Either way each counter set's devices get one slice, since the scheduler may keep only the order within
    one. Each slice of devices has room for `spare` more, which may be tainted.
    """
    apart = server >= _COUNTERS_APART_FROM
    by_set: dict[str, list[Device]] = defaultdict(list)
    for device in devices:
        by_set[next((name for name, _ in device.counters), "")].append(device)
    parts = []
    for name, some in sorted(by_set.items(), key=lambda each: each[0] != ""):
        is_limited = apart and (name or spare or any(device.taints for device in some))
        most = (ALWAYS_FIT_ONE_SLICE if is_limited else _MOST_DEVICES) - spare
        parts += [
            SliceContent(tuple(it), {} if apart else _of_sets([name], counters))
            for it in _batches(some, most)
        ]
    if apart:
        sets = _batches([name for name in by_set if name], _MOST_COUNTER_SETS)
        parts += [SliceContent((), _of_sets(names, counters)) for names in sets]
    return parts or [SliceContent()]


def _of_sets(names: Sequence[str], counters: Mapping[CounterId, Fraction]) -> dict[CounterId, Fraction]:
    return {counter: value for counter, value in counters.items() if counter[0] in names}


def _batches(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


# MERGED: One node's ResourceSlices as the API server has them.


_LONGEST_NODE_PART = 200
_OPTIONAL_FIELDS = {
    Feature.CONSUMABLE_CAPACITY: "allowMultipleAllocations",
    Feature.PARTITIONABLE_DEVICES: "consumesCounters",
    Feature.DEVICE_TAINTS: "taints",
}


def slice_name(node: str, number: int) -> str:
    """Names are fixed, so that a create which is retried cannot make a duplicate."""
    if len(node) > _LONGEST_NODE_PART:
        node = node[:_LONGEST_NODE_PART] + hashlib.sha256(node.encode()).hexdigest()[:16]
    return f"{node}-{DRIVER_NAME}-{number:03}"


def encode_pool(node: str, generation: int, slices: int) -> Json:
    return {"name": node, "generation": generation, "resourceSliceCount": slices}


def encode_slice(metadata: Json, pool: Json, part: SliceContent, api_version: str) -> Json:
    spec: Json = {"driver": DRIVER_NAME, "nodeName": pool["name"], "pool": pool}
    # From 1.35 a slice may not have both keys, even if one of them is an empty list.
    if part.devices or not part.counters:
        spec["devices"] = [encode_device(device, api_version) for device in part.devices]
    if part.counters:
        spec["sharedCounters"] = encode_counters(part.counters, "name")
    return {"apiVersion": api_version, "kind": SLICE.name, "metadata": metadata, "spec": spec}


def decode_part(body: Json) -> SliceContent:
    """Slices are compared by value, because the server respells quantities."""
    devices, counters = (body["spec"].get(field) or () for field in ("devices", "sharedCounters"))
    return SliceContent(tuple(map(decode_device, devices)), decode_counters(counters, "name"))


def features_in(body: Json) -> frozenset[Feature]:
    """Return the features whose fields the slice's devices have."""
    devices = [device.get("basic") or device for device in body["spec"].get("devices") or ()]
    return frozenset(it for it, name in _OPTIONAL_FIELDS.items() if any(each.get(name) for each in devices))
