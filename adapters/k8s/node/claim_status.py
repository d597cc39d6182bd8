"""Writes this node's entries in a claim's `status.devices`. docs/guides/claims.md gives their keys."""

import time
from collections.abc import Sequence
from contextlib import suppress

from adapters.k8s.api import CLAIM, Api, Conflict, Json, NotFound, dig
from core.errors import Code, Problem, Refusal
from core.model.claim import ObjectRef
from core.model.resource_slice import DRIVER_NAME, without_replica
from core.ports.cluster import DeviceStatus

_RETRIES_ON_CONFLICT = 2
_MAX_MESSAGE_LENGTH = 1024
_KEY_FIELDS = ("driver", "pool", "device", "shareID")


class ApiClaimStatusWriter:
    """Implements `ClaimStatusWriter` with a merge patch, which it retries after a conflict."""

    def __init__(self, api: Api, node_name: str) -> None:
        self._api = api
        self._node_name = node_name

    def write(self, claim: ObjectRef, devices: Sequence[DeviceStatus]) -> bool:
        try:
            for _ in range(_RETRIES_ON_CONFLICT):
                with suppress(Conflict):
                    return self._write(claim, devices)
            return self._write(claim, devices)
        except NotFound:
            return True

    def _write(self, claim: ObjectRef, devices: Sequence[DeviceStatus]) -> bool:
        body = self._api.get(CLAIM, claim.name, claim.namespace)
        if body["metadata"]["uid"] != claim.uid:
            return True
        present = dig(body, "status", "devices") or []
        old = {_key(entry): entry for entry in present if self._is_ours(entry)}
        new = self._entries(body, devices, old)
        if new == old:
            return True
        others = [entry for entry in present if not self._is_ours(entry)]
        # The server takes every null out of a merge patch, even inside a list.
        if any(_has_null(entry.get("data") or {}) for entry in others):
            cause = f"Writing to claim {claim} would drop the nulls from another driver's data in its status"
            raise Refusal(Code.API_REFUSED, cause, "Give the GPUs a claim of their own")
        # The list is replaced whole. The resourceVersion keeps that from undoing another writer's change,
        # and from reaching a later claim of the same name.
        entries = [*others, *new.values()]
        version = {"resourceVersion": body["metadata"]["resourceVersion"]}
        patch = {"metadata": version, "status": {"devices": entries or None}}
        stored = self._api.patch_status(CLAIM, claim.name, claim.namespace, patch)
        return not new or bool(dig(stored, "status", "devices"))

    def _entries(
        self, claim: Json, devices: Sequence[DeviceStatus], old: dict[tuple[str, ...], Json]
    ) -> dict[tuple[str, ...], Json]:
        allocated = dig(claim, "status", "allocation", "devices", "results") or ()
        results = list(filter(self._is_ours, allocated))
        if [without_replica(it["device"]) for it in results] != [it.device for it in devices]:
            return {}
        # A device that the claim has both with and without admin access can have only one entry.
        pairs = sorted(zip(results, devices, strict=True), key=lambda pair: not pair[0].get("adminAccess"))
        return {_key(result): _entry(result, device, old.get(_key(result), {})) for result, device in pairs}

    def _is_ours(self, entry: Json) -> bool:
        return bool(entry["driver"] == DRIVER_NAME and entry["pool"] == self._node_name)


def _key(entry: Json) -> tuple[str, ...]:
    return entry["device"], entry.get("shareID") or ""


def _has_null(value: object) -> bool:
    if isinstance(value, dict):
        return any(it is None or _has_null(it) for it in value.values())
    return isinstance(value, list) and any(map(_has_null, value))


def _entry(result: Json, device: DeviceStatus, old: Json) -> Json:
    conditions = {it["type"]: it for it in old.get("conditions") or ()}
    return {
        **{name: result[name] for name in _KEY_FIELDS if result.get(name)},
        "conditions": [
            _condition("Ready", "Prepared", device.fault or device.unmet, conditions),
            _condition("Healthy", "NoFault", device.fault, conditions),
        ],
        "data": _data(device, old.get("data")),
    }


def _data(device: DeviceStatus, old: object) -> Json:
    time_slice = device.time_slice.value if device.time_slice else dig(old, "timeSlice")
    data = {
        "type": "mig" if device.is_partition else "gpu",
        "uuid": (device.partition_uuid or dig(old, "uuid")) if device.is_partition else device.gpu_uuid,
        "parentUUID": device.gpu_uuid if device.is_partition else None,
        "productName": device.product_name or dig(old, "productName"),
        "profile": device.profile or dig(old, "profile"),
        "memoryBytes": device.memory_bytes or dig(old, "memoryBytes"),
        "sharing": device.sharing.value if device.sharing else "none",
        "timeSlice": time_slice if device.has_time_slice else None,
        "mpsThreadPercentage": device.mps_limits.thread_percentage,
        "mpsMemoryLimitBytes": device.mps_limits.memory_bytes,
    }
    return {key: value for key, value in data.items() if value is not None}


def _condition(name: str, reason_if_true: str, problem: Problem | None, old: dict[str, Json]) -> Json:
    status, previous = "False" if problem else "True", old.get(name, {})
    since = previous.get("lastTransitionTime") if previous.get("status") == status else None
    return {
        "type": name,
        "status": status,
        "reason": problem.code.value if problem else reason_if_true,
        "message": problem.message[:_MAX_MESSAGE_LENGTH] if problem else "",
        "lastTransitionTime": since or time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
    }
