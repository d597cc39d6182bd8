"""Extended resources, such as nvidia.com/gpu: how much a pod asks for, and what the API server allows."""

from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache

from adapters.k8s.api import Json, dig
from adapters.k8s.claims import extended_requests
from core.documents import Fault, FieldPath
from core.explain.limits import CLASS_PREFIX
from core.explain.wants import ContainerLimits, Tenant
from core.quantity import parse_quantity

_parsed = lru_cache(256)(parse_quantity)


def asked_by_container(container: Json) -> dict[str, int]:
    amounts = _amounts(container).items()
    return {resource: int(amount) for resource, amount in amounts if amount > 0 and amount.denominator == 1}


def fractional_resources(container: Json) -> list[str]:
    """The API server takes a fraction of a class's own resource, but the scheduler gives no device for it."""
    return [resource for resource, amount in _amounts(container).items() if amount.denominator != 1]


def asked_by_pod(pod: Json) -> dict[str, int]:
    """The most that it needs at any one time."""
    lasting: dict[str, int] = {}
    peak: dict[str, int] = {}
    for container, lasts in in_starting_order(pod):
        for resource, count in asked_by_container(container).items():
            needed = lasting.get(resource, 0) + count
            peak[resource] = max(peak.get(resource, 0), needed)
            if lasts:
                lasting[resource] = needed
    return peak


def decode_tenant(pod: Json) -> Tenant:
    asked = asked_by_pod(pod)
    through_dra = {name: asked.pop(name) for _, name, _ in extended_requests(pod) if name in asked}
    return Tenant(asked, through_dra)


def container_limits(pod: Json) -> Iterator[ContainerLimits]:
    for container, lasts in in_starting_order(pod):
        # The API server copies each limit to the requests, which are what the scheduler numbers.
        names = sorted(
            {name for part in ("limits", "requests") for name in dig(container, "resources", part) or ()}
        )
        asked = sorted(asked_by_container(container).items())
        yield ContainerLimits(container["name"], lasts, tuple((it, n, names.index(it)) for it, n in asked))


def in_starting_order(pod: Json) -> Iterator[tuple[Json, bool]]:
    """Each container, and whether it lasts as long as the pod: all do but init containers, bar sidecars."""
    for container in pod["spec"].get("initContainers") or ():
        yield container, container.get("restartPolicy") == "Always"
    for container in pod["spec"].get("containers") or ():
        yield container, True


def resource_faults(container: Json, path: FieldPath) -> Iterator[Fault]:
    limits, requests = _extended(container, "limits"), _extended(container, "requests")
    for resource, amount in limits.items():
        # To the API server a class's own name is a native resource, which may be a fraction, as CPU may.
        if amount < 0 or (amount.denominator != 1 and not resource.startswith(CLASS_PREFIX)):
            remedy = "Ask for 1; to share a card, configure replicas" if 0 < amount < 1 else "Correct it"
            yield Fault((*path, "resources", "limits", resource), "must be a whole number, 0 or more", remedy)
    for resource, amount in requests.items():
        where = (*path, "resources", "requests", resource)
        if resource.startswith(CLASS_PREFIX):
            if not 0 <= amount <= limits.get(resource, amount):
                yield Fault(where, "must be 0 or more, and at most its limit", "Give it under limits alone")
        elif amount != limits.get(resource):
            complaint = "must equal its limit" if resource in limits else "has no limit"
            yield Fault(where, complaint, "Give it under limits alone")


def extended(amounts: Json | None) -> dict[str, Fraction]:
    return {
        resource: _parsed(str(amount or 0))
        for resource, amount in (amounts or {}).items()
        if ("/" in resource and "kubernetes.io/" not in resource) or resource.startswith(CLASS_PREFIX)
    }


def _extended(container: Json, section: str) -> dict[str, Fraction]:
    return extended(dig(container, "resources", section))


def _amounts(container: Json) -> dict[str, Fraction]:
    return _extended(container, "limits") | _extended(container, "requests")
