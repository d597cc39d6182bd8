"""Finds how much of a GPU one unit of a device plugin's resource stands for."""

from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from core.model.node_status import GpuReport
from core.model.quantity import MEBIBYTE
from core.planning.shortfall.slots import MOST_COMPUTE_SLICES, SlotSize, compute_slices, sizes_on_one_gpu
from core.scheduling.filter.requirements import NodeInfo


class PluginUnit(NamedTuple):
    size: SlotSize
    memory_bytes: int
    """A replica counts for its part of the memory. It is 0 if the node does not say."""


def plugin_unit(node_info: NodeInfo, resource: str) -> PluginUnit:
    """Return the average unit by the agent's report or, without one, by GPU Feature Discovery's labels."""
    gpus = node_info.report.gpus if node_info.report else ()
    if not (devices := [it for gpu in gpus for it in _devices(gpu, resource)]):
        return _by_labels(node_info, resource)
    units, first = sum(replicas for _, replicas in devices), devices[0][0].size
    alike = len({(device.size, replicas) for device, replicas in devices}) == 1
    size = Fraction(sum(device.size.gpus for device, _ in devices), units)
    memory = sum(device.memory_bytes for device, _ in devices) // units
    return PluginUnit(SlotSize(first.product, size, alike and first.is_exact), memory)


def _devices(gpu: GpuReport, resource: str) -> Iterator[tuple[PluginUnit, int]]:
    """Yield the GPU, or each of its partitions, that serves the resource, with its number of replicas."""
    product = gpu.product_name or "unnamed"
    if not gpu.partitions and gpu.resource == resource and not gpu.problem:
        yield PluginUnit(SlotSize(product, Fraction(1)), gpu.memory_bytes or 0), max(gpu.replicas, 1)
    memory = {profile.name: profile.memory_bytes for profile in gpu.profiles}
    sizes = sizes_on_one_gpu(product, [it.profile for it in gpu.partitions]) if gpu.partitions else []
    for partition, size in zip(gpu.partitions, sizes, strict=True):
        if partition.resource == resource:
            yield PluginUnit(size, memory.get(partition.profile, 0)), max(partition.replicas, 1)


def _by_labels(node_info: NodeInfo, resource: str) -> PluginUnit:
    def number(fact: str) -> int:
        value = node_info.labels.get(f"{prefix}.{fact}", "")
        return int(value) if value.isdecimal() and len(value) < 10 else 0

    prefix = resource.removesuffix(".shared")
    product, replicas = node_info.labels.get(f"{prefix}.product", resource), number("replicas") or 1
    slices = compute_slices(product)
    per_gpu = max(MOST_COMPUTE_SLICES // slices, 1) if slices else 1
    name = product.removesuffix("-SHARED").partition("-MIG-")[0]
    size = SlotSize(name, Fraction(1, per_gpu * replicas), is_exact=not slices)
    return PluginUnit(size, number("memory") * MEBIBYTE // replicas)
