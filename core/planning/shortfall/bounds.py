"""Bounds the number of GPUs that a demand lacks, from below and from above.

The lower bound is a maximum flow from the demands to the supplies that could serve them. It is taken under
several measures of a piece, since two pieces of 60% need two GPUs and not 1.2. Those measures are the dual
feasible functions of Fekete and Schepers: whatever pieces fit in one slot measure at most 1 together.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial

from core.planning.shortfall.slots import Piece, SlotSize

_Measure = Callable[[Piece], Fraction]

# Pieces smaller than this fraction of a slot lose little to rounding.
_FINEST_ROUNDING = 8


@dataclass(eq=False)
class Supply:
    """Alike slots that the same demands could use."""

    size: SlotSize
    slots: int = 0
    held: Counter[Piece] = field(default_factory=Counter)


@dataclass(eq=False)
class SlotDemand:
    """Alike needs of waiting pods."""

    count: int = 0
    options: dict[Supply, set[tuple[Piece, int]]] = field(default_factory=dict)
    """For each supply, these are the pieces that could serve one need, and how many of them it takes."""


def competing(demands: Sequence[SlotDemand]) -> Iterator[list[SlotDemand]]:
    """Divide the demands into groups that have no supply in common."""
    users = defaultdict[Supply, list[SlotDemand]](list)
    for demand in demands:
        for supply in demand.options:
            users[supply].append(demand)
    seen = set[SlotDemand]()
    for first in (it for it in demands if it not in seen):
        group = [first]
        seen.add(first)
        for demand in group:
            others = {it: None for supply in demand.options for it in users.pop(supply, ()) if it not in seen}
            seen.update(others)
            group += others
        yield group


def fewest_gpus(demands: Sequence[SlotDemand]) -> Fraction:
    """Return a number of GPUs that these demands lack however the pods on their supplies are arranged."""
    pieces = {piece for it in demands for options in it.options.values() for piece, _ in options}
    pieces.update(piece for it in demands for supply in it.options for piece in supply.held)
    roundings = range(_FINEST_ROUNDING if any(min(piece) < 1 for piece in pieces) else 1)
    parts = range(2 if any(piece.compute != piece.memory for piece in pieces) else 1)
    return max(_unmet(demands, partial(_measure, part, k)) for part in parts for k in roundings)


def enough_gpus(demands: Sequence[SlotDemand]) -> Fraction | None:
    """Return a number of new GPUs that holds all these demands, or None if that depends on the GPU."""
    sizes = {supply.size[1:] for demand in demands for supply in demand.options}
    wanted = Counter[Piece]()
    for demand in demands:
        (piece, count), *others = set[tuple[Piece, int]]().union(*demand.options.values())
        if others:
            return None
        wanted[piece] += count * demand.count
    (gpus, is_exact), *other_sizes = sizes
    return gpus * _slots_for(wanted) if is_exact and not other_sizes else None


def _slots_for(wanted: Counter[Piece]) -> int:
    """Pack the pieces largest first. Each way to fill a slot is repeated for as long as its pieces last."""
    slots = 0
    while wanted:
        room, filling = [Fraction(1)] * 2, Counter[Piece]()
        for piece in sorted(wanted, key=max, reverse=True):
            fitting = min(left // part for left, part in zip(room, piece, strict=True) if part)
            filling[piece] = min(wanted[piece], fitting if filling else max(fitting, 1))
            room = [
                max(left - part * filling[piece], Fraction(0)) for left, part in zip(room, piece, strict=True)
            ]
        repeats = min(wanted[piece] // count for piece, count in filling.items() if count)
        wanted -= Counter({piece: count * repeats for piece, count in filling.items()})
        slots += repeats
    return slots


def _measure(part: int, k: int, piece: Piece) -> Fraction:
    size = piece[part]
    return size if not k or (size * (k + 1)).denominator == 1 else Fraction(math.floor(size * (k + 1)), k)


def _unmet(demands: Sequence[SlotDemand], measure: _Measure) -> Fraction:
    """Charge each demand what it costs where it is cheapest, and discount a supply on which all cost more."""
    wanted: dict[frozenset[Supply], Fraction] = defaultdict(Fraction)
    rates: dict[Supply, Fraction] = defaultdict(Fraction)
    for demand in demands:
        costs = {
            supply: supply.size.gpus * min(measure(piece) * count for piece, count in options)
            for supply, options in demand.options.items()
        }
        if least := min(costs.values()):
            wanted[frozenset(costs)] += least * demand.count
            rates |= {supply: max(rates[supply], least / cost) for supply, cost in costs.items()}
    free = {
        supply: rate * supply.size.gpus * max(supply.slots - _taken(supply, measure), Fraction(0))
        for supply, rate in rates.items()
    }
    return _after_maximum_flow(wanted, free)


def _taken(supply: Supply, measure: _Measure) -> Fraction:
    return sum((measure(piece) * count for piece, count in supply.held.items()), Fraction(0))


def _after_maximum_flow(
    wanted: Mapping[frozenset[Supply], Fraction], free: dict[Supply, Fraction]
) -> Fraction:
    """Serve each demand in turn, moving earlier ones to their other supplies, and return what is left."""
    served = defaultdict[Supply, dict[frozenset[Supply], Fraction]](lambda: defaultdict(Fraction))
    unmet = Fraction(0)
    for demand, left in wanted.items():
        while left and (path := _path_to_room(demand, served, free)):
            moved = list(zip((it for it, _ in path[1:]), (supply for _, supply in path), strict=False))
            amount = min(left, free[path[-1][1]], *(served[supply][it] for it, supply in moved))
            for it, supply in path:
                served[supply][it] += amount
            for it, supply in moved:
                served[supply][it] -= amount
            free[path[-1][1]] -= amount
            left -= amount
        unmet += left
    return unmet


def _path_to_room(
    first: frozenset[Supply],
    served: Mapping[Supply, Mapping[frozenset[Supply], Fraction]],
    free: Mapping[Supply, Fraction],
) -> list[tuple[frozenset[Supply], Supply]]:
    """Return demands with the supply that each takes. All but the first give up the one before theirs."""
    queue = deque([(first, list[tuple[frozenset[Supply], Supply]]())])
    seen_supplies, seen_demands = set[Supply](), {first}
    while queue:
        demand, path = queue.popleft()
        for supply in demand - seen_supplies:
            seen_supplies.add(supply)
            if free[supply]:
                return [*path, (demand, supply)]
            others = [it for it, amount in served[supply].items() if amount and it not in seen_demands]
            seen_demands.update(others)
            queue.extend((it, [*path, (demand, supply)]) for it in others)
    return []
