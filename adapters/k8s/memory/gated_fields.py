"""The fields that an API server drops from what it is sent, because their feature gates are off."""

import copy
from collections.abc import Iterator, Set
from typing import Any

from adapters.k8s.api import CLAIM, CLAIM_TEMPLATE, DEVICE_CLASS, SLICE, Json, Kind
from core.devices import Feature
from core.releases import GATES, Release

BINDING_CONDITIONS = "DRADeviceBindingConditions"
DEVICE_STATUS = "DRAResourceClaimDeviceStatus"
LIST_ATTRIBUTES = "DRAListTypeAttributes"
# List attributes are off by default, but are kept wherever they exist, so that they can be simulated.
_ON_FROM = {BINDING_CONDITIONS: (1, 36), DEVICE_STATUS: (1, 33), LIST_ATTRIBUTES: (1, 36)}

_CAPACITY, _PARTITIONS, _TAINTS, _ADMIN, _LISTS, _EXTENDED = (
    GATES[feature].name
    for feature in (
        Feature.CONSUMABLE_CAPACITY,
        Feature.PARTITIONABLE_DEVICES,
        Feature.DEVICE_TAINTS,
        Feature.ADMIN_ACCESS,
        Feature.PRIORITIZED_LISTS,
        Feature.EXTENDED_RESOURCES,
    )
)


def _of_devices(*fields: str) -> list[str]:
    return [f"spec.devices.*.{basic}{field}" for basic in ("", "basic.") for field in fields]


def _of_requests(spec: str, field: str) -> list[str]:
    return [f"{spec}.devices.requests.*.{holder}{field}" for holder in ("", "exactly.", "firstAvailable.*.")]


def _of_results(*fields: str) -> list[str]:
    return [f"status.allocation.devices.results.*.{field}" for field in fields]


def _of_claim_spec(spec: str) -> dict[str, list[str]]:
    return {
        _CAPACITY: [*_of_requests(spec, "capacity"), f"{spec}.devices.constraints.*.distinctAttribute"],
        _TAINTS: _of_requests(spec, "tolerations"),
        _ADMIN: _of_requests(spec, "adminAccess"),
        _LISTS: [f"{spec}.devices.requests.*.firstAvailable"],
    }


_OF_CLAIM_STATUS = {
    _CAPACITY: [*_of_results("shareID", "consumedCapacity"), "status.devices.*.shareID"],
    _TAINTS: _of_results("tolerations"),
    _ADMIN: _of_results("adminAccess"),
    BINDING_CONDITIONS: [
        *_of_results("bindingConditions", "bindingFailureConditions"),
        "status.allocation.allocationTimestamp",
    ],
    DEVICE_STATUS: ["status.devices"],
}
# For each kind and gate, the paths of its fields. A star stands for every entry of a list or a map.
_GATED: dict[Kind, dict[str, list[str]]] = {
    SLICE: {
        _CAPACITY: _of_devices("allowMultipleAllocations", "capacity.*.requestPolicy"),
        _TAINTS: _of_devices("taints"),
        _PARTITIONS: [
            "spec.sharedCounters",
            "spec.perDeviceNodeSelection",
            *_of_devices("consumesCounters", "nodeName", "nodeSelector", "allNodes"),
        ],
        BINDING_CONDITIONS: _of_devices("bindingConditions", "bindingFailureConditions", "bindsToNode"),
        LIST_ATTRIBUTES: _of_devices(*(f"attributes.*.{of}s" for of in ("bool", "int", "string", "version"))),
    },
    DEVICE_CLASS: {_EXTENDED: ["spec.extendedResourceName"]},
    CLAIM_TEMPLATE: _of_claim_spec("spec.spec"),
    CLAIM: {
        gate: _of_claim_spec("spec").get(gate, []) + _OF_CLAIM_STATUS.get(gate, [])
        for gate in (*_OF_CLAIM_STATUS, _LISTS)
    },
}


def gates_on(release: Release, features: Set[Feature]) -> set[str]:
    """Return the names of the features' gates, and of the other gates that this release has on."""
    others = {name for name, first in _ON_FROM.items() if release >= first}
    return others | {GATES[feature].name for feature in features}


def without_gated_fields(kind: Kind, body: Json, old: Json | None, gates: Set[str]) -> Json:
    """Return what a server with these gates keeps. A feature that the old object uses stays usable."""
    for gate, paths in _GATED.get(kind, {}).items():
        if gate not in gates and _uses(body, paths) and not (old and _uses(old, paths)):
            body = copy.deepcopy(body)
            for path in paths:
                *above, field = path.split(".")
                for holder in _objects_at(body, above):
                    holder.pop(field, None)
    return body


def _uses(body: Json, paths: list[str]) -> bool:
    steps = (path.split(".") for path in paths)
    return any(field in holder for *above, field in steps for holder in _objects_at(body, above))


def _objects_at(value: Any, steps: list[str]) -> Iterator[Json]:
    if not steps:
        yield from (value,) if isinstance(value, dict) else ()
    elif steps[0] == "*" and isinstance(value, dict | list):
        for entry in value.values() if isinstance(value, dict) else value:
            yield from _objects_at(entry, steps[1:])
    elif isinstance(value, dict):
        yield from _objects_at(value.get(steps[0]), steps[1:])
