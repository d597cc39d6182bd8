"""One node's ResourceSlices as the API server has them."""

import hashlib

from adapters.k8s.api import SLICE, Json
from adapters.k8s.devices import decode_counters, decode_device, encode_counters, encode_device
from adapters.k8s.slice_layout import Part
from core.devices import DRIVER_NAME, Feature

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


def encode_slice(metadata: Json, pool: Json, part: Part, api_version: str) -> Json:
    spec: Json = {"driver": DRIVER_NAME, "nodeName": pool["name"], "pool": pool}
    # From 1.35 a slice may not have both keys, even if one of them is an empty list.
    if part.devices or not part.counters:
        spec["devices"] = [encode_device(device, api_version) for device in part.devices]
    if part.counters:
        spec["sharedCounters"] = encode_counters(part.counters, "name")
    return {"apiVersion": api_version, "kind": SLICE.name, "metadata": metadata, "spec": spec}


def decode_part(body: Json) -> Part:
    """Slices are compared by value, because the server respells quantities."""
    devices, counters = (body["spec"].get(field) or () for field in ("devices", "sharedCounters"))
    return Part(tuple(map(decode_device, devices)), decode_counters(counters, "name"))


def features_in(body: Json) -> frozenset[Feature]:
    """Return the features whose fields the slice's devices have."""
    devices = [device.get("basic") or device for device in body["spec"].get("devices") or ()]
    return frozenset(it for it, name in _OPTIONAL_FIELDS.items() if any(each.get(name) for each in devices))
