"""Who holds which of our devices, by the allocations of claims."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from adapters.k8s.api import Json, dig, ref_of
from adapters.k8s.claims import pod_groups_of, pods_of
from adapters.k8s.requests import alternatives_of
from adapters.k8s.wants import FOR_LIMITS
from core.allocation.requests import DeviceClass
from core.devices import DRIVER_NAME
from core.explain.limits import CLASS_PREFIX
from core.fleet.snapshot import Holding
from core.holders import Holder, NamespacedName
from core.quantity import parse_quantity


def is_for_limits(claim: Json) -> bool:
    """Say whether the scheduler made the claim for the extended resources of a pod."""
    return bool(dig(claim, "metadata", "annotations", FOR_LIMITS))


def decode_holdings(claims: Iterable[Json], classes: Iterable[DeviceClass]) -> dict[str, list[Holding]]:
    """Return them by pool, which is named after its node."""
    carried = {it.name: it.extended_resource for it in classes}
    holdings = defaultdict[str, list[Holding]](list)
    for claim in claims:
        name, pods, for_limits = NamespacedName.of(ref_of(claim)), _pods(claim), is_for_limits(claim)
        groups = tuple(NamespacedName(name.namespace, group) for group in pod_groups_of(claim))
        resources = _resources(claim, carried) if for_limits else {}
        for result in dig(claim, "status", "allocation", "devices", "results") or ():
            if result["driver"] == DRIVER_NAME:
                resource = resources.get(result.get("request", ""))
                holder = Holder(
                    name,
                    pods,
                    pod_groups=groups,
                    for_limits=for_limits,
                    resources=(resource,) if resource else (),
                    admin_access=bool(result.get("adminAccess")),
                    shares=_consumed(result, "shares", 1),
                    memory_bytes=_consumed(result, "memory", 0),
                )
                holdings[result["pool"]].append(Holding(result["device"], holder))
    return holdings


def _pods(claim: Json) -> tuple[NamespacedName, ...]:
    if (reserved := tuple(map(NamespacedName.of, pods_of(claim)))) or not is_for_limits(claim):
        return reserved
    namespace, owners = ref_of(claim).namespace, claim["metadata"].get("ownerReferences") or ()
    return tuple(NamespacedName(namespace, it["name"]) for it in owners if it.get("kind") == "Pod")


def _resources(claim: Json, carried: Mapping[str, str | None]) -> dict[str, str]:
    """Return the resource of each request's class. Only the pod knows the name that it used."""
    return {
        name: carried.get(ask["deviceClassName"]) or CLASS_PREFIX + ask["deviceClassName"]
        for request in dig(claim, "spec", "devices", "requests") or ()
        for name, ask in alternatives_of(request).items()
    }


def _consumed(result: Json, capacity: str, default: int) -> int:
    return int(parse_quantity(str(dig(result, "consumedCapacity", capacity) or default)))
