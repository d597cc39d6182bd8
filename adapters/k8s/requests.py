"""What claims and classes ask for, and the allocation that answers them, in every served version."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from adapters.k8s.api import Json, dig, ref_of
from adapters.k8s.devices import decode_amounts, decode_tolerations
from adapters.k8s.known_fields import CLAIM_SPEC, CLASS_SPEC, unknown_fields
from core.allocation.requests import Ask, ConditionalDevice, Constraint, Demand, DeviceClass, Request
from core.claims import AllocatedDevice, ConfigSource
from core.immediate.claims import MODE_ANNOTATION
from core.immediate.notices import is_immediate
from core.problems import Code, Problem
from core.quantity import format_quantity, parse_quantity

_LARGEST_AMOUNT = 2**63 - 1
_LONGEST_SHOWN = 24


def decode_class(body: Json) -> DeviceClass:
    metadata, spec = body["metadata"], body.get("spec") or {}
    return DeviceClass(
        metadata["name"],
        _selectors(spec),
        spec.get("extendedResourceName") or None,
        metadata.get("creationTimestamp") or "",
        unknown_fields(spec, CLASS_SPEC),
    )


def decode_demand(claim: Json) -> Demand:
    devices = dig(claim, "spec", "devices") or {}
    unsupported = unknown_fields(claim.get("spec"), CLAIM_SPEC)
    # A request or a constraint of a new kind lacks the fields that are read here.
    requests = [it for it in devices.get("requests") or () if not unsupported or _names_classes(it)]
    if fault := next(_amount_faults(requests, _is_immediate(claim)), None):
        return Demand(str(ref_of(claim)), (), fault=fault)
    return Demand(
        str(ref_of(claim)),
        tuple(
            Request(
                request["name"], tuple(_ask(name, body) for name, body in alternatives_of(request).items())
            )
            for request in requests
        ),
        () if unsupported else tuple(map(_constraint, devices.get("constraints") or ())),
        unsupported,
    )


def alternatives_of(request: Json) -> dict[str, Json]:
    """By the name that a result would carry. In v1beta1 a plain request has no `exactly` around it."""
    if subrequests := request.get("firstAvailable"):
        return {f"{request['name']}/{subrequest['name']}": subrequest for subrequest in subrequests}
    return {request["name"]: request.get("exactly") or request}


def encode_allocation(
    claim: Json, devices: Sequence[AllocatedDevice], classes: Mapping[str, Json], node_name: str
) -> Json:
    """As the scheduler writes it: the configs of each class used, and then the claim's own."""
    spec = dig(claim, "spec", "devices") or {}
    asks = _asks_of(claim)
    configs = [
        {**config, "source": ConfigSource.CLASS.value, "requests": [request]}
        for request in dict.fromkeys(device.request for device in devices)
        for config in dig(classes[asks[request]["deviceClassName"]], "spec", "config") or ()
    ]
    chosen = {name for device in devices for name in (device.request, device.parent_request)}
    configs += [
        {**config, "source": ConfigSource.CLAIM.value}
        for config in spec.get("config") or ()
        if not config.get("requests") or chosen.intersection(config["requests"])
    ]
    on_node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node_name]}]}
    return {
        "devices": {"results": [_result(each, asks[each.request]) for each in devices], "config": configs},
        **({"nodeSelector": {"nodeSelectorTerms": [on_node]}} if devices else {}),
    }


def encode_result(claim: Json, device: AllocatedDevice) -> Json:
    return _result(device, _asks_of(claim)[device.request])


def allocated_node(claim: Json) -> str | None:
    for term in dig(claim, "status", "allocation", "nodeSelector", "nodeSelectorTerms") or ():
        for match in term.get("matchFields") or ():
            return str(match["values"][0])
    return None


def _asks_of(claim: Json) -> dict[str, Json]:
    requests = dig(claim, "spec", "devices", "requests") or ()
    return {name: ask for request in requests for name, ask in alternatives_of(request).items()}


def _result(device: AllocatedDevice, ask: Json) -> Json:
    result: Json = {
        "request": device.request,
        "driver": device.driver,
        "pool": device.pool,
        "device": device.device,
    }
    optional = {
        "adminAccess": device.admin_access,
        "tolerations": ask.get("tolerations"),
        "shareID": device.share_id or (device.consumed is not None and str(uuid.uuid4())),
        "consumedCapacity": {name: format_quantity(amount) for name, amount in device.consumed or ()},
    }
    if isinstance(device, ConditionalDevice):
        optional["bindingConditions"] = list(device.binding_conditions)
        optional["bindingFailureConditions"] = list(device.binding_failure_conditions)
    return result | {name: value for name, value in optional.items() if value}


def _is_immediate(claim: Json) -> bool:
    return is_immediate(str(dig(claim, "metadata", "annotations", MODE_ANNOTATION)))


def _amount_faults(requests: Sequence[Json], immediate: bool) -> Iterator[Problem]:
    """The API server takes any amount. The scheduler serves a negative one too, so only we refuse that."""
    for name, ask in (each for request in requests for each in alternatives_of(request).items()):
        for capacity, written in (dig(ask, "capacity", "requests") or {}).items():
            amount, text = None, str(written)
            with suppress(ValueError):
                amount = parse_quantity(text)
            if amount is None or abs(amount) > _LARGEST_AMOUNT:
                complaint = "is out of range"
            elif amount < 0 and immediate:
                complaint = "is negative"
            else:
                continue
            shown = text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."
            cause = f"Request {name} asks for {shown} of {capacity}, which {complaint}"
            remedy = "Create the claim again with an amount that a device has, or without capacity.requests"
            yield Problem(Code.BAD_CLAIM_CONFIG, cause, remedy)


def _names_classes(request: Json) -> bool:
    return all("deviceClassName" in body for body in alternatives_of(request).values())


def _ask(name: str, body: Json) -> Ask:
    count = None if body.get("allocationMode") == "All" else body.get("count") or 1
    return Ask(
        name,
        body["deviceClassName"],
        _selectors(body),
        count,
        bool(body.get("adminAccess")),
        decode_amounts(dig(body, "capacity", "requests")),
        decode_tolerations(body),
    )


def _constraint(body: Json) -> Constraint:
    distinct = body.get("distinctAttribute")
    return Constraint(distinct or body["matchAttribute"], tuple(body.get("requests") or ()), bool(distinct))


def _selectors(body: Json) -> tuple[str, ...]:
    known = (it for it in body.get("selectors") or () if not unknown_fields(it, CLASS_SPEC["selectors"]))
    return tuple(selector["cel"]["expression"] for selector in known)
