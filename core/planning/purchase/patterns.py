"""Says what a node of one type could hold, as far as sizes can tell: all its patterns, or the best one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress
from operator import le, sub
from typing import NamedTuple

from core.errors import Problem
from core.planning.purchase.model import Demand, NodePattern
from core.planning.purchase.node_trial import NodeTrial, PatternVerdict
from core.planning.purchase.sizes import dimensions_of

Room = tuple[int, ...]


class PatternSpace:
    """Knows which groups fit on an idle node of one type, and how large they are there."""

    def __init__(self, name: str, trial: NodeTrial, demand: Demand, refused: Mapping[int, Problem]) -> None:
        """`refused` has the groups that are known not to run here, though the scheduler would place them."""
        self.name, self.trial = name, trial
        self.rejections = dict(refused)
        """This says why each of the other groups does not fit, even alone."""
        self.one_per_node = set[int]()
        uses = {}
        for group in (group for group in demand if group not in refused):
            if problem := trial.add(group):
                self.rejections[group] = problem
                continue
            uses[group] = [placement.use for placement in trial.placements]
            trial.clear()
            if demand[group] > 1 and trial.excludes_itself(group):
                self.one_per_node.add(group)
        dimensions = dimensions_of(trial, uses)
        self.room: Room = tuple(it.room for it in dimensions)
        self.sizes = {group: tuple(it.sizes[group] for it in dimensions) for group in uses}
        self.fractions = {group: self._fractions(size) for group, size in self.sizes.items()}
        """These are the sizes as fractions of the room."""
        is_exact = [not it.is_rounded for it in dimensions]
        self.shapes = {group: tuple(compress(it, is_exact)) for group, it in self.fractions.items()}
        """These are the fractions by which to pack, which leave out the rounded dimensions."""

    def largest_first(self, groups: Iterable[int]) -> list[int]:
        """Sort those of the groups that fit."""
        fitting = (group for group in groups if group in self.sizes)
        return sorted(fitting, key=lambda group: (-max(self.shapes[group], default=0), group))

    def most(self, group: int, room: Room, wanted: int) -> int:
        """Return how many of the wanted units of a group the room could hold."""
        most = min(wanted, 1) if group in self.one_per_node else wanted
        return min(
            [most, *(free // size for free, size in zip(room, self.sizes[group], strict=True) if size)]
        )

    def less(self, room: Room, group: int, count: int = 1) -> Room:
        size = self.sizes[group]
        return tuple(map(sub, room, size if count == 1 else [count * each for each in size]))

    def load(self, groups: Iterable[int]) -> float:
        """Return how full a node with these units is, in its fullest dimension."""
        return max(map(sum, zip(*(self.shapes[group] for group in groups), strict=True)), default=0)

    def verdict(self, groups: Sequence[int]) -> PatternVerdict:
        """Return whether the units fit together. The allocator is asked unless their sizes rule that out."""
        if not self.sizes.keys() >= set(groups):
            return PatternVerdict(None)
        totals = map(sum, zip(*(self.sizes[group] for group in groups), strict=True))
        if not all(map(le, totals, self.room)):
            return PatternVerdict(None)
        return self.trial.verdict(self.largest_first(groups))

    def _fractions(self, size: Room) -> tuple[float, ...]:
        return tuple(each / room for each, room in zip(size, self.room, strict=True))


class _TooManySteps(Exception):
    pass


class _Steps:
    def __init__(self, most: int) -> None:
        self._left = most

    def take(self) -> None:
        self._left -= 1
        if self._left < 0:
            raise _TooManySteps


def full_patterns(space: PatternSpace, demand: Demand, most_steps: int) -> list[NodePattern] | None:
    """Return every pattern to which no unit of the demand could be added, or None if that takes too long."""
    groups, steps = space.largest_first(demand), _Steps(most_steps)

    def extend(
        held: tuple[int, ...], room: Room, left_out: tuple[int, ...], at: int
    ) -> Iterator[NodePattern]:
        steps.take()
        while at < len(groups) and not all(map(le, space.sizes[groups[at]], room)):
            at += 1
        if at == len(groups):
            if held and not any(all(map(le, space.sizes[group], room)) for group in left_out):
                yield NodePattern(space.name, held)
            return
        group = groups[at]
        most = space.most(group, room, demand[group])
        # With fewer of the last group, or of one that takes no room, there would be room for another.
        for count in range(most, -1, -1) if at + 1 < len(groups) and any(space.sizes[group]) else (most,):
            others = left_out if count == most else (*left_out, group)
            yield from extend(held + (group,) * count, space.less(room, group, count), others, at + 1)

    try:
        return list(extend((), space.room, (), 0))
    except _TooManySteps:
        return None


class ValuedPattern(NamedTuple):
    pattern: NodePattern
    value: float
    is_best: bool
    """No pattern has a greater value."""


def best_pattern(
    space: PatternSpace, demand: Demand, values: Mapping[int, float], most_steps: int
) -> ValuedPattern:
    """Return the pattern whose units have the greatest value, by branch and bound."""
    groups = sorted(
        (group for group in demand if group in space.sizes and values[group] > 0),
        key=lambda group: -values[group] / (sum(space.shapes[group]) or 1e-12),
    )
    ceilings, steps = _Ceilings(space, demand, values, groups), _Steps(most_steps)
    best = ValuedPattern(NodePattern(space.name, ()), 0, is_best=True)

    def extend(held: tuple[int, ...], room: Room, value: float, start: int) -> None:
        nonlocal best
        if value > best.value:
            best = ValuedPattern(NodePattern(space.name, held), value, is_best=True)
        for at, group in enumerate(groups[start:], start):
            if all(map(le, space.sizes[group], room)):
                if value + ceilings.of(at, room) <= best.value * (1 + 1e-9):
                    return
                for count in range(space.most(group, room, demand[group]), 0, -1):
                    steps.take()
                    left = space.less(room, group, count)
                    extend(held + (group,) * count, left, value + count * values[group], at + 1)

    try:
        extend((), space.room, 0, 0)
    except _TooManySteps:
        return best._replace(is_best=False)
    return best


class _Ceilings:
    """Bounds the value that the groups from some position on can add to a room."""

    def __init__(
        self, space: PatternSpace, demand: Demand, values: Mapping[int, float], groups: Sequence[int]
    ) -> None:
        # For each dimension: the value of the units that take none of it, and the others' greatest density.
        rates = [[(0.0, 0.0)] * len(space.room)]
        self._totals = [0.0]
        for group in reversed(groups):
            whole = values[group] * space.most(group, space.room, demand[group])
            pairs = zip(rates[-1], space.sizes[group], strict=True)
            rates.append(
                [
                    (free, max(density, values[group] / size)) if size else (free + whole, density)
                    for (free, density), size in pairs
                ]
            )
            self._totals.append(self._totals[-1] + whole)
        self._rates = rates

    def of(self, position: int, room: Room) -> float:
        rates = zip(self._rates[-1 - position], room, strict=True)
        return min([self._totals[-1 - position], *(free + density * left for (free, density), left in rates)])
