"""Describes what each node of a planned fleet held in the simulation that proved it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from adapters.k8s.api import CLAIM, POD, Json, dig, ref_of
from adapters.k8s.codecs.claim_specs import allocated_node
from adapters.k8s.codecs.claims import allocated_devices, pods_of
from adapters.k8s.memory.control_plane import stored
from core.model.resource_slice import DRIVER_NAME, gpu_name_of
from core.planning.shortfall.slots import memory_taken
from core.scheduling.filter.requirements import CPU, MEMORY, NodeInfo
from gpudra.planning.catalog import NodeType
from gpudra.planning.planner import Option, Plan
from gpudra.planning.trials import Trial
from gpudra.planning.units import is_holder, is_immediate, workload_of

Report = dict[str, Any]


def placement_of(option: Option, plan: Plan) -> list[Report]:
    """List the nodes, each with its pods in the order in which they were created."""
    trial, types = option.proof.trial, plan.survey.setup.catalog.types
    holdings = _Holdings(trial)
    workloads = {str(ref_of(pod)): workload_of(pod) for unit in plan.survey.units for pod in unit.pods}
    pods = defaultdict[str, list[Report]](list)
    for node, pod, claims in holdings.holders():
        kind, namespace, owner = workloads.get(str(ref_of(pod))) or workload_of(pod)
        is_claim = is_holder(pod) or pod["kind"] == CLAIM.name
        pods[node].append(
            {
                "namespace": namespace,
                "name": owner if is_claim else ref_of(pod).name,
                "ownerKind": CLAIM.name if is_claim else kind,
                "owner": owner,
                "gpus": list(holdings.gpus(node, pod, claims)),
            }
        )
    return [_node(holdings.node_infos[name], types[it], pods[name]) for name, it in trial.node_types.items()]


def _node(node_info: NodeInfo, node_type: NodeType, pods: list[Report]) -> Report:
    def amounts(resource: str) -> Report:
        return {"requested": node_info.compute_used(resource), "allocatable": node_info.compute.get(resource)}

    gpus = node_info.report.gpus if node_info.report else ()
    return {
        "name": node_info.name,
        "nodeType": node_type.bought_as,
        "sharing": node_type.config,
        "gpus": [
            {"name": it.name, "productName": it.product_name, "memoryBytes": it.memory_bytes} for it in gpus
        ],
        "cpuMillicores": amounts(CPU),
        "memoryBytes": amounts(MEMORY),
        "pods": pods,
    }


class _Holdings:
    def __init__(self, trial: Trial) -> None:
        self._cluster = trial.embedded.cluster
        self.node_infos = self._cluster.scheduler.node_infos()
        self._devices = {
            (pool.name, device.name): device
            for node_info in self.node_infos.values()
            for pool in node_info.pools
            if pool.driver == DRIVER_NAME
            for device in pool.devices
        }

    def holders(self) -> Iterator[tuple[str, Json, list[Json]]]:
        """Yield each immediate claim without a pod and each pod that runs, with its node and its claims."""
        claims = defaultdict[str, list[Json]](list)
        for claim in stored(self._cluster.api, CLAIM):
            for pod_ref in pods_of(claim):
                claims[pod_ref.uid].append(claim)
            if is_immediate(claim) and not pods_of(claim) and (node := allocated_node(claim)):
                yield node, claim, [claim]
        for pod in self._cluster.api.find(POD):
            if dig(pod, "status", "phase") == "Running":
                yield pod["spec"]["nodeName"], pod, claims[ref_of(pod).uid]

    def gpus(self, node: str, pod: Json, claims: list[Json]) -> Iterator[Report]:
        """Yield what the pod has of each GPU: all of it, a replica, a partition or a share of its memory."""
        for held in (it for claim in claims for it in allocated_devices(claim) if not it.admin_access):
            if device := self._devices.get((held.pool, held.device)):
                profile = device.attributes.get("profile")
                yield _gpu(gpu_name_of(held.device), profile, memory_taken(held, device), held.shared)
        if not claims and (report := self.node_infos[node].report):
            seen = {uuid for uuids in self._cluster.gpus_seen(pod).values() for uuid in uuids}
            for gpu in report.gpus if seen else ():
                if gpu.uuid in seen:
                    yield _gpu(gpu.name, None, gpu.memory_bytes, gpu.replicas > 1)
                for it in (it for it in gpu.partitions if it.uuid in seen):
                    yield _gpu(gpu.name, it.profile, None, it.replicas > 1)


def _gpu(name: str, profile: object, memory_bytes: int | None, shared: bool) -> Report:
    return {"name": name, "profile": profile, "memoryBytes": memory_bytes or None, "shared": shared}
