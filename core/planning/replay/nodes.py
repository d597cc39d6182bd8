"""Keeps count of what is free on a node, so that the allocator is asked only where a job may fit."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

from core.model.resource_slice import SHARES, Device, RequestPolicy
from core.planning.replay.jobs import WHOLE_GPU, HistoryJob
from core.scheduling.filter.requirements import CPU, MEMORY, NodeInfo


def in_thousandths(node_info: NodeInfo) -> NodeInfo:
    """Return the node with the memory of each shared GPU counted in thousandths.

    One claim then means the same fraction on every model. In mebibytes, rounding up would keep apart shares
    that add up to a GPU, and rounding down would let in more than that.
    """
    whole, one = Fraction(WHOLE_GPU), Fraction(1)

    def rescaled(device: Device) -> Device:
        policies = {**device.policies, "memory": RequestPolicy(whole, minimum=one, step=one)}
        return replace(device, capacity={**device.capacity, "memory": whole}, policies=policies)

    pools = [
        replace(pool, devices=tuple(rescaled(it) if it.shareable else it for it in pool.devices))
        for pool in node_info.pools
    ]
    return replace(node_info, pools=pools)


@dataclass(slots=True)
class GpuLoad:
    name: str
    model: str
    is_shareable: bool
    free_holders: int
    """It can take this many more jobs, however small."""
    free: int = WHOLE_GPU


class GpuRoom(NamedTuple):
    """These are the thousandths of the largest job that a node's GPUs have room for."""

    largest: int
    largest_share: int


class NodeLoad:
    """Counts one node's free GPUs, CPU and memory. What the node does not state is infinite."""

    def __init__(self, node_info: NodeInfo, position: int) -> None:
        self.name, self.position = node_info.name, position
        self.gpus = {it.name: _idle_gpu(it) for pool in node_info.pools for it in pool.devices}
        self.milligpus = self.free_milligpus = len(self.gpus) * WHOLE_GPU
        self.millicores = self.free_millicores = node_info.compute.get(CPU, math.inf)
        self.memory_bytes = self.free_memory_bytes = node_info.compute.get(MEMORY, math.inf)
        self.jobs = 0
        self._rooms: dict[frozenset[str], GpuRoom] = {}

    def room(self, models: frozenset[str]) -> GpuRoom:
        if (room := self._rooms.get(models)) is None:
            usable = [gpu for gpu in self.gpus.values() if gpu.model in models and gpu.free_holders]
            idle = sum(gpu.free == WHOLE_GPU for gpu in usable)
            share = max((gpu.free for gpu in usable if gpu.is_shareable), default=0)
            room = self._rooms[models] = GpuRoom(idle * WHOLE_GPU or share, share)
        return room

    def may_fit(self, job: HistoryJob, models: frozenset[str]) -> bool:
        return (
            job.millicores <= self.free_millicores
            and job.memory_bytes <= self.free_memory_bytes
            and job.milligpus <= self.room(models).largest
        )

    def count(self, job: HistoryJob, held: dict[str, int], sign: int) -> None:
        """Count in a job that holds these thousandths of these GPUs or, with a sign of -1, count it out."""
        self.jobs += sign
        self.free_millicores -= sign * job.millicores
        self.free_memory_bytes -= sign * job.memory_bytes
        for name, milligpus in held.items():
            self.gpus[name].free -= sign * milligpus
            self.gpus[name].free_holders -= sign
            self.free_milligpus -= sign * milligpus
        self._rooms.clear()


def _idle_gpu(device: Device) -> GpuLoad:
    holders = int(device.capacity[SHARES]) if device.shareable else 1
    return GpuLoad(device.name, str(device.attributes["productName"]), device.shareable, holders)
