"""Extended resources, such as nvidia.com/gpu: how much a pod asks for, and what the API server allows."""

from collections import Counter
from collections.abc import Iterator
from fractions import Fraction

from adapters.k8s.api import Json, dig
from core.documents import Fault, FieldPath
from core.quantity import parse_quantity


def asked_by_container(container: Json) -> Counter[str]:
    amounts = _extended(container, "requests") | _extended(container, "limits")
    return +Counter({resource: int(amount) for resource, amount in amounts.items()})


def asked_by_pod(pod: Json) -> Counter[str]:
    """The most that it needs at any one time."""
    lasting: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container, lasts in in_starting_order(pod):
        needed = lasting + asked_by_container(container)
        peak |= needed
        lasting = needed if lasts else lasting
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
        resource: parse_quantity(str(amount or 0))
        for resource, amount in (amounts or {}).items()
        if "/" in resource and "kubernetes.io/" not in resource
    }


def _extended(container: Json, section: str) -> dict[str, Fraction]:
    return extended(dig(container, "resources", section))
