"""Measures a node's devices, and what pods take of them, in fractions of a GPU."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

from core.model.claim import AllocatedDevice
from core.model.config import Sharing
from core.model.resource_slice import DRIVER_NAME, PLACEHOLDER, Device, Pool, gpu_name_of, without_replica

_ONE = Fraction(1)
MOST_COMPUTE_SLICES = 7
_PROFILE = re.compile(r"([1-9])g\.[0-9]+gb")


class Piece(NamedTuple):
    """The fractions of one slot that an allocation takes. Either may run out first."""

    compute: Fraction
    """This counts replicas, or a MIG partition's compute slices."""
    memory: Fraction


WHOLE = Piece(_ONE, _ONE)


class SlotSize(NamedTuple):
    product: str
    gpus: Fraction
    is_exact: bool = True
    """It is false for one of several unlike partitions: a GPU that is laid out otherwise has more of it."""


@dataclass(frozen=True)
class DraSlot:
    """A slot is a GPU with its replicas and its partitions on demand, or a static partition."""

    pool: Pool
    """It has only the slot's devices."""
    size: SlotSize

    def piece(self, allocated: AllocatedDevice, device: Device) -> Piece:
        share = _share(allocated, device)
        if not (device.counters and (compute := compute_slices(str(device.attributes.get("profile"))))):
            return share
        whole = max(sum(map(_is_memory_slice, it.counters)) for it in self.pool.devices) or 1
        memory = sum(map(_is_memory_slice, device.counters))
        return Piece(
            share.compute * Fraction(compute, min(whole, MOST_COMPUTE_SLICES)),
            share.memory * Fraction(memory, whole),
        )


def dra_slots(pools: Sequence[Pool]) -> Iterator[DraSlot]:
    for pool in (pool for pool in pools if pool.driver == DRIVER_NAME):
        by_gpu = defaultdict[str, dict[str, list[Device]]](dict)
        for device in (it for it in pool.devices if it.attributes.get("type") != PLACEHOLDER):
            by_gpu[gpu_name_of(device.name)].setdefault(slot_name(device), []).append(device)
        for slots in by_gpu.values():
            firsts = [devices[0] for devices in slots.values()]
            profiles = ["" if it.counters else str(it.attributes.get("profile", "")) for it in firsts]
            product = str(firsts[0].attributes.get("productName", "unnamed"))
            for devices, size in zip(slots.values(), sizes_on_one_gpu(product, profiles), strict=True):
                yield DraSlot(replace(pool, devices=tuple(devices)), size)


def slot_name(device: Device) -> str:
    return gpu_name_of(device.name) if device.counters else without_replica(device.name)


def sizes_on_one_gpu(product: str, profiles: Sequence[str]) -> list[SlotSize]:
    """Divide a GPU among its slots by their compute slices. One without a profile has what the rest leave."""
    rest = max(MOST_COMPUTE_SLICES - sum(map(compute_slices, profiles)), 1)
    slices = [compute_slices(profile) or rest for profile in profiles]
    return [SlotSize(product, Fraction(it, sum(slices)), len(Counter(profiles)) == 1) for it in slices]


def compute_slices(name: str) -> int:
    """Return the compute slices of the MIG profile that this name contains, or 0 if it has none."""
    return int(found[1]) if (found := _PROFILE.search(name)) else 0


def is_shared_by_memory(device: Device) -> bool:
    return device.attributes.get("sharing") == Sharing.MEMORY.value and "memory" in device.capacity


def memory_taken(allocated: AllocatedDevice, device: Device) -> int:
    """Return how much of a device's memory an allocation takes. One that is no share takes all of it."""
    amounts = device.capacity if allocated.consumed is None else dict(allocated.consumed)
    return int(amounts.get("memory", 0))


def replicas_of(device: Device) -> int:
    replicas = device.attributes.get("replicas")
    return replicas if isinstance(replicas, int) and replicas > 0 else 1


def _share(allocated: AllocatedDevice, device: Device) -> Piece:
    replicas = min(Fraction(allocated.shares, replicas_of(device)), _ONE)
    if is_shared_by_memory(device) and device.capacity["memory"]:
        return Piece(replicas, memory_taken(allocated, device) / device.capacity["memory"])
    return Piece(replicas, replicas)


def _is_memory_slice(counter: tuple[str, str]) -> bool:
    return "slice" in counter[1].lower()
