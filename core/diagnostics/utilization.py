"""Counts how much of a fleet is in use, and how much of the rest none of the given pods could use."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from core.errors import Refusal
from core.model.config import ServingApi
from core.model.resource_slice import DRIVER_NAME, PLACEHOLDER, Device, Pool, gpu_name_of
from core.planning.shortfall.plugin_units import plugin_unit
from core.planning.shortfall.slots import is_shared_by_memory, memory_taken, replicas_of, slot_name
from core.scheduling.allocator.allocator import Allocation
from core.scheduling.allocator.budget import GIVEN_UP
from core.scheduling.allocator.counters import AllocatedState, DeviceUse
from core.scheduling.filter.compute import short_resource
from core.scheduling.filter.node_classes import NodeClasses
from core.scheduling.filter.node_filter import NodeFilter
from core.scheduling.filter.requirements import NodeInfo, PodRequirements, named_nodes
from core.scheduling.filter.resource_reasons import gpu_resources

_UsedDevice = tuple[Device, Sequence[DeviceUse]]


@dataclass(frozen=True)
class ResourceUtilization:
    """The totals of one GPU product under DRA, or of one resource under the device-plugin API."""

    offer: str
    """This names the product, which is counted in GPUs, or the resource, counted in its devices."""
    api: ServingApi
    total: int
    used: int
    """A GPU that is shared or partitioned counts once any part of it is held."""
    stranded: int = 0
    """These are free, but on a node that could not take one more of any of the pods."""
    shared_memory_bytes: int = 0
    """This is the memory of those of the devices that are shared by memory."""
    free_memory_bytes: int = 0
    """No share takes this much of it."""
    memory_bytes: int = 0
    """This is the memory of all the devices, as far as it is known."""
    used_memory_bytes: int = 0
    """This much of it is allocated, whether or not the pods fill it."""


def fleet_utilization(
    node_infos: Iterable[NodeInfo], pods: Iterable[PodRequirements], node_filter: NodeFilter
) -> list[ResourceUtilization]:
    nodes = {it.name: it for it in node_infos}
    classes = NodeClasses(node_filter, nodes)
    asking = (it for it in pods if (it.claim_specs or it.resources) and not named_nodes(it.affinity))
    shapes = {(it, node_filter.topology.checks(it)): it for it in map(classes.relevant, asking)}.values()
    sums: dict[tuple[ServingApi, str], ResourceUtilization] = {}
    for node_info in nodes.values():
        for use in (*_gpus(node_info, node_filter.usage), *_plugin_resources(node_info)):
            free = max(use.total - use.used, 0)
            is_stranded = free and shapes and not _wanted(use, node_info, shapes, node_filter, classes)
            so_far = sums.get((use.api, use.offer)) or ResourceUtilization(use.offer, use.api, 0, 0)
            sums[use.api, use.offer] = ResourceUtilization(
                use.offer,
                use.api,
                total=so_far.total + use.total,
                used=so_far.used + use.used,
                stranded=so_far.stranded + (free if is_stranded else 0),
                shared_memory_bytes=so_far.shared_memory_bytes + use.shared_memory_bytes,
                free_memory_bytes=so_far.free_memory_bytes + use.free_memory_bytes,
                memory_bytes=so_far.memory_bytes + use.memory_bytes,
                used_memory_bytes=so_far.used_memory_bytes + use.used_memory_bytes,
            )
    return [sums[key] for key in sorted(sums)]


def _gpus(node_info: NodeInfo, usage: AllocatedState) -> Iterator[ResourceUtilization]:
    by_product: dict[str, dict[object, bool]] = {}
    shared_memory, free_memory = Counter[str](), Counter[str]()
    devices = list(_usable_devices(node_info.pools, usage))
    for device, uses in devices:
        known, product = device.attributes, _product(device)
        gpus = by_product.setdefault(product, {})
        gpu = known.get("parentUUID") or known.get("uuid") or gpu_name_of(device.name)
        gpus[gpu] = gpus.get(gpu, False) or bool(uses)
        if is_shared_by_memory(device):
            memory = int(device.capacity["memory"])
            shared_memory[product] += memory
            free_memory[product] += max(memory - sum(memory_taken(it, device) for _, it in uses), 0)
    total_memory, used_memory = _memory_by_product(devices)
    return (
        ResourceUtilization(
            name,
            ServingApi.DRA,
            total=len(gpus),
            used=sum(gpus.values()),
            shared_memory_bytes=shared_memory[name],
            free_memory_bytes=free_memory[name],
            memory_bytes=total_memory[name],
            used_memory_bytes=used_memory[name],
        )
        for name, gpus in by_product.items()
    )


def _memory_by_product(devices: Iterable[_UsedDevice]) -> tuple[Counter[str], Counter[str]]:
    """Return the memory on offer, and how much of it is allocated. A replica takes its part of the whole."""
    offered: dict[tuple[str, str], int] = {}
    taken = Counter[tuple[str, str]]()
    for device, uses in devices:
        slot, memory = (_product(device), slot_name(device)), int(device.capacity.get("memory", 0))
        offered[slot] = max(offered.get(slot, 0), memory)
        for _, allocated in uses:
            by_shares = -(-memory * allocated.shares // replicas_of(device))
            taken[slot] += memory_taken(allocated, device) if is_shared_by_memory(device) else by_shares
    total, used = Counter[str](), Counter[str]()
    for slot, memory in offered.items():
        total[slot[0]] += memory
        used[slot[0]] += min(taken[slot], memory)
    return total, used


def _usable_devices(pools: Iterable[Pool], usage: AllocatedState) -> Iterator[_UsedDevice]:
    """Yield each of the driver's devices with its uses, but for idle ones that a taint keeps from use."""
    for pool in (pool for pool in pools if pool.driver == DRIVER_NAME):
        for device in (it for it in pool.devices if it.attributes.get("type") != PLACEHOLDER):
            uses = usage.uses((pool.driver, pool.name, device.name))
            if uses or not any(taint.blocks_scheduling for taint in device.taints):
                yield device, uses


def _product(device: Device) -> str:
    return str(device.attributes.get("productName", "unnamed"))


def _plugin_resources(node_info: NodeInfo) -> Iterator[ResourceUtilization]:
    for resource in gpu_resources(node_info):
        total, used = node_info.allocatable.get(resource, 0), node_info.used(resource)
        each = plugin_unit(node_info, resource).memory_bytes
        yield ResourceUtilization(
            resource,
            ServingApi.DEVICE_PLUGIN,
            total=total,
            used=used,
            memory_bytes=total * each,
            used_memory_bytes=min(used, total) * each,
        )


def _wanted(
    use: ResourceUtilization,
    node_info: NodeInfo,
    shapes: Collection[PodRequirements],
    node_filter: NodeFilter,
    classes: NodeClasses,
) -> bool:
    """Return whether one more of some pod could use this on the node. A search that was given up counts."""
    for requirements in (it for it in shapes if not short_resource(it, node_info)):
        claims = requirements.claim_specs or node_filter.resource_classes.claim_for(requirements, node_info)
        asks_for_it = claims if use.api is ServingApi.DRA else use.offer in dict(requirements.resources)
        if asks_for_it:
            try:
                outcome = classes.on_node(requirements, node_info.name)
                if isinstance(outcome, Allocation) or (outcome and outcome.problem.code in GIVEN_UP):
                    return True
            except Refusal as refusal:
                if refusal.problem.code in GIVEN_UP:
                    return True
    return False
