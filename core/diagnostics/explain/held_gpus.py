"""Finds the GPUs that a pod or a claim holds, and who else holds them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

from core.diagnostics.explain.answer import (
    DeviceDescription,
    HeldGpu,
    HeldGpus,
    Neighbour,
    Neighbours,
)
from core.diagnostics.explain.cluster import ClaimedDeviceStatus, ClusterReader, ExplainedClaim, ExplainedPod
from core.diagnostics.explain.eviction import eviction_outlook
from core.diagnostics.explain.health import NodeEvidence, read_evidence
from core.diagnostics.explain.rights import Readable
from core.diagnostics.snapshot import DeviceAllocation
from core.diagnostics.status import fleet_status
from core.errors import Code, Problem
from core.model.claim import ObjectRef
from core.model.node_status import (
    GpuReport,
    Holder,
    NamespacedName,
    NodeReport,
    PartitionReport,
    device_plugin_holders,
    merge_by_claim,
)
from core.model.resource_slice import gpu_name_of, without_replica
from core.model.resources import is_gpu_resource

# An agent sends a pod these Events only about a GPU that the pod holds.
_FAULT_EVENTS = frozenset({Code.GPU_XID, Code.GPU_NEEDS_RESET, Code.GPU_WORN_OUT, Code.GPU_LOST})

_CLAIMS_FORBIDDEN = Problem(
    Code.API_FORBIDDEN,
    "Reading its claims is forbidden",
    "Ask for the role that is named under what was not checked",
)
_CLAIM_GONE = Problem(
    Code.CLAIM_VANISHED, "A claim that it started with is gone, or is not allocated", "Replace the pod"
)
_NOT_REPORTED = Problem(
    Code.HOLDERS_UNKNOWN,
    "The agent's report does not list the pod",
    "If the pod has only just started, try again; otherwise check which device plugin serves the node",
)


class HeldGpuFinder:
    """Finds held GPUs for one answer, for which it reads each node once."""

    def __init__(self, cluster: ClusterReader) -> None:
        self._cluster = cluster
        self.evidence = cache(partial(read_evidence, cluster))

    def of_claim(self, claim: ExplainedClaim) -> HeldGpus:
        return HeldGpus(tuple(self._claimed(claim, None)))

    def of_pod(self, pod: ExplainedPod, node: str) -> HeldGpus:
        name = NamespacedName.of(pod.ref)
        claims = [claim for claim in pod.claims() if claim.is_allocated]
        held = HeldGpus(tuple(gpu for claim in claims for gpu in self._claimed(claim, name)))
        if pod.has_claims and Readable.OWN_CLAIMS in self._cluster.rights.denied:
            # These are read only so that every refusal is named at once.
            self.evidence(node)
            self._cluster.allocations_on(node)
            held = replace(held, unnamed=_CLAIMS_FORBIDDEN)
        elif pod.phase == "Running" and len(claims) < len(pod.claim_names):
            held = replace(held, unnamed=_CLAIM_GONE)
        if any(map(is_gpu_resource, pod.resource_use().from_node)):
            evidence = self.evidence(node)
            if from_plugin := tuple(self._from_plugin(name, node)):
                held = replace(held, named=(*held.named, *from_plugin))
            else:
                held = replace(held, unnamed=evidence.doubt or _NOT_REPORTED, fault=evidence.driver_fault)
        held = replace(held, named=tuple(self._with_outlook(gpu, pod.ref) for gpu in held.named))
        return replace(held, fault=_fault_in_events(pod)) if held.is_faulty is None else held

    def _with_outlook(self, gpu: HeldGpu, pod: ObjectRef) -> HeldGpu:
        outlook = eviction_outlook(pod, gpu, self.evidence(gpu.node))
        return replace(gpu, eviction=outlook and self._cluster.rights.redacted_problem(outlook))

    def _claimed(self, claim: ExplainedClaim, pod: NamespacedName | None) -> Iterator[HeldGpu]:
        """Yield the claim's devices. The neighbours of `pod` include the other pods of the claim."""
        allocations = claim.allocations()
        for node in dict.fromkeys(node for node, _ in allocations):
            own = _by_holder(allocation for its_node, allocation in allocations if its_node == node)
            others = [
                it for it in self._cluster.allocations_on(node) if it.holder.claim != own[0].holder.claim
            ]
            sharers = [_without_pod(it, pod) for it in own if pod and set(it.holder.pods) - {pod}]
            is_complete = Readable.CLAIMS not in self._cluster.rights.denied
            for held in own:
                neighbours = self._neighbours(held.device, [*sharers, *_by_holder(others)], is_complete)
                yield self._held_gpu(node, held, claim.device_status(node, held.device), neighbours)

    def _from_plugin(self, pod: NamespacedName, node: str) -> Iterator[HeldGpu]:
        holdings = list(_plugin_holdings(self.evidence(node).report))
        others = [it for it in holdings if pod not in it.holder.pods]
        for held in (it for it in holdings if pod in it.holder.pods):
            yield self._held_gpu(node, held, None, self._neighbours(held.device, others, is_complete=True))

    def _held_gpu(
        self, node: str, held: DeviceAllocation, claimed: ClaimedDeviceStatus | None, neighbours: Neighbours
    ) -> HeldGpu:
        evidence = self.evidence(node)
        health, problem = evidence.health_of(held.device, claimed)
        description = _describe(held, evidence, claimed.description if claimed else DeviceDescription())
        repair, needs = (gpu.repair, gpu.needs) if (gpu := evidence.gpu(held.device)) else (None, None)
        return HeldGpu(
            node, held.device, held.holder, description, health, problem, neighbours, repair, needs
        )

    def _neighbours(self, device: str, others: Sequence[DeviceAllocation], is_complete: bool) -> Neighbours:
        named, hidden = [], set()
        for other in (it for it in others if gpu_name_of(it.device) == gpu_name_of(device)):
            if self._cluster.rights.may_name_holder(other.holder):
                named.append(Neighbour(other.device, other.holder))
            else:
                hidden.add(other.holder.claim or other.holder.pods)
        return Neighbours(tuple(named), len(hidden), is_complete)


def _by_holder(allocations: Iterable[DeviceAllocation]) -> list[DeviceAllocation]:
    """Add up the replicas that each claim has of each device."""
    holders: dict[str, list[Holder]] = {}
    for allocation in allocations:
        holders.setdefault(without_replica(allocation.device), []).append(allocation.holder)
    return [DeviceAllocation(device, it) for device, some in holders.items() for it in merge_by_claim(some)]


def _without_pod(allocation: DeviceAllocation, pod: NamespacedName) -> DeviceAllocation:
    others = tuple(it for it in allocation.holder.pods if it != pod)
    return replace(allocation, holder=replace(allocation.holder, pods=others))


def _plugin_holdings(report: NodeReport | None) -> Iterator[DeviceAllocation]:
    for gpu in report.gpus if report else ():
        devices: tuple[GpuReport | PartitionReport, ...] = (gpu, *gpu.partitions)
        for device in devices:
            for holder in device_plugin_holders(device.pods, device.resource):
                yield DeviceAllocation(device.name, holder)


def _describe(
    held: DeviceAllocation, evidence: NodeEvidence, claimed: DeviceDescription
) -> DeviceDescription:
    """Describe a device from its node's report, and fill the gaps from its claim's status."""
    if not evidence.fleet or not (gpu := evidence.gpu(held.device)):
        return claimed
    product_name = gpu.product_name or claimed.product_name
    if held.device == gpu.name:
        return DeviceDescription(gpu.uuid, product_name, None, claimed.sharing or gpu.sharing)
    # `status` knows how to tell the profile of a partition that was made on demand.
    (node,) = fleet_status(
        replace(evidence.fleet, nodes=(replace(evidence.fleet.nodes[0], holdings=(held,)),))
    )
    for partition in (it.partition for each in node.gpus for it in each.partitions):
        if partition.name == held.device:
            sharing = claimed.sharing or partition.sharing
            return DeviceDescription(partition.uuid or claimed.uuid, product_name, partition.profile, sharing)
    return replace(claimed, product_name=product_name)


def _fault_in_events(pod: ExplainedPod) -> Problem | None:
    """Return a fault that an agent has told the pod of, for when nothing newer can be read."""
    for message in (it for it in pod.cluster_messages() if it.reason in _FAULT_EVENTS):
        cause = f"The agent has warned the pod: {message.message.rstrip('.')}"
        return Problem(Code(message.reason), cause, "Replace the pod, so that it gets another GPU")
    return None
