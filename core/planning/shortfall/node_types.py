"""Finds which GPUs a pod could use if they were idle, by asking the allocator once for each type of node."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from core.errors import Refusal
from core.model.claim_spec import ClaimSpec, DeviceRequest, SubRequest
from core.planning.shortfall.plugin_units import plugin_unit
from core.planning.shortfall.slots import WHOLE, DraSlot, Piece, SlotSize, dra_slots
from core.scheduling.allocator.alike_nodes import UUID_ATTRIBUTES
from core.scheduling.allocator.allocator import Allocation
from core.scheduling.allocator.counters import AllocatedState
from core.scheduling.filter.node_filter import NodeFilter
from core.scheduling.filter.requirements import NodeInfo, PodRequirements
from core.scheduling.filter.resource_reasons import gpu_resources

Need = DeviceRequest | tuple[str, int]
"""A need is one request of a claim, or an extended resource with its count."""

SlotKey = int | str
"""This is a DRA slot's position on its node, or a device plugin's resource."""


class Option(NamedTuple):
    """One slot could give a need one of the pieces that it wants."""

    slot: SlotKey
    size: SlotSize
    piece: Piece
    pieces: int


def type_key(node_info: NodeInfo) -> Hashable:
    """Return a value that is equal for nodes whose devices differ only in their UUIDs."""
    devices = tuple(
        (
            pool.driver,
            device.name,
            device.taints,
            int(device.capacity.get("memory", 0)),
            *(value for name, value in device.attributes.items() if name not in UUID_ATTRIBUTES),
        )
        for pool in node_info.pools
        for device in pool.devices
    )
    units = tuple(plugin_unit(node_info, resource) for resource in gpu_resources(node_info))
    return devices, len(node_info.pools), units, tuple(node_info.allocatable.items())


class NodeType:
    """Stands for all the nodes of one `type_key`."""

    def __init__(self, sample: NodeInfo, node_filter: NodeFilter) -> None:
        self._sample = replace(sample, taints=(), pod_resources=type(sample.pod_resources)())
        self._filter = replace(node_filter, usage=AllocatedState())
        self._usage = node_filter.usage
        self._slots = list(dra_slots(sample.pools))
        self._pool_positions = {(pool.driver, pool.name): n for n, pool in enumerate(sample.pools)}
        self._options: dict[Need, list[Option]] = {}
        self._occupancies: dict[str, Hashable] = {}
        self._runs: dict[PodRequirements, bool] = {}

    def could_run(self, asks: PodRequirements) -> bool:
        """Return whether such a node, when idle, has these claims' devices and these extended resources."""
        if asks not in self._runs:
            self._runs[asks] = fits(self._filter, asks, self._sample)
        return self._runs[asks]

    def options(self, need: Need) -> list[Option]:
        if need not in self._options:
            self._options[need] = list(self._options_for(need))
        return self._options[need]

    def occupancy(self, node_info: NodeInfo) -> Hashable:
        """Return a value that is equal for nodes of this type whose GPUs are held in the same way."""
        if node_info.name not in self._occupancies:
            held = (
                (device.name, allocated.consumed)
                for pool in node_info.pools
                for device in pool.devices
                for _, allocated in self._usage.uses((pool.driver, pool.name, device.name))
            )
            self._occupancies[node_info.name] = *held, *map(node_info.room, gpu_resources(node_info))
        return self._occupancies[node_info.name]

    def held(self, key: SlotKey, node_info: NodeInfo) -> tuple[int, Mapping[Piece, int]]:
        """Return how many slots this key stands for on a node of this type, and what pods hold of them."""
        if isinstance(key, str):
            units = node_info.allocatable.get(key, 0)
            return units, {WHOLE: min(units - node_info.room(key), units)}
        slot = self._slots[key]
        pool = node_info.pools[self._pool_positions[slot.pool.driver, slot.pool.name]]
        return 1, Counter(
            slot.piece(allocated, device)
            for device in slot.pool.devices
            for _, allocated in self._usage.uses((pool.driver, pool.name, device.name))
        )

    def _options_for(self, need: Need) -> Iterator[Option]:
        if isinstance(need, DeviceRequest):
            for subrequest in (it for it in need.alternatives if not it.admin_access):
                yield from self._dra_options(subrequest)
            return
        (resource, count), classes = need, self._filter.resource_classes
        if classes.left_to_dra(resource, self._sample):
            yield from self._dra_options(SubRequest("limit", classes.class_of(resource) or "", count=count))
        elif resource in gpu_resources(self._sample):
            yield Option(resource, plugin_unit(self._sample, resource).size, WHOLE, count)

    def _dra_options(self, subrequest: SubRequest) -> Iterator[Option]:
        one = replace(subrequest, name="one", count=1)
        pieces = {n: it for n, slot in enumerate(self._slots) if (it := self._piece_for(one, slot))}
        for number, piece in pieces.items():
            wanted = (piece, subrequest.count) if subrequest.count else (WHOLE, len(pieces))
            yield Option(number, self._slots[number].size, *wanted)

    def _piece_for(self, subrequest: SubRequest, slot: DraSlot) -> Piece | None:
        """Return the least that the slot could give. Only partitions on demand come in several sizes."""
        claim = ClaimSpec("probe", (DeviceRequest(subrequest.name, (subrequest,)),))
        pieces = []
        for profile in dict.fromkeys(it.attributes.get("profile") for it in slot.pool.devices):
            alike = tuple(it for it in slot.pool.devices if it.attributes.get("profile") == profile)
            # The allocator keeps what it knows of a node under the names of its pools.
            pool = replace(slot.pool, name=f"{slot.pool.name}/{alike[0].name}", devices=alike)
            try:
                found = self._filter.allocator.allocate(
                    [claim], self._filter.classes, [pool], self._filter.usage
                )
            except Refusal:
                continue
            if isinstance(found, Allocation):
                ((allocated,),) = found.devices
                pieces.append(slot.piece(allocated, next(it for it in alike if it.name == allocated.device)))
        return min(pieces, default=None)


def fits(node_filter: NodeFilter, asks: PodRequirements, node_info: NodeInfo) -> bool:
    try:
        return isinstance(node_filter.on_node(asks, node_info), Allocation)
    except Refusal:
        return False
