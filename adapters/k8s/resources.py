"""Extended resources, such as nvidia.com/gpu: how much a pod asks for, and what the API server allows."""

from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache

from adapters.k8s.api import Json, dig
from core.documents import Fault, FieldPath
from core.quantity import parse_quantity

_parsed = lru_cache(256)(parse_quantity)


def asked_by_container(container: Json) -> dict[str, int]:
    amounts = _extended(container, "requests") | _extended(container, "limits")
    return {resource: count for resource, amount in amounts.items() if (count := int(amount)) > 0}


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


def in_starting_order(pod: Json) -> Iterator[tuple[Json, bool]]:
    """Each container, and whether it lasts as long as the pod: all do but init containers, bar sidecars."""
    for container in pod["spec"].get("initContainers") or ():
        yield container, container.get("restartPolicy") == "Always"
    for container in pod["spec"].get("containers") or ():
        yield container, True


def resource_faults(container: Json, path: FieldPath) -> Iterator[Fault]:
    limits = _extended(container, "limits")
    for resource, amount in limits.items():
        if amount < 0 or amount.denominator != 1:
            remedy = "Ask for 1; to share a card, configure replicas" if 0 < amount < 1 else "Correct it"
            yield Fault((*path, "resources", "limits", resource), "must be a whole number, 0 or more", remedy)
    for resource, amount in _extended(container, "requests").items():
        if amount != limits.get(resource):
            complaint = "must equal its limit" if resource in limits else "has no limit"
            yield Fault((*path, "resources", "requests", resource), complaint, "Give it under limits alone")


def extended(amounts: Json | None) -> dict[str, Fraction]:
    return {
        resource: _parsed(str(amount or 0))
        for resource, amount in (amounts or {}).items()
        if "/" in resource and "kubernetes.io/" not in resource
    }


def _extended(container: Json, section: str) -> dict[str, Fraction]:
    return extended(dig(container, "resources", section))
