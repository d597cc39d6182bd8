"""Checks a pod's requests for CPU, memory and Kubernetes' other own resources against a node."""

from core.errors import Code, Problem
from core.model.quantity import format_quantity
from core.scheduling.filter.requirements import CPU, NodeInfo, NodeRejection, PodRequirements


def compute_rejection(requirements: PodRequirements, node_info: NodeInfo) -> NodeRejection | None:
    """Reject a node that has too little of a resource. One that the node does not state is not checked."""
    for resource, amount in requirements.compute:
        if (allocatable := node_info.compute.get(resource)) is None:
            continue
        if amount > (free := allocatable - node_info.compute_used(resource)):
            asked, total = format_amount(resource, amount), format_amount(resource, allocatable)
            cause = f"The pod requests {asked} of {resource}, and it has {total}"
            if amount > allocatable:
                remedy = f"Request at most {total}, or add a larger node"
                return NodeRejection(Problem(Code.NO_NODE_FITS, cause, remedy))
            remedy = f"Wait for a pod to end, or request less {resource}"
            problem = Problem(Code.NO_NODE_FITS, f"{cause}, too much of it in use", remedy, transient=True)
            return NodeRejection(problem, (f"{format_amount(resource, max(free, 0))} is free",))
    return None


def format_amount(resource: str, amount: int) -> str:
    if resource != CPU:
        return format_quantity(amount)
    return f"{amount}m" if amount % 1000 else str(amount // 1000)
