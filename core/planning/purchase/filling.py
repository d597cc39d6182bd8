"""Fills one node greedily, with the largest units that keep its dimensions in balance."""

from collections.abc import Sequence
from operator import add, le

from core.model.claim_spec import ClaimSpec
from core.planning.purchase.model import Demand, NodePattern
from core.planning.purchase.patterns import PatternSpace


def fill_node(space: PatternSpace, assigned: Demand, unplaced: Demand) -> NodePattern:
    """Place the units that are assigned to the type, then any others, and take them out of both demands."""
    node = _Node(space, assigned, unplaced)
    node.fill(space.largest_first(group for group in +assigned if unplaced[group]))
    node.fill(space.largest_first(+unplaced))
    space.trial.clear()
    space.trial.remember(tuple(node.held))
    return NodePattern(space.name, tuple(node.held))


class _Node:
    def __init__(self, space: PatternSpace, assigned: Demand, unplaced: Demand) -> None:
        self._space, self._assigned, self._unplaced = space, assigned, unplaced
        self.held: list[int] = []
        self._room = space.room
        self._used = [0.0 for _ in next(iter(space.shapes.values()))]
        self._refused = set[int]()
        self._refused_claims = set[tuple[ClaimSpec, ...]]()
        totals = [
            sum(count * space.shapes[group][n] for group, count in assigned.items() if count > 0)
            for n in range(len(self._used))
        ]
        self._mix = [total / (max(totals) or 1) for total in totals]
        """A node that is full of the average unit uses this much of each dimension."""
        self._tightest = totals.index(max(totals)) if totals else 0

    def fill(self, groups: Sequence[int]) -> None:
        while groups := [group for group in groups if self._has_room_for(group)]:
            self._add(self._next(groups) if self.held else groups[0])

    def _has_room_for(self, group: int) -> bool:
        fits = all(map(le, self._space.sizes[group], self._room))
        return fits and self._unplaced[group] > 0 and group not in self._refused

    def _next(self, groups: Sequence[int]) -> int:
        """Return the first group that leaves a room which average units can fill, or else the closest."""
        closest, least = groups[0], float("inf")
        for group in groups if len(self._mix) > 1 else ():
            used = list(map(add, self._used, self._space.shapes[group]))
            rest = 1 - used[self._tightest]
            projected = max(each + rest * mix for each, mix in zip(used, self._mix, strict=True))
            if projected <= 1 + 1e-9:
                return group
            if projected < least:
                closest, least = group, projected
        return closest

    def _add(self, group: int) -> None:
        """Ask the allocator. Claims that found no devices are not tried again, since the node only fills."""
        trial, claims = self._space.trial, self._space.trial.claims_of(group)
        if self._refused_claims and claims in self._refused_claims:
            self._refused.add(group)
        elif trial.add(group):
            self._refused.add(group)
            if trial.lacks_devices_for(group):
                self._refused_claims.add(claims)
        else:
            self.held.append(group)
            self._room = self._space.less(self._room, group)
            self._used = list(map(add, self._used, self._space.shapes[group]))
            self._unplaced[group] -= 1
            self._assigned[group] -= 1
            if group in self._space.one_per_node:
                self._refused.add(group)
