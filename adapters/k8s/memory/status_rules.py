"""The API server's validation of a ResourceClaim's status: its allocation, its users and its devices."""

import ipaddress
import re
from collections.abc import Sequence, Set
from typing import Any

from adapters.k8s.api import Json, dig
from adapters.k8s.memory.device_rules import binding_faults, quantity_faults
from adapters.k8s.memory.field_rules import (
    DRIVER,
    LABEL_KEY,
    POOL_NAME,
    SHORT_NAME,
    UUID,
    Faults,
    Key,
    Syntax,
    embedded_object_faults,
    missing,
    one_of,
    repeats,
    too_long,
    too_many,
)
from adapters.k8s.memory.placing_rules import device_toleration_faults, node_selector_faults
from adapters.k8s.memory.rules import config_faults, reference_faults, request_names
from adapters.k8s.memory.slice_rules import skip_faults
from core.documents import Fault, FieldPath
from core.releases import Release

_REASON = Syntax(re.compile(r"[A-Za-z]([A-Za-z0-9_,:]{0,1022}[A-Za-z0-9_])?"), "reason", "Use CamelCase")
_RESERVED_FOR, _ALLOCATION = ("status", "reservedFor"), ("status", "allocation")


def status_faults(claim: Json, old: Json | None, release: Release) -> Faults:
    status = claim.get("status") or {}
    allocation, before = status.get("allocation"), dig(old, *_ALLOCATION)
    yield from _user_faults(claim, old)
    if allocation is not None and before is None:
        yield from _allocation_faults(allocation, request_names(dig(claim, "spec", "devices") or {}), release)
    elif allocation is not None and allocation != before:
        yield Fault(_ALLOCATION, "is immutable", "Remove the allocation first, then write the new one")
    if entries := status.get("devices"):
        yield from repeats(map(_identity, entries), "status", "devices")
        for index, entry in enumerate(entries):
            yield from _entry_faults(entry, _allocated(claim), ("status", "devices", index))


def without_freed_devices(claim: Json, old: Json | None) -> Json:
    """The server itself removes the entries of `status.devices` for devices that the claim gives up."""
    if not (old and (entries := dig(claim, "status", "devices"))):
        return claim
    freed = _allocated(old) - _allocated(claim)
    status = {name: value for name, value in claim["status"].items() if name != "devices"}
    kept = [entry for entry in entries if _identity(entry) not in freed]
    return {**claim, "status": status | ({"devices": kept} if kept else {})}


def _identity(entry: Json) -> tuple[Any, ...]:
    return tuple(entry.get(field) for field in ("driver", "pool", "device", "shareID"))


def _allocated(claim: Json) -> set[tuple[Any, ...]]:
    return set(map(_identity, dig(claim, *_ALLOCATION, "devices", "results") or ()))


def _user_faults(claim: Json, old: Json | None) -> Faults:
    users = dig(claim, *_RESERVED_FOR) or ()
    yield from too_many(users, 256, *_RESERVED_FOR)
    yield from repeats((user.get("uid") for user in users), *_RESERVED_FOR)
    for index, user in enumerate(users):
        yield from missing(user, ("resource", "name", "uid"), *_RESERVED_FOR, index)
    if users and dig(claim, *_ALLOCATION) is None:
        yield Fault(_RESERVED_FOR, "may not be set without an allocation")
    elif old and dig(old, "metadata", "deletionTimestamp"):
        earlier = dig(old, *_RESERVED_FOR) or ()
        if any(user not in earlier for user in users):
            yield Fault(_RESERVED_FOR, "may not grow while the claim is being deleted")


def _allocation_faults(allocation: Json, requests: Set[str], release: Release) -> Faults:
    devices, path = allocation.get("devices") or {}, (*_ALLOCATION, "devices")
    results = devices.get("results") or ()
    yield from too_many(results, 32, *path, "results")
    for index, result in enumerate(results):
        here = (*path, "results", index)
        if result.get("request") not in requests:
            yield Fault((*here, "request"), f"is {result.get('request')!r}, which is no request of the claim")
        yield from _identity_faults(result, here)
        yield from binding_faults(result, here)
        yield from device_toleration_faults(result, here, release)
        yield from skip_faults(result, here)
        if consumed := result.get("consumedCapacity"):
            yield from quantity_faults({("consumedCapacity", Key(k)): v for k, v in consumed.items()}, here)
    yield from config_faults(devices, path, most=64)
    for index, config in enumerate(devices.get("config") or ()):
        yield from one_of(config.get("source"), ("FromClass", "FromClaim"), *path, "config", index, "source")
        yield from reference_faults(config, (*path, "config", index), requests)
    if (selector := allocation.get("nodeSelector")) is not None:
        yield from node_selector_faults(selector, (*_ALLOCATION, "nodeSelector"), one_term=False)


def _identity_faults(entry: Json, path: FieldPath) -> Faults:
    for field, syntax in ("driver", DRIVER), ("pool", POOL_NAME), ("device", SHORT_NAME):
        yield from syntax.faults(entry.get(field), *path, field)
    if entry.get("shareID") is not None:
        yield from UUID.faults(entry["shareID"], *path, "shareID")


def _entry_faults(entry: Json, allocated: Set[tuple[Any, ...]], path: FieldPath) -> Faults:
    if _identity(entry) not in allocated:
        yield from _identity_faults(entry, path)
        yield Fault(path, "must be a device, or a share, that is allocated to the claim")
    yield from _condition_faults(entry.get("conditions") or (), (*path, "conditions"))
    if entry.get("data") is not None:
        yield from embedded_object_faults(entry["data"], *path, "data")
    yield from _network_faults(entry.get("networkData") or {}, (*path, "networkData"))


def _condition_faults(conditions: Sequence[Json], path: FieldPath) -> Faults:
    yield from too_many(conditions, 8, *path)
    yield from repeats((condition.get("type") for condition in conditions), *path)
    for index, condition in enumerate(conditions):
        here = (*path, index)
        yield from LABEL_KEY.faults(condition.get("type"), *here, "type")
        yield from one_of(condition.get("status"), ("True", "False", "Unknown"), *here, "status")
        yield from missing(condition, ("lastTransitionTime",), *here)
        yield from _REASON.faults(condition.get("reason"), *here, "reason")
        yield from too_long(condition.get("message") or "", 32 * 1024, *here, "message")
        if (condition.get("observedGeneration") or 0) < 0:
            yield Fault((*here, "observedGeneration"), "must not be negative")


def _network_faults(network: Json, path: FieldPath) -> Faults:
    yield from too_long(network.get("interfaceName") or "", 256, *path, "interfaceName")
    yield from too_long(network.get("hardwareAddress") or "", 128, *path, "hardwareAddress")
    addresses = network.get("ips") or ()
    yield from too_many(addresses, 16, *path, "ips")
    yield from repeats(addresses, *path, "ips")
    for index in (index for index, address in enumerate(addresses) if not _is_canonical(address)):
        yield Fault((*path, "ips", index), "must be an address and a prefix length, in canonical form")


def _is_canonical(address: str) -> bool:
    try:
        return str(ipaddress.ip_interface(address)) == address
    except ValueError:
        return False
