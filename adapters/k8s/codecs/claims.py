"""Decodes allocated ResourceClaims, and finds which pods use which claims.

A claim's status has the same shape in every served version.
"""

from collections.abc import Iterable, Iterator
from fractions import Fraction

from adapters.k8s.api import CLAIM, Api, Json, NotFound, dig, ref_of
from core.errors import Code, Problem, Refusal
from core.model.claim import AllocatedDevice, Claim, ConfigSource, DeviceConfig, ObjectRef
from core.model.document import FieldError
from core.model.quantity import parse_quantity
from core.model.resource_slice import DRIVER_NAME, Toleration


class ApiClaimReader:
    """Gets the claim that the kubelet names, and refuses one that is gone or not allocated."""

    def __init__(self, api: Api) -> None:
        self._api = api

    def fetch(self, ref: ObjectRef) -> Claim:
        try:
            body = self._api.get(CLAIM, ref.name, ref.namespace) if ref.name else {}
        except NotFound:
            body = {}
        if dig(body, "metadata", "uid") != ref.uid:
            cause = f"Claim {ref} with UID {ref.uid} no longer exists"
            raise Refusal(Code.CLAIM_NOT_FOUND, cause, "Delete the pod and create it again")
        if dig(body, "status", "allocation") is None:
            cause = f"Claim {ref} has no devices allocated"
            raise Refusal(Code.CLAIM_NOT_ALLOCATED, cause, "Let the scheduler place the pod")
        return decode_claim(body)


def decode_claim(body: Json) -> Claim:
    entries = dig(body, "status", "allocation", "devices", "config") or ()
    configs = [_decode_config(entry) for entry in entries if dig(entry, "opaque", "driver") == DRIVER_NAME]
    return Claim(
        ref_of(body),
        allocated_devices(body),
        tuple(config for config in configs if isinstance(config, DeviceConfig)),
        () if pod_groups_of(body) else pods_of(body),
        config_fault=next((config for config in configs if isinstance(config, Problem)), None),
        requested_capacity=tuple(_requested_capacity(body)),
    )


def _requested_capacity(claim: Json) -> Iterator[tuple[str, str, Fraction]]:
    for request in dig(claim, "spec", "devices", "requests") or ():
        for name, subrequest in alternatives_of(request).items():
            yield from ((name, *amount) for amount in decode_amounts(dig(subrequest, "capacity", "requests")))


def allocated_devices(claim: Json) -> tuple[AllocatedDevice, ...]:
    return tuple(
        AllocatedDevice(
            result["request"],
            result["driver"],
            result["pool"],
            result["device"],
            bool(result.get("adminAccess")),
            result.get("shareID"),
            decode_amounts(result.get("consumedCapacity")) if result.get("shareID") else None,
            decode_tolerations(result),
        )
        for result in dig(claim, "status", "allocation", "devices", "results") or ()
    )


def alternatives_of(request: Json) -> dict[str, Json]:
    """Return a request's subrequests, or the request itself, by the name that a result would carry.

    In v1beta1 a plain request has no `exactly` around it.
    """
    if subrequests := request.get("firstAvailable"):
        return {f"{request['name']}/{subrequest['name']}": subrequest for subrequest in subrequests}
    return {request["name"]: request.get("exactly") or request}


def decode_amounts(amounts: Json | None) -> tuple[tuple[str, Fraction], ...]:
    return tuple(sorted((name, parse_quantity(str(amount))) for name, amount in (amounts or {}).items()))


def decode_tolerations(owner: Json) -> tuple[Toleration, ...]:
    return tuple(
        Toleration(
            each.get("key") or None,
            None if each.get("operator") == "Exists" else each.get("value") or "",
            each.get("effect") or None,
        )
        for each in owner.get("tolerations") or ()
    )


def claim_names(pod: Json) -> dict[str, str]:
    """Map the pod's own name for each claim to the name of the ResourceClaim, if it has one yet."""
    entries = (
        *(pod["spec"].get("resourceClaims") or ()),
        *(dig(pod, "status", "resourceClaimStatuses") or ()),
    )
    return {entry["name"]: entry["resourceClaimName"] for entry in entries if entry.get("resourceClaimName")}


def extended_claim_name(pod: Json) -> str | None:
    """Return the claim that the scheduler has made for the extended resources in the pod's limits."""
    name: str | None = dig(pod, "status", "extendedResourceClaimStatus", "resourceClaimName")
    return name


def extended_requests(pod: Json) -> list[tuple[str, str, str]]:
    """Return the container, resource and request names that the pod's extended-resource claim maps."""
    mappings = dig(pod, "status", "extendedResourceClaimStatus", "requestMappings") or ()
    return [(it["containerName"], it["resourceName"], it["requestName"]) for it in mappings]


def claims_used(pod: Json) -> set[str]:
    """Return the names of all the pod's claims, the one for its extended resources included."""
    return {*claim_names(pod).values(), *filter(None, [extended_claim_name(pod)])}


def pods_of(claim: Json) -> tuple[ObjectRef, ...]:
    return tuple(
        ObjectRef(claim["metadata"]["namespace"], consumer["name"], consumer["uid"])
        for consumer in dig(claim, "status", "reservedFor") or ()
        if consumer["resource"] == "pods" and not consumer.get("apiGroup")
    )


def pod_groups_of(claim: Json) -> list[str]:
    """Return the names of the PodGroups for which the claim is reserved. Their pods are not listed in it."""
    return [
        consumer["name"]
        for consumer in dig(claim, "status", "reservedFor") or ()
        if (consumer.get("apiGroup"), consumer["resource"]) == ("scheduling.k8s.io", "podgroups")
    ]


def pods_using(claim: ObjectRef, pods: Iterable[Json]) -> list[ObjectRef]:
    """Return those of the pods that use the claim and have not ended."""
    return [
        ref_of(pod)
        for pod in pods
        if ref_of(pod).namespace == claim.namespace
        and claim.name in claims_used(pod)
        and dig(pod, "status", "phase") not in ("Succeeded", "Failed")
    ]


def _decode_config(entry: Json) -> DeviceConfig | Problem:
    # Imported on first use: most nodes never see a config, and the models cost time and memory.
    from adapters.k8s.codecs.parameters import read_parameters

    source = ConfigSource(entry["source"])
    parsed = read_parameters(entry["opaque"].get("parameters"))
    if isinstance(parsed, FieldError):
        owner = "the device class" if source is ConfigSource.CLASS else "the claim"
        return Problem(Code.BAD_CLAIM_CONFIG, f"In the opaque parameters of {owner}, {parsed}", parsed.remedy)
    return DeviceConfig(source, tuple(entry.get("requests") or ()), *parsed)
