"""Measures what a pod or a claim takes of a ResourceQuota, as the API server's evaluators do."""

from collections import Counter
from collections.abc import Iterable, Iterator
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from adapters.k8s.api import DEVICE_CLASS, Json, dig
from adapters.k8s.codecs.claims import alternatives_of
from adapters.k8s.codecs.compute import in_starting_order, pod_compute, stated
from adapters.k8s.codecs.pod_rules import PREFERRED_AFFINITY, REQUIRED_AFFINITY
from adapters.k8s.codecs.pods import pod_extended_resources
from adapters.k8s.memory.api_server import MemoryApi
from core.model.claim_spec import MAX_DEVICES
from core.model.quantity import format_quantity, parse_quantity
from core.model.resource_slice import Feature
from core.scheduling.allocator.counters import NANO
from core.scheduling.filter.extended_resources import CLASS_PREFIX, REVISED_IN
from core.scheduling.filter.requirements import CPU, PODS

Usage = dict[str, int]
"""A usage maps the keys of a quota to billionths. No quantity is finer, and fractions are slow."""

POD_COUNT = "count/pods"
CLAIM_COUNT = "count/resourceclaims.resource.k8s.io"
DEVICES_SUFFIX = ".deviceclass.resource.k8s.io/devices"
COMPUTE = ("cpu", "memory", "ephemeral-storage")

_MILLI = NANO // 1000
_MUST_BE_STATED = {
    f"{prefix}{resource}": (section, resource)
    for prefix, section in (("", "requests"), ("requests.", "requests"), ("limits.", "limits"))
    for resource in ("cpu", "memory")
}


class Scope(NamedTuple):
    """One expression of a quota's scope selector."""

    name: str
    operator: str
    values: tuple[str, ...]


def amounts(quantities: Json | None) -> Usage:
    return {name: _billionths(str(quantity or 0)) for name, quantity in (quantities or {}).items()}


def format_billionths(amount: int) -> str:
    if amount % NANO and not amount % _MILLI:
        return f"{amount // _MILLI}m"
    return format_quantity(Fraction(amount, NANO))


def pod_usage(pod: Json) -> Usage:
    """Return the pod's usage. One that has ended counts only as an object."""
    if dig(pod, "status", "phase") in ("Failed", "Succeeded"):
        return {POD_COUNT: NANO}
    usage = {POD_COUNT: NANO, "pods": NANO}
    for resource, amount in _compute(pod).items():
        usage[resource] = usage[f"requests.{resource}"] = amount
    usage |= {f"requests.{name}": count * NANO for name, count in pod_extended_resources(pod).items()}
    return usage | {f"limits.{name}": amount for name, amount in _limits(pod).items() if name in COMPUTE}


def claim_usage(requests: Iterable[Json], store: MemoryApi, paid_by: Json | None = None) -> Usage:
    """Return the usage of a claim with these requests.

    `paid_by` is the pod for whose limits the claim is made. What that pod is charged is not charged again.
    """
    devices = Counter[str]()
    for request in requests:
        devices += _most_by_class(request)
    usage = {CLAIM_COUNT: NANO, **{name + DEVICES_SUFFIX: count * NANO for name, count in devices.items()}}
    if Feature.EXTENDED_RESOURCES in store.features and store.release >= REVISED_IN:
        paid = pod_usage(paid_by) if paid_by else {}
        for name, count in devices.items():
            own_name = dig(store.lookup(DEVICE_CLASS, name), "spec", "extendedResourceName")
            for key in (f"requests.{it}" for it in (CLASS_PREFIX + name, own_name) if it):
                usage[key] = max(count * NANO - paid.get(key, 0), 0)
    return usage


def unstated(pod: Json, keys: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield each of a quota's keys that every container must state, with each container that does not."""
    if stated(pod["spec"], "requests"):
        return
    for key in (key for key in keys if key in _MUST_BE_STATED):
        section, resource = _MUST_BE_STATED[key]
        for container, _ in in_starting_order(pod):
            if resource not in stated(container, section):
                yield key, container["name"]


def is_in_scope(pod: Json, scope: Scope) -> bool:
    name, operator, values = scope
    match name:
        case "Terminating" | "NotTerminating":
            return (pod["spec"].get("activeDeadlineSeconds") is not None) == (name == "Terminating")
        case "BestEffort" | "NotBestEffort":
            return _is_best_effort(pod) == (name == "BestEffort")
        case "PriorityClass":
            priority = pod["spec"].get("priorityClassName")
            if operator in ("In", "NotIn"):
                return (priority in values) == (operator == "In")
            return bool(priority) == (operator == "Exists")
        case "CrossNamespacePodAffinity":
            return any(it.get("namespaces") or it.get("namespaceSelector") is not None for it in _terms(pod))
    return False


@lru_cache(1024)
def _billionths(quantity: str) -> int:
    return int(parse_quantity(quantity) * NANO)


def _compute(pod: Json) -> Usage:
    units = pod_compute(pod).items()
    return {name: amount * (_MILLI if name == CPU else NANO) for name, amount in units if name != PODS}


def _limits(pod: Json) -> Usage:
    """Add up the limits as requests are added up. Overhead raises only a limit that is set."""

    def limits_only(owner: Json) -> Json:
        return {**owner, "resources": {"requests": stated(owner, "limits")}}

    spec = limits_only(pod["spec"])
    spec |= {part: list(map(limits_only, spec.get(part) or ())) for part in ("initContainers", "containers")}
    limits, overhead = _compute({"spec": spec}), amounts(spec.get("overhead"))
    return {name: amount for name, amount in limits.items() if amount > overhead.get(name, 0)}


def _most_by_class(request: Json) -> Counter[str]:
    """Return the most devices of each class that any alternative of the request could get."""
    most = Counter[str]()
    for each in alternatives_of(request).values():
        count = MAX_DEVICES if each.get("allocationMode") == "All" else each.get("count") or 1
        most |= {each.get("deviceClassName") or "": count}
    return most


def _is_best_effort(pod: Json) -> bool:
    owners = (pod["spec"], *(container for container, _ in in_starting_order(pod)))
    given = (amounts(stated(owner, section)) for owner in owners for section in ("requests", "limits"))
    return not any(each.get("cpu") or each.get("memory") for each in given)


def _terms(pod: Json) -> Iterator[Json]:
    for kind in "podAffinity", "podAntiAffinity":
        affinity = dig(pod["spec"], "affinity", kind) or {}
        yield from affinity.get(REQUIRED_AFFINITY) or ()
        yield from (each["podAffinityTerm"] for each in affinity.get(PREFERRED_AFFINITY) or ())
