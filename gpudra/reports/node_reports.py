"""Completes what a node's agent reports, since a copied node has no agent and may never have had one."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from adapters.k8s.api import POD
from adapters.k8s.memory.cluster import MemoryCluster
from adapters.k8s.memory.scheduler import EXISTING
from core.diagnostics.snapshot import NodeSnapshot
from core.model.config import ServingApi
from core.model.node_status import GpuReport, NamespacedName, NodeReport, PartitionReport, Readiness
from core.model.resource_slice import Device, without_replica
from core.planning.shortfall.plugin_units import plugin_unit
from core.planning.shortfall.slots import dra_slots, replicas_of
from core.scheduling.filter.requirements import NodeInfo
from core.scheduling.filter.resource_reasons import gpu_resources

# A node that offers more is drawn with several units to a tile.
_MAX_PLUGIN_TILES = 64


def completed_report(node: NodeSnapshot, node_info: NodeInfo, cluster: MemoryCluster) -> NodeReport | None:
    """Return a report with each GPU that the node offers, and each pod that a device plugin serves."""
    if not (gpus := gpus_of(node_info, {without_replica(it.device) for it in node.holdings})):
        return node.report
    report = node.report or NodeReport("", Readiness.READY)
    return replace(report, gpus=tuple(_with_plugin_pods(gpus, node_info, cluster)))


def gpus_of(node_info: NodeInfo, held: Collection[str] = ()) -> Sequence[GpuReport]:
    """Return the reported GPUs or, without a report, each device as if it were one."""
    if node_info.report:
        return node_info.report.gpus
    return [*_published_devices(node_info, held), *_plugin_devices(node_info)]


def _published_devices(node_info: NodeInfo, held: Collection[str]) -> Iterator[GpuReport]:
    """Of the overlapping partitions of a GPU, yield those that are held, or else the largest."""
    for slot in dra_slots(node_info.pools):
        replicas = defaultdict[str, list[Device]](list)
        for device in slot.pool.devices:
            replicas[without_replica(device.name)].append(device)
        largest = max(replicas, key=lambda name: replicas[name][0].capacity.get("memory", 0))
        for name in [name for name in replicas if name in held] or [largest]:
            device = replicas[name][0]
            yield GpuReport(
                name,
                index=0,
                uuid=None,
                product_name=slot.size.product,
                memory_bytes=int(device.capacity.get("memory", 0)) or None,
                replicas=max(replicas_of(device), len(replicas[name])),
                sharing=str(device.attributes.get("sharing", "")) or None,
            )


def _plugin_devices(node_info: NodeInfo) -> Iterator[GpuReport]:
    for resource in gpu_resources(node_info):
        units, unit = node_info.allocatable.get(resource, 0), plugin_unit(node_info, resource)
        stated = node_info.labels.get(f"{resource.removesuffix('.shared')}.replicas", "")
        each = max(int(stated) if stated.isdecimal() else 1, -(-units // _MAX_PLUGIN_TILES), 1)
        for index, start in enumerate(range(0, units, each)):
            replicas = min(each, units - start)
            yield GpuReport(
                f"{resource.rpartition('/')[2]}-{index}",
                index,
                uuid=None,
                product_name=unit.size.product,
                memory_bytes=unit.memory_bytes * replicas or None,
                api=ServingApi.DEVICE_PLUGIN,
                resource=resource,
                replicas=replicas,
            )


def _with_plugin_pods(
    gpus: Sequence[GpuReport], node_info: NodeInfo, cluster: MemoryCluster
) -> Iterator[GpuReport]:
    """Add the pods that the report lacks: to the devices that they see, or else to the first with room."""
    served = (gpu for gpu in gpus if gpu.api is ServingApi.DEVICE_PLUGIN)
    devices = [it for gpu in served for it in _devices(gpu) if not it.problem]
    pods = {it.name: list(it.pods) for it in devices}
    for pod, resource in _unreported_units(devices, node_info) if devices else ():
        seen = _uuids_seen(pod, cluster)
        with_room = [it for it in devices if it.resource == resource and len(pods[it.name]) < it.replicas]
        if with_room:
            best = min(with_room, key=lambda it: (it.uuid not in seen, pods[it.name].count(pod)))
            pods[best.name].append(pod)
    for gpu in gpus:
        partitions = tuple(replace(it, pods=tuple(pods.get(it.name, it.pods))) for it in gpu.partitions)
        yield replace(gpu, pods=tuple(pods.get(gpu.name, gpu.pods)), partitions=partitions)


def _devices(gpu: GpuReport) -> Sequence[GpuReport | PartitionReport]:
    return gpu.partitions or (gpu,)


def _unreported_units(
    devices: Sequence[GpuReport | PartitionReport], node_info: NodeInfo
) -> Iterator[tuple[NamespacedName, str]]:
    """Return a pod and a resource for each unit that the scheduler counts, but that no device lists."""
    counted = Counter[tuple[NamespacedName, str]]()
    for name, use in node_info.pod_resources.items():
        pod = NamespacedName.parse(name.removesuffix(EXISTING))
        for resource in use.from_node.keys() & {it.resource or "" for it in devices}:
            counted[pod, resource] += min(use.from_node[resource], node_info.allocatable.get(resource, 0))
    return (counted - Counter((pod, it.resource or "") for it in devices for pod in it.pods)).elements()


def _uuids_seen(pod: NamespacedName, cluster: MemoryCluster) -> set[str]:
    body = cluster.api.lookup(POD, pod.name, pod.namespace)
    return {uuid for uuids in cluster.gpus_seen(body).values() for uuid in uuids} if body else set()
