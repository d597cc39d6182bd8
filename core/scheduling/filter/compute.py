"""Checks a pod's requests for CPU, memory and Kubernetes' other own resources against a node."""

from core.errors import Code, Problem
from core.model.quantity import MEBIBYTE, format_quantity, whole_mebibytes
from core.scheduling.filter.requirements import CPU, PODS, NodeInfo, NodeRejection, PodRequirements


def short_resource(requirements: PodRequirements, node_info: NodeInfo) -> str | None:
    """Return a resource of which the node has too little. One that it does not state is not checked."""
    for resource, amount in requirements.compute:
        allocatable = node_info.compute.get(resource)
        if allocatable is not None and amount > allocatable - node_info.compute_used(resource):
            return resource
    return None


def compute_rejection(requirements: PodRequirements, node_info: NodeInfo) -> NodeRejection | None:
    if not node_info.compute or (resource := short_resource(requirements, node_info)) is None:
        return None
    amount, allocatable = dict(requirements.compute)[resource], node_info.compute[resource]
    if resource == PODS:
        cause = f"It has as many pods as it may have, which is {allocatable}"
        remedy = "Wait for a pod to end, or raise the kubelet's maxPods"
        return NodeRejection(Problem(Code.NO_NODE_FITS, cause, remedy, transient=True))
    total = _format_at_most(resource, allocatable)
    cause = f"The pod requests {format_amount(resource, amount)} of {resource}, and it has {total}"
    if amount > allocatable:
        remedy = (
            f"Request at most {total}, or add a larger node"
            if allocatable
            else f"Add a node that has {resource}"
        )
        return NodeRejection(Problem(Code.NO_NODE_FITS, cause, remedy))
    remedy = f"Wait for a pod to end, or request less {resource}"
    problem = Problem(Code.NO_NODE_FITS, f"{cause}, too much of it in use", remedy, transient=True)
    free = max(allocatable - node_info.compute_used(resource), 0)
    return NodeRejection(problem, (f"{_format_at_most(resource, free)} is free",))


def format_amount(resource: str, amount: int) -> str:
    if resource == CPU:
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    decimal = (f"{amount // 1000**n}{unit}" for n, unit in enumerate("kMGT", 1) if amount % 1000**n == 0)
    return min(format_quantity(amount), *decimal, str(amount), key=len)


def _format_at_most(resource: str, amount: int) -> str:
    """Format a node's amount, rounded down to MiB if that is easier to read, as in place of 32386520Ki."""
    exact = format_amount(resource, amount)
    if resource == CPU or amount < 1024 * MEBIBYTE:
        return exact
    return min(exact, format_quantity(whole_mebibytes(amount)), key=len)
