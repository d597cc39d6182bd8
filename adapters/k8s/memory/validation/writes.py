"""Validates each write of a DRA object or of a claim's status, and words the refusal as the server does."""

import ipaddress
import re
from collections.abc import Sequence, Set
from itertools import islice
from typing import Any

from adapters.k8s.api import CLAIM, CLAIM_TEMPLATE, DEVICE_CLASS, SLICE, TAINT_RULE, Json, Kind, Rejected, dig
from adapters.k8s.memory.validation.devices import binding_faults, quantity_faults
from adapters.k8s.memory.validation.fields import (
    DRIVER,
    LABEL_KEY,
    POOL_NAME,
    SHORT_NAME,
    UUID,
    Faults,
    Key,
    Syntax,
    changed,
    device_toleration_faults,
    embedded_object_faults,
    label_faults,
    metadata_faults,
    missing,
    node_selector_faults,
    one_of,
    owner_faults,
    repeats,
    too_long,
    too_many,
)
from adapters.k8s.memory.validation.manifests import (
    claim_faults,
    class_faults,
    config_faults,
    reference_faults,
    request_names,
    taint_rule_faults,
)
from adapters.k8s.memory.validation.slices import recorded_slice_faults, skip_faults, slice_faults
from core.model.document import FieldError, FieldPath
from core.model.releases import Release

_REASON = Syntax(re.compile(r"[A-Za-z]([A-Za-z0-9_,:]{0,1022}[A-Za-z0-9_])?"), "reason", "Use CamelCase")
_RESERVED_FOR, _ALLOCATION = ("status", "reservedFor"), ("status", "allocation")

_MAX_FAULTS_REPORTED = 5


class InvalidObject(Rejected):
    """This error says that an object breaks the API server's rules.

    `fault` is the first of its faults, for a caller that knows which document the object came from.
    """

    def __init__(self, kind: Kind, name: str, faults: list[FieldError]) -> None:
        details = ", ".join(map(_as_server_message, faults))
        details = details if len(faults) == 1 else f"[{details}]"
        cause = f'{kind.name}.{kind.group} "{name}" is invalid: {details}'
        super().__init__(cause, answer=cause)
        self.fault = faults[0]


def validate(kind: Kind, body: Json, old: Json | None, release: Release) -> None:
    _raise_if_any(kind, body, _faults(kind, body, old, release))


def validate_metadata(kind: Kind, body: Json) -> None:
    _raise_if_any(kind, body, metadata_faults(body["metadata"], None))


def validate_status(claim: Json, old: Json, release: Release) -> None:
    _raise_if_any(CLAIM, claim, _status_faults(claim, old, release))


def validate_recorded(kind: Kind, body: Json) -> None:
    if kind is SLICE:
        _raise_if_any(kind, body, recorded_slice_faults(body))


def without_freed_devices(claim: Json, old: Json | None) -> Json:
    """Remove the entries of `status.devices` for devices that the claim gives up, as the server does."""
    if not (old and (entries := dig(claim, "status", "devices"))):
        return claim
    freed = _allocated(old) - _allocated(claim)
    status = {name: value for name, value in claim["status"].items() if name != "devices"}
    kept = [entry for entry in entries if _identity(entry) not in freed]
    return {**claim, "status": status | ({"devices": kept} if kept else {})}


def _raise_if_any(kind: Kind, body: Json, faults: Faults) -> None:
    if found := list(islice(faults, _MAX_FAULTS_REPORTED)):
        raise InvalidObject(kind, body["metadata"].get("name", ""), found)


def _faults(kind: Kind, body: Json, old: Json | None, release: Release) -> Faults:
    yield from metadata_faults(body["metadata"], old and old["metadata"])
    if kind is SLICE:
        yield from owner_faults(body["metadata"])
        yield from slice_faults(body, old, release)
    elif kind is DEVICE_CLASS:
        yield from class_faults(body, _accept_any_selector)
    elif kind is TAINT_RULE:
        yield from taint_rule_faults(body, release)
    elif old:
        yield from changed(old, body, "spec")
    else:
        path = ("spec", "devices") if kind is CLAIM else ("spec", "spec", "devices")
        yield from claim_faults(
            dig(body, *path) or {}, path, _accept_any_selector, allows_admin_access=True, release=release
        )
    if kind is CLAIM_TEMPLATE:
        yield from label_faults(dig(body, "spec", "metadata") or {}, "spec", "metadata")


def _accept_any_selector(expression: str) -> None:
    """Accept the selector. Admission checks selectors, and the right to admin access."""


def _as_server_message(fault: FieldError) -> str:
    steps = (f"[{step}]" if isinstance(step, int | Key) else f".{step}" for step in fault.path)
    return f"{''.join(steps).removeprefix('.')}: {fault.complaint}"


def _status_faults(claim: Json, old: Json | None, release: Release) -> Faults:
    """Check a ResourceClaim's status: its allocation, its consumers and its devices."""
    status = claim.get("status") or {}
    allocation, before = status.get("allocation"), dig(old, *_ALLOCATION)
    yield from _consumer_faults(claim, old)
    if allocation is not None and before is None:
        yield from _allocation_faults(allocation, request_names(dig(claim, "spec", "devices") or {}), release)
    elif allocation is not None and allocation != before:
        yield FieldError(_ALLOCATION, "is immutable", "Remove the allocation first, then write the new one")
    if entries := status.get("devices"):
        yield from repeats(map(_identity, entries), "status", "devices")
        for index, entry in enumerate(entries):
            yield from _device_status_faults(entry, _allocated(claim), ("status", "devices", index))


def _identity(entry: Json) -> tuple[Any, ...]:
    return tuple(entry.get(field) for field in ("driver", "pool", "device", "shareID"))


def _allocated(claim: Json) -> set[tuple[Any, ...]]:
    return set(map(_identity, dig(claim, *_ALLOCATION, "devices", "results") or ()))


def _consumer_faults(claim: Json, old: Json | None) -> Faults:
    consumers = dig(claim, *_RESERVED_FOR) or ()
    yield from too_many(consumers, 256, *_RESERVED_FOR)
    yield from repeats((consumer.get("uid") for consumer in consumers), *_RESERVED_FOR)
    for index, consumer in enumerate(consumers):
        yield from missing(consumer, ("resource", "name", "uid"), *_RESERVED_FOR, index)
    if consumers and dig(claim, *_ALLOCATION) is None:
        yield FieldError(_RESERVED_FOR, "may not be set without an allocation")
    elif old and dig(old, "metadata", "deletionTimestamp"):
        earlier = dig(old, *_RESERVED_FOR) or ()
        if any(consumer not in earlier for consumer in consumers):
            yield FieldError(_RESERVED_FOR, "may not grow while the claim is being deleted")


def _allocation_faults(allocation: Json, requests: Set[str], release: Release) -> Faults:
    devices, path = allocation.get("devices") or {}, (*_ALLOCATION, "devices")
    results = devices.get("results") or ()
    yield from too_many(results, 32, *path, "results")
    for index, result in enumerate(results):
        here = (*path, "results", index)
        if result.get("request") not in requests:
            yield FieldError(
                (*here, "request"), f"is {result.get('request')!r}, which is no request of the claim"
            )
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


def _device_status_faults(entry: Json, allocated: Set[tuple[Any, ...]], path: FieldPath) -> Faults:
    if _identity(entry) not in allocated:
        yield from _identity_faults(entry, path)
        yield FieldError(path, "must be a device, or a share, that is allocated to the claim")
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
            yield FieldError((*here, "observedGeneration"), "must not be negative")


def _network_faults(network: Json, path: FieldPath) -> Faults:
    yield from too_long(network.get("interfaceName") or "", 256, *path, "interfaceName")
    yield from too_long(network.get("hardwareAddress") or "", 128, *path, "hardwareAddress")
    addresses = network.get("ips") or ()
    yield from too_many(addresses, 16, *path, "ips")
    yield from repeats(addresses, *path, "ips")
    for index in (index for index, address in enumerate(addresses) if not _is_canonical(address)):
        yield FieldError((*path, "ips", index), "must be an address and a prefix length, in canonical form")


def _is_canonical(address: str) -> bool:
    try:
        return str(ipaddress.ip_interface(address)) == address
    except ValueError:
        return False
