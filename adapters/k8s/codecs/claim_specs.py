"""Decodes claim specs and DeviceClasses in every served version, and encodes allocations.

It also defines the built-in DeviceClasses. After a change to those, run deploy/write-classes.
"""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from adapters.k8s.api import DEVICE_CLASS, DRA_GROUP, Json, dig, ref_of
from adapters.k8s.codecs.claims import alternatives_of, decode_amounts, decode_tolerations
from adapters.k8s.codecs.resource_slices import CLAIM_SPEC, CLASS_SPEC, unknown_fields
from core.controller.events import is_immediate
from core.errors import Code, Problem
from core.model.claim import AllocatedDevice, ConfigSource
from core.model.claim_spec import (
    ClaimSpec,
    DeviceClass,
    DeviceConstraint,
    DeviceRequest,
    DeviceWithBindingConditions,
    SubRequest,
)
from core.model.config import GPU_RESOURCE, Sharing
from core.model.immediate_claim import MODE_ANNOTATION
from core.model.quantity import format_quantity, parse_quantity
from core.model.resource_slice import DRIVER_NAME

MIG_CLASS = "mig.nvidia.com"
UNSHARED_CLASS = f"unshared.{DRIVER_NAME}"
SHARED_CLASSES = {
    Sharing.TIME_SLICING: f"time-sliced.{DRIVER_NAME}",
    Sharing.MPS: f"mps.{DRIVER_NAME}",
    Sharing.MEMORY: f"shared-by-memory.{DRIVER_NAME}",
}

_PROFILES_BY_MODEL = {
    "A30": "1g.6gb 1g.6gb+me 2g.12gb 2g.12gb+me 4g.24gb",
    "A100 40 GB": "1g.5gb 1g.5gb+me 1g.10gb 2g.10gb 3g.20gb 4g.20gb 7g.40gb",
    "A100 and H100 80 GB": "1g.10gb 1g.10gb+me 1g.20gb 2g.20gb 3g.40gb 4g.40gb 7g.80gb",
    "H100 NVL": "1g.12gb 1g.12gb+me 1g.24gb 2g.24gb 3g.47gb 4g.47gb 7g.94gb",
    "H100, H20 and GH200 96 GB": "1g.12gb 1g.12gb+me 1g.24gb 2g.24gb 3g.48gb 4g.48gb 7g.96gb",
    "H200": "1g.18gb 1g.18gb+me 1g.35gb 2g.35gb 3g.71gb 4g.71gb 7g.141gb",
    "GH200 144 GB": "1g.18gb 1g.18gb+me 1g.36gb 2g.36gb 3g.72gb 4g.72gb 7g.144gb",
    "B200": "1g.23gb 1g.23gb+me 1g.45gb 2g.45gb 3g.90gb 4g.90gb 7g.180gb",
    "GB200 186 GB": "1g.23gb 1g.23gb+me 1g.47gb 2g.47gb 3g.93gb 4g.93gb 7g.186gb",
    "GB200 189 GB": "1g.24gb 1g.24gb+me 1g.47gb 2g.47gb 3g.95gb 4g.95gb 7g.189gb",
    "B300": "1g.34gb 1g.34gb+me 1g.67gb 2g.67gb 3g.135gb 4g.135gb 7g.269gb",
    "GB300": "1g.35gb 1g.35gb+me 1g.70gb 2g.70gb 3g.139gb 4g.139gb 7g.278gb",
    "RTX PRO 6000": (
        "1g.24gb 1g.24gb+me 1g.24gb+gfx 1g.24gb+me.all 1g.24gb-me"
        " 2g.48gb 2g.48gb+gfx 2g.48gb+me.all 2g.48gb-me 4g.96gb 4g.96gb+gfx"
    ),
}
MIG_PROFILES = tuple(dict.fromkeys(" ".join(_PROFILES_BY_MODEL.values()).split()))

_ATTRIBUTES = f"device.attributes['{DRIVER_NAME}']"

_MAX_AMOUNT = 2**63 - 1
_MAX_SHOWN_LENGTH = 24


def decode_class(body: Json) -> DeviceClass:
    metadata, spec = body["metadata"], body.get("spec") or {}
    return DeviceClass(
        metadata["name"],
        _selectors(spec),
        extended_resource=spec.get("extendedResourceName") or None,
        created=metadata.get("creationTimestamp") or "",
        unsupported=unknown_fields(spec, CLASS_SPEC),
    )


def decode_claim_spec(claim: Json) -> ClaimSpec:
    devices = dig(claim, "spec", "devices") or {}
    unsupported = unknown_fields(claim.get("spec"), CLAIM_SPEC)
    # A request or a constraint of a new kind lacks the fields that are read here.
    requests = [it for it in devices.get("requests") or () if not unsupported or _names_classes(it)]
    if fault := next(_amount_problems(requests, _is_immediate(claim)), None):
        return ClaimSpec(str(ref_of(claim)), (), fault=fault)
    return ClaimSpec(
        str(ref_of(claim)),
        tuple(map(_decode_request, requests)),
        () if unsupported else tuple(map(_decode_constraint, devices.get("constraints") or ())),
        unsupported,
    )


def encode_allocation(
    claim: Json, devices: Sequence[AllocatedDevice], classes: Mapping[str, Json], node_name: str
) -> Json:
    """Encode an allocation as the scheduler does, with each class's configs before the claim's own."""
    spec = dig(claim, "spec", "devices") or {}
    subrequests = _subrequests_of(claim)
    configs = [
        {**config, "source": ConfigSource.CLASS.value, "requests": [request]}
        for request in dict.fromkeys(device.request for device in devices)
        for config in dig(classes[subrequests[request]["deviceClassName"]], "spec", "config") or ()
    ]
    chosen = {name for device in devices for name in (device.request, device.parent_request)}
    configs += [
        {**config, "source": ConfigSource.CLAIM.value}
        for config in spec.get("config") or ()
        if not config.get("requests") or chosen.intersection(config["requests"])
    ]
    on_node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node_name]}]}
    return {
        "devices": {
            "results": [_encode_result(each, subrequests[each.request]) for each in devices],
            "config": configs,
        },
        **({"nodeSelector": {"nodeSelectorTerms": [on_node]}} if devices else {}),
    }


def encode_result(claim: Json, device: AllocatedDevice) -> Json:
    return _encode_result(device, _subrequests_of(claim)[device.request])


def allocated_node(claim: Json) -> str | None:
    for term in dig(claim, "status", "allocation", "nodeSelector", "nodeSelectorTerms") or ():
        for match in term.get("matchFields") or ():
            return str(match["values"][0])
    return None


def _subrequests_of(claim: Json) -> dict[str, Json]:
    requests = dig(claim, "spec", "devices", "requests") or ()
    return {name: subrequest for request in requests for name, subrequest in alternatives_of(request).items()}


def _encode_result(device: AllocatedDevice, subrequest: Json) -> Json:
    result: Json = {
        "request": device.request,
        "driver": device.driver,
        "pool": device.pool,
        "device": device.device,
    }
    share_id = device.share_id
    if not share_id and device.consumed is not None:
        share_id = str(uuid.uuid4())
    optional = {
        "adminAccess": device.admin_access,
        "tolerations": subrequest.get("tolerations"),
        "shareID": share_id,
        "consumedCapacity": {name: format_quantity(amount) for name, amount in device.consumed or ()},
    }
    if isinstance(device, DeviceWithBindingConditions):
        optional["bindingConditions"] = list(device.binding_conditions)
        optional["bindingFailureConditions"] = list(device.binding_failure_conditions)
    return result | {name: value for name, value in optional.items() if value}


def _is_immediate(claim: Json) -> bool:
    return is_immediate(str(dig(claim, "metadata", "annotations", MODE_ANNOTATION)))


def _amount_problems(requests: Sequence[Json], immediate: bool) -> Iterator[Problem]:
    """Yield a problem for each requested capacity that cannot be allocated.

    The API server accepts any amount. The scheduler allocates a negative one too, so that is refused only in
    an Immediate claim, which our controller allocates.
    """
    for name, subrequest in (each for request in requests for each in alternatives_of(request).items()):
        for capacity, written in (dig(subrequest, "capacity", "requests") or {}).items():
            amount, text = None, str(written)
            with suppress(ValueError):
                amount = parse_quantity(text)
            if amount is None or abs(amount) > _MAX_AMOUNT:
                complaint = "is out of range"
            elif amount < 0 and immediate:
                complaint = "is negative"
            else:
                continue
            shown = text if len(text) <= _MAX_SHOWN_LENGTH else f"{text[:_MAX_SHOWN_LENGTH]}..."
            cause = f"Request {name} asks for {shown} of {capacity}, which {complaint}"
            remedy = "Create the claim again with an amount that a device has, or without capacity.requests"
            yield Problem(Code.BAD_CLAIM_CONFIG, cause, remedy)


def _names_classes(request: Json) -> bool:
    return all("deviceClassName" in body for body in alternatives_of(request).values())


def _decode_request(request: Json) -> DeviceRequest:
    subrequests = tuple(_decode_subrequest(name, body) for name, body in alternatives_of(request).items())
    return DeviceRequest(request["name"], subrequests)


def _decode_subrequest(name: str, body: Json) -> SubRequest:
    count = None if body.get("allocationMode") == "All" else body.get("count") or 1
    return SubRequest(
        name,
        body["deviceClassName"],
        _selectors(body),
        count,
        bool(body.get("adminAccess")),
        decode_amounts(dig(body, "capacity", "requests")),
        decode_tolerations(body),
    )


def _decode_constraint(body: Json) -> DeviceConstraint:
    distinct = body.get("distinctAttribute")
    return DeviceConstraint(
        distinct or body["matchAttribute"], tuple(body.get("requests") or ()), bool(distinct)
    )


def _selectors(body: Json) -> tuple[str, ...]:
    known = (it for it in body.get("selectors") or () if not unknown_fields(it, CLASS_SPEC["selectors"]))
    return tuple(selector["cel"]["expression"] for selector in known)


def built_in_classes() -> list[Json]:
    # A selector that reads a missing attribute makes its pod unschedulable everywhere, so each checks first.
    shared = f"'sharing' in {_ATTRIBUTES}"
    return [
        _device_class(DRIVER_NAME, "gpu", resource=GPU_RESOURCE),
        _device_class(MIG_CLASS, "mig"),
        _device_class(f"vfio.{DRIVER_NAME}", "vfio"),
        _device_class(UNSHARED_CLASS, "gpu", f"!({shared})"),
        *(
            _device_class(name, "gpu", shared, f"{_ATTRIBUTES}.sharing == '{sharing}'")
            for sharing, name in SHARED_CLASSES.items()
        ),
        *map(_profile_class, MIG_PROFILES),
    ]


def _profile_class(profile: str) -> Json:
    plain = profile.replace("+", ".")
    condition = f"{_ATTRIBUTES}.profile == '{profile}'"
    return _device_class(f"profile-{plain}.{MIG_CLASS}", "mig", condition, resource=f"nvidia.com/mig-{plain}")


def _device_class(name: str, device_type: str, *conditions: str, resource: str = "") -> Json:
    ours = f"device.driver == '{DRIVER_NAME}'", f"{_ATTRIBUTES}.type == '{device_type}'"
    spec: Json = {"selectors": [{"cel": {"expression": " && ".join((*ours, *conditions))}}]}
    if resource:
        spec["extendedResourceName"] = resource
    return {
        "apiVersion": f"{DRA_GROUP}/v1",
        "kind": DEVICE_CLASS.name,
        "metadata": {"name": name},
        "spec": spec,
    }
