"""Finds the nodes that a waiting pod could run on if they were idle."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from core.model.resource_slice import Toleration
from core.planning.shortfall.node_types import NodeType, fits, type_key
from core.scheduling.filter.node_filter import NodeFilter
from core.scheduling.filter.requirements import (
    NodeInfo,
    PodRequirements,
    affinity_rejection,
    named_nodes,
    taint_rejection,
)
from core.scheduling.trial_fleet import PodPlacement, TrialFleet


@dataclass(eq=False)
class NodeSet:
    """Nodes of one type, with the same CPU and memory, that the same selectors and tolerations admit."""

    type: NodeType
    nodes: list[NodeInfo] = field(default_factory=list)


class CandidateNodes:
    """Remembers its answers, so that the nodes are gone through once for each distinct placement rule."""

    def __init__(self, node_infos: Mapping[str, NodeInfo], node_filter: NodeFilter, by_uuid: bool) -> None:
        """`by_uuid` says that some selector may tell apart nodes that differ only in their UUIDs."""
        self._node_infos, self._filter, self._by_uuid = node_infos, node_filter, by_uuid
        self._types: dict[Hashable, NodeType] = {}
        self._type_of_node: dict[str, NodeType] = {}
        self._admitted: dict[PodRequirements, list[NodeSet]] = {}
        self._room: dict[tuple[PodRequirements, NodeSet, int], int] = {}

    def for_pod(self, pod: PodRequirements) -> tuple[NodeSet, ...]:
        asks = PodRequirements(pod.claim_specs, pod.resources, containers=pod.containers)
        return tuple(
            it
            for it in self._admitting(pod)
            if all(amount <= it.nodes[0].compute.get(name, amount) for name, amount in pod.compute)
            and it.type.could_run(asks)
        )

    def have_gpus_free(self, pod: PodRequirements, node_sets: Sequence[NodeSet], pods: int) -> bool:
        """Return whether these nodes have the GPUs for this many such pods, whatever else they lack."""
        room = 0
        for node_set in node_sets:
            if (key := (_only_gpus(pod, node_set.type), node_set, pods)) not in self._room:
                self._room[key] = self._count_room(*key)
            if (room := room + self._room[key]) >= pods:
                return True
        return False

    def _count_room(self, asks: PodRequirements, node_set: NodeSet, most: int) -> int:
        trial, placed = TrialFleet(self._filter), list[PodPlacement]()
        for node in self._with_room(asks, node_set):
            if len(placed) == most:
                break
            trial.add_node(node)
            while len(placed) < most:
                if not isinstance(
                    found := trial.try_on(f"trial {len(placed)}", asks, node.name), PodPlacement
                ):
                    break
                trial.add(found)
                placed.append(found)
        for placement in placed:
            trial.remove(placement)
        return len(placed)

    def _with_room(self, asks: PodRequirements, node_set: NodeSet) -> Iterator[NodeInfo]:
        """Yield the nodes that have these GPUs free. Of nodes that are held alike, only one is tried."""
        answers: dict[Hashable, bool] = {}
        for node in node_set.nodes:
            if (occupancy := node_set.type.occupancy(node)) not in answers:
                answers[occupancy] = fits(self._filter, asks, node)
            if answers[occupancy]:
                yield node

    def _admitting(self, pod: PodRequirements) -> list[NodeSet]:
        rule = PodRequirements(node_selector=pod.node_selector, affinity=pod.affinity)
        rule = replace(rule, tolerations=pod.tolerations, allocated_claims=pod.allocated_claims)
        if rule not in self._admitted:
            sets = defaultdict[tuple[NodeType, Hashable], list[NodeInfo]](list)
            for name in sorted(self._node_infos.keys() & named_nodes(rule.affinity)) or self._node_infos:
                node = self._node_infos[name]
                if not (affinity_rejection(rule, node) or taint_rejection(rule, node)):
                    sets[self._type_of(node), tuple(node.compute.items())].append(node)
            self._admitted[rule] = [NodeSet(node_type, nodes) for (node_type, _), nodes in sets.items()]
        return self._admitted[rule]

    def _type_of(self, node: NodeInfo) -> NodeType:
        if node.name not in self._type_of_node:
            key = node.name if self._by_uuid else type_key(node)
            if key not in self._types:
                self._types[key] = NodeType(node, self._filter)
            self._type_of_node[node.name] = self._types[key]
        return self._type_of_node[node.name]


def _only_gpus(pod: PodRequirements, node_type: NodeType) -> PodRequirements:
    return PodRequirements(
        tuple(it for it in pod.claim_specs if any(map(node_type.options, it.requests))),
        tuple(filter(node_type.options, pod.resources)),
        tolerations=(Toleration(),),
        containers=pod.containers,
    )
