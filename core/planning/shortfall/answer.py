"""Compares what waiting pods ask for with the GPUs that they could use."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from fractions import Fraction

from core.planning.shortfall.bounds import SlotDemand, Supply, competing, enough_gpus, fewest_gpus
from core.planning.shortfall.candidates import CandidateNodes, NodeSet
from core.planning.shortfall.node_types import Need, NodeType, SlotKey
from core.planning.shortfall.slots import SlotSize
from core.scheduling.filter.node_filter import NodeFilter
from core.scheduling.filter.requirements import NodeInfo, PodRequirements

_DemandKey = tuple[Need, tuple[NodeSet, ...]]


class Obstacle(StrEnum):
    SHORTAGE = "shortage"
    FRAGMENTATION = "fragmentation"
    """Enough is free in all, but not on one node or one GPU."""
    OTHER = "other"
    """More GPUs like the fleet's would not be enough: it waits for CPU, a label or a larger node, say."""


@dataclass(frozen=True, eq=False)
class WaitingPods:
    """Pods with the same requirements that no node has taken."""

    requirements: PodRequirements
    """The names of the claims are left out, as by `nameless`."""
    claims: Sequence[Sequence[str]]
    """Each pod has a key for each of its `claim_specs`. Pods that share a claim have the same key."""
    in_gang: bool = False
    """They start all together or not at all, so they may wait for GPUs although one of them would fit."""


@dataclass(frozen=True)
class GpuShortfall:
    gpus_by_products: Mapping[tuple[str, ...], int]
    """This many GPUs are lacking of any of these products."""
    is_exact: bool
    """It is true if that many new GPUs would hold the pods. Fewer never would."""
    obstacles: Mapping[WaitingPods, Obstacle]


def find_shortfall(
    waiting: Sequence[WaitingPods], node_infos: Mapping[str, NodeInfo], node_filter: NodeFilter
) -> GpuShortfall:
    candidates = CandidateNodes(node_infos, node_filter, _selects_by_uuid(waiting, node_filter))
    nodes = {pods: candidates.for_pod(pods.requirements) for pods in waiting}
    counts, keys = _count_needs(nodes)
    demands = _demands(counts)
    lacking, enough, short = _bounds(list(demands.values()))
    obstacles = {}
    for pods in waiting:
        at_once = len(pods.claims) if pods.in_gang else 1
        if not keys[pods] or candidates.have_gpus_free(pods.requirements, nodes[pods], at_once):
            obstacles[pods] = Obstacle.OTHER
        else:
            is_short = any(demands[key] in short for key in keys[pods])
            obstacles[pods] = Obstacle.SHORTAGE if is_short else Obstacle.FRAGMENTATION
    return GpuShortfall(lacking, lacking == enough, obstacles)


def _selects_by_uuid(waiting: Sequence[WaitingPods], node_filter: NodeFilter) -> bool:
    subrequests = {it for pods in waiting for it in pods.requirements.subrequests}
    selectors = [it.selectors for it in subrequests] + [it.selectors for it in node_filter.classes.values()]
    return any("uuid" in selector.lower() for own in selectors for selector in own)


def _count_needs(
    nodes: Mapping[WaitingPods, tuple[NodeSet, ...]],
) -> tuple[Counter[_DemandKey], dict[WaitingPods, list[_DemandKey]]]:
    """Count the needs for GPUs, a shared claim's only once, and say which of them each group of pods has."""
    counts, keys = Counter[_DemandKey](), {pods: list[_DemandKey]() for pods in nodes}
    counted_claims = set[str]()
    for pods, node_sets in nodes.items():
        needs: list[tuple[Need, int]] = [(it, len(pods.claims)) for it in pods.requirements.resources]
        for position, claim_spec in enumerate(pods.requirements.claim_specs if node_sets else ()):
            new_claims = {claims[position] for claims in pods.claims} - counted_claims
            counted_claims |= new_claims
            needs += ((request, len(new_claims)) for request in claim_spec.requests)
        for need, count in needs:
            if any(it.type.options(need) for it in node_sets):
                counts[need, node_sets] += count
                keys[pods].append((need, node_sets))
    return counts, keys


def _demands(counts: Mapping[_DemandKey, int]) -> dict[_DemandKey, SlotDemand]:
    """Return the demands, joined to their supplies. Each slot of the fleet is in one supply at most."""
    demands = {key: SlotDemand(count) for key, count in counts.items()}
    users = defaultdict[NodeSet, list[tuple[Need, SlotDemand]]](list)
    for (need, node_sets), demand in demands.items():
        for node_set in node_sets:
            users[node_set].append((need, demand))
    for node_sets, nodes in _with_the_same_sets(list(users)):
        _add_supplies(node_sets[0].type, nodes, [user for it in node_sets for user in users[it]])
    return demands


def _with_the_same_sets(node_sets: Sequence[NodeSet]) -> Iterator[tuple[tuple[NodeSet, ...], list[NodeInfo]]]:
    memberships: dict[str, tuple[NodeInfo, list[NodeSet]]] = {}
    for node_set in node_sets:
        for node in node_set.nodes:
            memberships.setdefault(node.name, (node, []))[1].append(node_set)
    alike = defaultdict[tuple[NodeSet, ...], list[NodeInfo]](list)
    for node, own in memberships.values():
        alike[tuple(own)].append(node)
    yield from alike.items()


def _add_supplies(
    node_type: NodeType, nodes: Sequence[NodeInfo], users: Sequence[tuple[Need, SlotDemand]]
) -> None:
    supplies: dict[SlotKey, Supply] = {}
    alike = defaultdict[Hashable, list[NodeInfo]](list)
    for node in nodes:
        alike[node_type.occupancy(node)].append(node)
    for need, demand in users:
        for slot, size, piece, pieces in node_type.options(need):
            if slot not in supplies:
                supplies[slot] = _supply(node_type, slot, size, alike.values())
            demand.options.setdefault(supplies[slot], set()).add((piece, pieces))


def _supply(
    node_type: NodeType, slot: SlotKey, size: SlotSize, alike: Iterable[Sequence[NodeInfo]]
) -> Supply:
    supply = Supply(size)
    for nodes in alike:
        slots, held = node_type.held(slot, nodes[0])
        supply.slots += slots * len(nodes)
        supply.held.update({piece: count * len(nodes) for piece, count in held.items()})
    return supply


def _bounds(
    demands: Sequence[SlotDemand],
) -> tuple[dict[tuple[str, ...], int], dict[tuple[str, ...], int] | None, set[SlotDemand]]:
    """Return the lower and the upper bound by products, and the demands that lack GPUs."""
    fewest, enough = (defaultdict[tuple[str, ...], Fraction](Fraction) for _ in range(2))
    short, is_known = set[SlotDemand](), True
    for group in competing(demands):
        if lacking := fewest_gpus(group):
            products = tuple(sorted({supply.size.product for it in group for supply in it.options}))
            short.update(group)
            fewest[products] += lacking
            is_known = (most := enough_gpus(group)) is not None and is_known
            enough[products] += most or 0
    least, at_most = ({key: math.ceil(gpus) for key, gpus in sorted(it.items())} for it in (fewest, enough))
    return least, at_most if is_known else None, short
