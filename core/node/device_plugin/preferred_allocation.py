"""Which of the free units a container had best get. The kubelet asks, and is free to decide otherwise."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, combinations, islice, takewhile
from math import comb
from typing import Any

from core.model.config import ReplicaPolicy
from core.model.device_plugin import gpu_of
from core.model.gpu import NVSWITCH, Gpu
from core.node.allocatable.offers import DeviceOffer

# Enough to try every group on a node of up to 12 GPUs. Beyond it, groups are grown from a few seeds.
_MOST_GROUPS = 1000
_MOST_SEEDS = 16

# How close two GPUs are. One NVLink outweighs any PCIe route.
_PER_NVLINK = 100
_SAME_SWITCH, _SAME_SWITCH_TREE, _SAME_ROOT, _SAME_NUMA_NODE, _FAR = 50, 40, 30, 20, 10

_Group = tuple[int, ...]
_Ties = Sequence[Sequence[int]]
"""The closeness of each pair of GPUs, by their positions."""


class FreePluginDevices(Sequence[str]):
    """Unit ids by GPU. A caller that keeps one pays for a preference by the GPU, and not by the replica."""

    def __init__(self, units: Iterable[str]) -> None:
        self.by_gpu = defaultdict[str, OrderedDict[str, None]](OrderedDict)
        for unit in units:
            self.by_gpu[gpu_of(unit)][unit] = None

    def __len__(self) -> int:
        return sum(map(len, self.by_gpu.values()))

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(self.by_gpu.values())

    def __contains__(self, unit: object) -> bool:
        return isinstance(unit, str) and unit in self.by_gpu.get(gpu_of(unit), ())

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index]

    def discard(self, unit: str) -> None:
        self.by_gpu[gpu_of(unit)].pop(unit, None)


def preferred_allocation(
    available: Sequence[str],
    required: Sequence[str],
    size: int,
    offers: Mapping[str, DeviceOffer],
    policy: ReplicaPolicy,
) -> list[str]:
    """The required ids, and then others up to `size` or as many as there are. Unknown ids come last."""
    chosen = list(dict.fromkeys(required))
    wanted = max(size - len(chosen), 0)
    units = (
        available
        if isinstance(available, FreePluginDevices)
        else FreePluginDevices(sorted(available, key=_in_order))
    )
    # No GPU's later replicas could be among the best.
    first = (unit for its in units.by_gpu.values() for unit in islice(its, max(size, 0) + 1))
    free = sorted(set(first) - set(chosen), key=_in_order)
    known = sorted((unit for unit in free if gpu_of(unit) in offers), key=lambda unit: _index(unit, offers))
    unknown = [unit for unit in free if gpu_of(unit) not in offers]
    if any(unit != gpu_of(unit) for unit in known):
        known = _rank_replicas(known, units, chosen, offers, policy)
    elif 0 < wanted < len(known):
        held = [offers[unit].device.gpu for unit in chosen if unit in offers]
        best = _closest_group([offers[unit].device.gpu for unit in known], held, wanted)
        known = [known[position] for position in best]
    return chosen + [*known, *unknown][:wanted]


def _in_order(unit: str) -> tuple[int, str]:
    return len(unit), unit


def _index(unit: str, offers: Mapping[str, DeviceOffer]) -> int:
    return offers[gpu_of(unit)].device.gpu.index


def _rank_replicas(
    free: Sequence[str],
    available: FreePluginDevices,
    chosen: Collection[str],
    offers: Mapping[str, DeviceOffer],
    policy: ReplicaPolicy,
) -> list[str]:
    by_gpu = defaultdict(list)
    for unit in free:
        by_gpu[gpu_of(unit)].append(unit)
    in_request = Counter(map(gpu_of, chosen))
    spoken_for = Counter(gpu_of(unit) for unit in chosen if unit in available)
    ranks = {}
    for uuid, units in by_gpu.items():
        busy = offers[uuid].replicas - len(available.by_gpu[uuid]) + spoken_for[uuid]
        for earlier, unit in enumerate(units, start=in_request[uuid]):
            # Two replicas of one GPU give a container no more than one does, so spreading goes by rounds.
            ranks[unit] = (-in_request[uuid], -busy) if policy is ReplicaPolicy.PACKED else (earlier, busy)
    return sorted(free, key=ranks.__getitem__)


def _closest_group(free: Sequence[Gpu], held: Sequence[Gpu], wanted: int) -> _Group:
    """Positions in `free`."""
    gpus = [*free, *held]
    ties = [[0] * len(gpus) for _ in gpus]
    for one, other in combinations(range(len(gpus)), 2):
        ties[one][other] = ties[other][one] = _closeness(gpus[one], gpus[other])
    start = tuple(range(len(free), len(gpus)))
    groups = ((*group, *start) for group in _candidates(ties, len(free), start, wanted))
    return min(groups, key=lambda group: _cost(group, ties))[:wanted]


def _cost(group: _Group, ties: _Ties) -> tuple[int, list[int]]:
    """The closest group wins. Of equals, the one that cuts the weakest ties leaves most for later pods."""
    rest = set(range(len(ties))).difference(group)
    within = sum(ties[one][other] for one, other in combinations(group, 2))
    return -within, sorted((ties[one][other] for one in group for other in rest), reverse=True)


def _candidates(ties: _Ties, free: int, start: _Group, wanted: int) -> Iterable[_Group]:
    if wanted == 1 or (comb(free, wanted) <= _MOST_GROUPS and free <= 2 * _MOST_SEEDS):
        return combinations(range(free), wanted)

    def promise(seed: int) -> tuple[int, int, list[int]]:
        nearest = sorted(ties[seed][:free], reverse=True)
        return -sum(ties[seed][free:]), -sum(nearest[: wanted - 1]), nearest[wanted - 1 :]

    seeds = sorted(range(free), key=promise)[:_MOST_SEEDS]
    return sorted({_grow(seed, ties, free, start, wanted) for seed in seeds})


def _grow(seed: int, ties: _Ties, free: int, start: _Group, wanted: int) -> _Group:
    group = [seed]
    pull = {gpu: sum(ties[gpu][held] for held in start) for gpu in range(free) if gpu != seed}
    while len(group) < wanted:
        pull = {gpu: so_far + ties[group[-1]][gpu] for gpu, so_far in pull.items()}
        group.append(max(pull, key=pull.__getitem__))
        del pull[group[-1]]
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
