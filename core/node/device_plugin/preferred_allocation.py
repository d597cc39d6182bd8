"""Chooses the devices that GetPreferredAllocation recommends. The kubelet is free to choose others.

Whole GPUs are chosen to be close over NVLink and PCIe. Replicas are spread or packed, as the config says.
"""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, combinations, islice, takewhile
from math import comb
from typing import Any

from core.model.config import ReplicaPolicy
from core.model.device_plugin import gpu_of
from core.model.gpu import NVSWITCH, Gpu
from core.node.allocatable.offers import DeviceOffer

# This is enough to try every group on a node of up to 12 GPUs. Beyond it, groups are grown from a few seeds.
_MAX_GROUPS = 1000
_MAX_SEEDS = 16

# These score how close two GPUs are. One NVLink outweighs any PCIe route.
_PER_NVLINK = 100
_SAME_SWITCH, _SAME_SWITCH_TREE, _SAME_ROOT, _SAME_NUMA_NODE, _FAR = 50, 40, 30, 20, 10

_Group = tuple[int, ...]
_Closeness = Sequence[Sequence[int]]
"""This matrix has the closeness of each pair of GPUs, by their positions."""


class FreePluginDevices(Sequence[str]):
    """Holds the IDs of free devices, grouped by GPU.

    For a caller that keeps one, the cost of a preference grows with the GPUs and not with their replicas.
    """

    def __init__(self, device_ids: Iterable[str]) -> None:
        self.by_gpu = defaultdict[str, OrderedDict[str, None]](OrderedDict)
        for device_id in device_ids:
            self.by_gpu[gpu_of(device_id)][device_id] = None

    def __len__(self) -> int:
        return sum(map(len, self.by_gpu.values()))

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(self.by_gpu.values())

    def __contains__(self, device_id: object) -> bool:
        return isinstance(device_id, str) and device_id in self.by_gpu.get(gpu_of(device_id), ())

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index]

    def discard(self, device_id: str) -> None:
        self.by_gpu[gpu_of(device_id)].pop(device_id, None)


def preferred_allocation(
    available: Sequence[str],
    required: Sequence[str],
    size: int,
    offers: Mapping[str, DeviceOffer],
    policy: ReplicaPolicy,
) -> list[str]:
    """Return the required IDs, then others up to `size` or as many as there are. Unknown IDs come last."""
    chosen = list(dict.fromkeys(required))
    wanted = max(size - len(chosen), 0)
    free_devices = (
        available
        if isinstance(available, FreePluginDevices)
        else FreePluginDevices(sorted(available, key=_numeric_order))
    )
    # Only the first few replicas of each GPU can be among the best.
    leading = (
        device_id for ids in free_devices.by_gpu.values() for device_id in islice(ids, max(size, 0) + 1)
    )
    free = sorted(set(leading) - set(chosen), key=_numeric_order)
    known = sorted(
        (device_id for device_id in free if gpu_of(device_id) in offers),
        key=lambda device_id: _gpu_index(device_id, offers),
    )
    unknown = [device_id for device_id in free if gpu_of(device_id) not in offers]
    has_replicas = any(device_id != gpu_of(device_id) for device_id in known)
    if has_replicas:
        known = _rank_replicas(known, free_devices, chosen, offers, policy)
    elif 0 < wanted < len(known):
        held = [offers[device_id].device.gpu for device_id in chosen if device_id in offers]
        best = _closest_group([offers[device_id].device.gpu for device_id in known], held, wanted)
        known = [known[position] for position in best]
    return chosen + [*known, *unknown][:wanted]


def _numeric_order(device_id: str) -> tuple[int, str]:
    return len(device_id), device_id


def _gpu_index(device_id: str, offers: Mapping[str, DeviceOffer]) -> int:
    return offers[gpu_of(device_id)].device.gpu.index


def _rank_replicas(
    free: Sequence[str],
    available: FreePluginDevices,
    chosen: Collection[str],
    offers: Mapping[str, DeviceOffer],
    policy: ReplicaPolicy,
) -> list[str]:
    by_gpu = defaultdict(list)
    for device_id in free:
        by_gpu[gpu_of(device_id)].append(device_id)
    in_request = Counter(map(gpu_of, chosen))
    chosen_free = Counter(gpu_of(device_id) for device_id in chosen if device_id in available)
    ranks = {}
    for uuid, device_ids in by_gpu.items():
        busy = offers[uuid].replicas - len(available.by_gpu[uuid]) + chosen_free[uuid]
        for earlier, device_id in enumerate(device_ids, start=in_request[uuid]):
            # Two replicas of one GPU give a container no more than one does, so spreading goes by rounds.
            ranks[device_id] = (
                (-in_request[uuid], -busy) if policy is ReplicaPolicy.PACKED else (earlier, busy)
            )
    return sorted(free, key=ranks.__getitem__)


def _closest_group(free: Sequence[Gpu], held: Sequence[Gpu], wanted: int) -> _Group:
    """Return the positions in `free` of the GPUs that are closest to each other and to `held`."""
    gpus = [*free, *held]
    closeness = [[0] * len(gpus) for _ in gpus]
    for one, other in combinations(range(len(gpus)), 2):
        closeness[one][other] = closeness[other][one] = _closeness(gpus[one], gpus[other])
    start = tuple(range(len(free), len(gpus)))
    groups = ((*group, *start) for group in _candidates(closeness, len(free), start, wanted))
    return min(groups, key=lambda group: _cost(group, closeness))[:wanted]


def _cost(group: _Group, closeness: _Closeness) -> tuple[int, list[int]]:
    """Rank a group: the closest wins, and of equals the one that leaves later pods the best links."""
    rest = set(range(len(closeness))).difference(group)
    within = sum(closeness[one][other] for one, other in combinations(group, 2))
    return -within, sorted((closeness[one][other] for one in group for other in rest), reverse=True)


def _candidates(closeness: _Closeness, free: int, start: _Group, wanted: int) -> Iterable[_Group]:
    """Return every possible group if they are few, or else groups grown from the most promising seeds."""
    if wanted == 1 or (comb(free, wanted) <= _MAX_GROUPS and free <= 2 * _MAX_SEEDS):
        return combinations(range(free), wanted)

    def seed_rank(seed: int) -> tuple[int, int, list[int]]:
        nearest = sorted(closeness[seed][:free], reverse=True)
        return -sum(closeness[seed][free:]), -sum(nearest[: wanted - 1]), nearest[wanted - 1 :]

    seeds = sorted(range(free), key=seed_rank)[:_MAX_SEEDS]
    return sorted({_grow(seed, closeness, free, start, wanted) for seed in seeds})


def _grow(seed: int, closeness: _Closeness, free: int, start: _Group, wanted: int) -> _Group:
    """Grow a group from one GPU, adding each time the GPU that is closest to those in it."""
    group = [seed]
    affinity = {gpu: sum(closeness[gpu][held] for held in start) for gpu in range(free) if gpu != seed}
    while len(group) < wanted:
        affinity = {gpu: so_far + closeness[group[-1]][gpu] for gpu, so_far in affinity.items()}
        group.append(max(affinity, key=affinity.__getitem__))
        del affinity[group[-1]]
    return tuple(sorted(group))


def _closeness(one: Gpu, other: Gpu) -> int:
    return _PER_NVLINK * min(_links(one, other), _links(other, one)) + _pcie_closeness(one, other)


def _links(gpu: Gpu, peer: Gpu) -> int:
    direct = gpu.nvlinks.count(peer.pci_bus_id)
    return direct + (gpu.nvlinks.count(NVSWITCH) if NVSWITCH in peer.nvlinks else 0)


def _pcie_closeness(one: Gpu, other: Gpu) -> int:
    steps = zip(one.pci_path, other.pci_path, strict=False)
    shared = sum(1 for _ in takewhile(lambda step: step[0] == step[1], steps))
    if shared > 1:
        # Below one switch, each GPU has at most its own downstream port to itself.
        apart = max(len(one.pci_path), len(other.pci_path)) - shared
        return _SAME_SWITCH if apart <= 1 else _SAME_SWITCH_TREE
    if shared:
        return _SAME_ROOT
    return _SAME_NUMA_NODE if one.numa_node is not None and one.numa_node == other.numa_node else _FAR
