"""Decodes amounts of Kubernetes' own resources: CPU, memory, ephemeral storage, huge pages and pods."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache

from adapters.k8s.api import Json, dig
from core.model.quantity import parse_quantity
from core.scheduling.filter.extended_resources import CLASS_PREFIX
from core.scheduling.filter.requirements import CPU, MEMORY, PODS

HUGE_PAGES_PREFIX = "hugepages-"


def is_extended(resource: str) -> bool:
    """Return whether the resource counts devices. Any other is one of Kubernetes' own."""
    return ("/" in resource and "kubernetes.io/" not in resource) or resource.startswith(CLASS_PREFIX)


def pod_compute(pod: Json) -> dict[str, int]:
    """Return what the scheduler charges a node for the pod, which includes one of its `pods`."""
    spec = pod["spec"]
    requests = container_requests(spec)
    if spec.get("resources"):
        requests |= pod_level_requests(spec, requests)
    for resource, amount in thousandths(spec.get("overhead")).items():
        requests[resource] = requests.get(resource, 0) + amount
    return {**{name: in_units(name, amount) for name, amount in requests.items() if amount > 0}, PODS: 1}


def node_compute(node: Json) -> dict[str, int]:
    amounts = dig(node, "status", "allocatable") or dig(node, "status", "capacity")
    return {resource: in_units(resource, amount) for resource, amount in thousandths(amounts).items()}


def in_starting_order(pod: Json) -> Iterator[tuple[Json, bool]]:
    """Yield each container, and whether it runs as long as the pod. Of init containers, only sidecars do."""
    for container in pod["spec"].get("initContainers") or ():
        yield container, container.get("restartPolicy") == "Always"
    for container in pod["spec"].get("containers") or ():
        yield container, True


def peak_amounts(spec: Json, amounts_of: Callable[[Json], Mapping[str, int]]) -> dict[str, int]:
    """Return the most of each resource that a pod's containers have at any one time."""
    long_running: dict[str, int] = {}
    peak: dict[str, int] = {}
    for container, keeps_running in in_starting_order({"spec": spec}):
        for resource, amount in amounts_of(container).items():
            needed = long_running.get(resource, 0) + amount
            peak[resource] = max(peak.get(resource, 0), needed)
            if keeps_running:
                long_running[resource] = needed
    return peak


def stated(owner: Json, section: str) -> Json:
    """Return the requests or the limits of a container or a pod. A request defaults to its limit."""
    resources = owner.get("resources") or {}
    limits = resources.get("limits") or {}
    return limits if section == "limits" else {**limits, **(resources.get("requests") or {})}


def container_requests(spec: Json) -> dict[str, int]:
    """Return the most thousandths of each resource that the containers request at any one time."""
    return peak_amounts(spec, lambda container: thousandths(stated(container, "requests")))


def pod_level_requests(spec: Json, of_containers: dict[str, int]) -> dict[str, int]:
    """Return the requests in `spec.resources`, in thousandths, with the API server's defaults."""
    requests = thousandths(spec["resources"].get("limits"))
    requests |= {
        name: of_containers[name] for name in (CPU, MEMORY) if name in requests.keys() & of_containers
    }
    return requests | thousandths(spec["resources"].get("requests"))


def thousandths(amounts: Json | None) -> dict[str, int]:
    """Return the amounts of Kubernetes' own resources, rounded up as the API server stores them."""
    if not amounts:
        return {}
    return {name: _parse(str(amount or 0)) for name, amount in amounts.items() if not is_extended(name)}


def in_units(resource: str, amount: int) -> int:
    """Convert thousandths to the scheduler's unit: millicores for CPU, and whole ones for the rest."""
    return amount if resource == CPU else -(-amount // 1000)


@lru_cache(1024)
def _parse(quantity: str) -> int:
    return -(-parse_quantity(quantity) * 1000 // 1)
