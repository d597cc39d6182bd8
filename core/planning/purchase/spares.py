"""Extends a search to fleets that still hold every unit after the loss of any few nodes."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations_with_replacement

from core.planning.purchase.model import FleetCost, NodeCounts, NodePattern, Packing, PlannedFleet, nodes_of
from core.planning.purchase.search import FleetSearch

# Each way to lose nodes is a copy of the program, and may need a simulation of its own.
_MOST_LOSSES = 40
_MOST_VARIABLES = 3000


def add_spares(search: FleetSearch, spares: int) -> None:
    """Turn a finished search into one for a fleet that may lose any `spares` nodes."""
    spaces, packing = list(search.spaces.values()), search.best.packings[0]
    cheapest = min(search.solver.weights[name] for name in search.spaces)
    # Such a fleet, less any of its nodes, is a fleet with no spares.
    search.bound = FleetCost(search.bound.weight + spares * cheapest, search.bound.nodes + spares)
    search.best = _with_stand_ins(search, packing, spares)
    if search.can_go_on() and (losses := _losses(list(search.spaces), spares)):
        search.losses = losses
        if len(losses) * len(spaces) * len(search.demand) <= _MOST_VARIABLES:
            choice, _ = search.solver.by_size(spaces, search.demand, losses)
            search.bound = max(search.bound, choice.bound)
        search.choose_patterns()
        search.best = _fewest_packings(search.best, losses)


def _losses(names: Sequence[str], spares: int) -> list[NodeCounts]:
    """Return each way to lose that many nodes, or none if there are too many ways."""
    if math.comb(len(names) + spares - 1, spares) > _MOST_LOSSES:
        return []
    return [Counter(lost) for lost in combinations_with_replacement(names, spares)]


def _with_stand_ins(search: FleetSearch, packing: Packing, spares: int) -> PlannedFleet:
    """Add spares of the types that stand in for the packing's own, which may be those types themselves."""
    used = nodes_of(packing)
    stand_ins = _stand_ins(search, packing)
    if not (losses := _losses(list({**used, **dict.fromkeys(stand_ins.values())}), spares)):
        return PlannedFleet(used + Counter(dict.fromkeys(used, spares)), (packing,))
    nodes = used + Counter(dict.fromkeys(stand_ins.values(), spares))
    packings = (tuple(_moved(search, packing, used - (nodes - loss), stand_ins)) for loss in losses)
    return _fewest_packings(PlannedFleet(nodes, tuple(packings)), losses)


def _stand_ins(search: FleetSearch, packing: Packing) -> dict[str, str]:
    """Return a type for each type of the packing that can hold any of its nodes, for a low total weight."""
    weights, patterns = search.solver.weights, dict.fromkeys(packing)
    stand_ins = {name: name for name in nodes_of(packing)}
    for space in sorted(search.spaces.values(), key=lambda it: -weights[it.name]):
        replaced = [
            spare
            for spare in dict.fromkeys(stand_ins.values())
            if spare != space.name
            and all(space.verdict(it.groups).order for it in patterns if stand_ins[it.node_type] == spare)
        ]
        added = 0 if space.name in stand_ins.values() else weights[space.name]
        if sum(weights[spare] for spare in replaced) > added:
            stand_ins = {
                name: space.name if spare in replaced else spare for name, spare in stand_ins.items()
            }
    return stand_ins


def _moved(
    search: FleetSearch, packing: Packing, missing: NodeCounts, stand_ins: Mapping[str, str]
) -> Iterator[NodePattern]:
    """Yield the packing, with the patterns of the missing nodes on their stand-ins."""
    for pattern in packing:
        if missing[pattern.node_type] > 0:
            missing[pattern.node_type] -= 1
            space = search.spaces[stand_ins[pattern.node_type]]
            pattern = NodePattern(space.name, space.verdict(pattern.groups).order or ())
        yield pattern


def _fewest_packings(fleet: PlannedFleet, losses: Iterable[NodeCounts]) -> PlannedFleet:
    """Keep only enough packings that every loss leaves room for one."""
    kept = list[Packing]()
    for left in (fleet.nodes - loss for loss in losses):
        if not any(nodes_of(it) <= left for it in kept):
            kept.append(next(it for it in fleet.packings if nodes_of(it) <= left))
    return PlannedFleet(fleet.nodes, tuple(kept))
