"""Divides a node's pool into ResourceSlices that the server's release accepts, and encodes them."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import TypeVar

from adapters.k8s.api import SLICE, Json
from adapters.k8s.codecs.resource_slices import decode_counters, decode_device, encode_counters, encode_device
from core.model.releases import SAFE_DEVICES_PER_SLICE, Release
from core.model.resource_slice import DRIVER_NAME, CounterId, Device, Feature

_T = TypeVar("_T")

_MAX_DEVICES = 128
_MAX_COUNTER_SETS = 8
_SEPARATE_COUNTERS_SINCE = (1, 35)
_MAX_NODE_NAME_LENGTH = 200
_OPTIONAL_FIELDS = {
    Feature.CONSUMABLE_CAPACITY: "allowMultipleAllocations",
    Feature.PARTITIONABLE_DEVICES: "consumesCounters",
    Feature.DEVICE_TAINTS: "taints",
}


@dataclass(frozen=True)
class SliceContent:
    """The devices and shared counters of one ResourceSlice."""

    devices: tuple[Device, ...] = ()
    counters: Mapping[CounterId, Fraction] = field(default_factory=dict)


def lay_out(
    devices: Sequence[Device], counters: Mapping[CounterId, Fraction], server: Release, spare: int = 0
) -> list[SliceContent]:
    """Divide the devices and counters into slices.

    Up to 1.34 counters must be in the slice of their devices, and from 1.35 they must not. Either way each
    counter set's devices get one slice, since the scheduler may keep their order only within a slice. Each
    slice of devices has room for `spare` more, which may be tainted.
    """
    separate_counters = server >= _SEPARATE_COUNTERS_SINCE
    by_set: dict[str, list[Device]] = defaultdict(list)
    for device in devices:
        set_name = next((name for name, _ in device.counters), "")
        by_set[set_name].append(device)
    parts = []
    # Devices that consume no counters come first.
    for set_name, members in sorted(by_set.items(), key=lambda each: each[0] != ""):
        has_counters_or_taints = set_name or spare or any(device.taints for device in members)
        limit = SAFE_DEVICES_PER_SLICE if separate_counters and has_counters_or_taints else _MAX_DEVICES
        parts += [
            SliceContent(tuple(batch), {} if separate_counters else _counters_of([set_name], counters))
            for batch in _batches(members, limit - spare)
        ]
    if separate_counters:
        sets = _batches([name for name in by_set if name], _MAX_COUNTER_SETS)
        parts += [SliceContent((), _counters_of(names, counters)) for names in sets]
    return parts or [SliceContent()]


def slice_name(node: str, number: int) -> str:
    """Return a slice's name. It is fixed, so that a retried create cannot make a duplicate."""
    if len(node) > _MAX_NODE_NAME_LENGTH:
        node = node[:_MAX_NODE_NAME_LENGTH] + hashlib.sha256(node.encode()).hexdigest()[:16]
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


def decode_slice_content(body: Json) -> SliceContent:
    """Return a slice's content. Slices are compared decoded, because the server canonicalizes quantities."""
    devices, counters = (body["spec"].get(field) or () for field in ("devices", "sharedCounters"))
    return SliceContent(tuple(map(decode_device, devices)), decode_counters(counters, "name"))


def features_in(body: Json) -> frozenset[Feature]:
    """Return the features whose fields the slice's devices have."""
    devices = [device.get("basic") or device for device in body["spec"].get("devices") or ()]
    return frozenset(
        feature for feature, name in _OPTIONAL_FIELDS.items() if any(it.get(name) for it in devices)
    )


def _counters_of(names: Sequence[str], counters: Mapping[CounterId, Fraction]) -> dict[CounterId, Fraction]:
    return {counter: value for counter, value in counters.items() if counter[0] in names}


def _batches(items: Sequence[_T], size: int) -> Iterator[Sequence[_T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
