"""Why a pod does not fit a node, in words that name the remedy."""

from collections import Counter
from collections.abc import Sequence

from adapters.k8s.api import Json, dig, ref_of
from adapters.k8s.requests import allocated_node
from core.problems import Code, Problem, Refusal

_MOST_NODES_NAMED = 3
_NVIDIA = "nvidia.com/"
_CHANGE_SELECTOR = "Change the nodeSelector"


def wrong_place(pod: Json, claims: Sequence[Json], node: Json) -> Problem | None:
    labels = node["metadata"].get("labels") or {}
    for label, value in (pod["spec"].get("nodeSelector") or {}).items():
        if labels.get(label) != value:
            return Problem(Code.NO_NODE_FITS, f"It lacks the label {label}={value}", _CHANGE_SELECTOR)
    for claim in claims:
        if (home := allocated_node(claim)) not in (None, node["metadata"]["name"]):
            cause = f"Claim {ref_of(claim)} is allocated on {home}"
            return Problem(Code.NO_NODE_FITS, cause, "Make room there")
    return None


def too_little(asked: Counter[str], used: Counter[str], node: Json, has_dra_cards: bool) -> Problem | None:
    for resource, count in asked.items():
        if not (capacity := _amount(node, "capacity", resource)):
            return _lacks(resource, node, has_dra_cards)
        healthy = _amount(node, "allocatable", resource)
        if count > healthy - used[resource]:
            return _shortage(resource, count, capacity, healthy, used[resource])
    return None


def closed_to_claims(node: Json) -> Problem | None:
    """For a node that offers no card through DRA."""
    if not (offered := _gpu_resources(node)):
        return None
    cause = (
        f"Its cards are all on the device-plugin API, as {' and '.join(offered)}, where no claim gets them"
    )
    return Problem(Code.NO_NODE_FITS, cause, f"Ask for {offered[0]} under limits, or use --api dra")


def no_node_fits(ruled_out: dict[Problem, list[str]]) -> Refusal:
    if not ruled_out:
        return Refusal(Code.NO_NODE_FITS, "The cluster has no nodes", "Add one")
    causes = ". ".join(f"{_some(sorted(nodes))}: {problem.cause}" for problem, nodes in ruled_out.items())
    closest = min(ruled_out, key=lambda it: (it.code is Code.NO_NODE_FITS, it.remedy == _CHANGE_SELECTOR))
    return Refusal(closest.code, causes, closest.remedy)


def _lacks(resource: str, node: Json, has_dra_cards: bool) -> Problem:
    cause, remedy = f"It has no {resource}", f"Add a node that has {resource}"
    if resource.startswith(_NVIDIA) and (offered := _gpu_resources(node)):
        cause += ", only " + " and ".join(f"{_amount(node, 'capacity', name)} {name}" for name in offered)
        remedy = f"Ask for {' or '.join(offered)}, or change the node's config"
    elif resource.startswith(_NVIDIA) and has_dra_cards:
        cause += ", because it offers its cards through DRA"
        remedy = "Ask for GPUs with a ResourceClaim, or use --api device-plugin"
    return Problem(Code.NO_NODE_FITS, cause, remedy)


def _shortage(resource: str, count: int, capacity: int, healthy: int, used: int) -> Problem:
    states = {"in use": used, "unhealthy": capacity - healthy}
    detail = " and ".join(f"{number} {state}" for state, number in states.items() if number)
    cause = f"The pod asks for {count} {resource}, and it has {capacity}" + (detail and f", with {detail}")
    if count > capacity:
        return Problem(Code.NO_DEVICES_FIT, cause, f"Ask for at most {capacity}, or add a larger node")
    if count > healthy:
        return Problem(Code.NO_DEVICES_FIT, cause, "Check the node's cards, and that its agent runs")
    return Problem(Code.NO_DEVICES_FIT, cause, "Wait for a pod to end, or add cards or replicas")


def _gpu_resources(node: Json) -> list[str]:
    names = dig(node, "status", "capacity") or ()
    return sorted(name for name in names if name.startswith(_NVIDIA) and _amount(node, "capacity", name))


def _amount(node: Json, field: str, resource: str) -> int:
    return int(dig(node, "status", field, resource) or 0)


def _some(nodes: Sequence[str]) -> str:
    more = len(nodes) - _MOST_NODES_NAMED
    return ", ".join(nodes[:_MOST_NODES_NAMED]) + (f" and {more} more" if more > 0 else "")
