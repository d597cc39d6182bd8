"""Describes the question that `plan` asks, and its answers."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from core.ports.clock import Clock
from core.scheduling.filter.requirements import PodRequirements

PodUnit = tuple[PodRequirements, ...]
"""A unit is one pod, or the pods that share claims and so a node. Only a claim's first pod lists it."""
Demand = Counter[int]
"""A demand counts the units of each group. A group is the units that are alike, and has a number."""
NodeCounts = Counter[str]
"""This counts nodes by the name of their type."""


class NodePattern(NamedTuple):
    """What one node holds."""

    node_type: str
    groups: tuple[int, ...]
    """This has the group of each unit. Once the allocator has placed them, they are in that order."""


Packing = tuple[NodePattern, ...]
"""A packing places every unit of a demand."""


class FleetCost(NamedTuple):
    """Orders fleets. A type's weight is its price, in the prices' largest common unit, or else its GPUs."""

    weight: int
    nodes: int


@dataclass(frozen=True)
class PlannedFleet:
    nodes: NodeCounts
    packings: tuple[Packing, ...]
    """After any loss that was planned for, the nodes that are left have room for one of these."""

    @classmethod
    def of(cls, packing: Iterable[NodePattern]) -> "PlannedFleet":
        patterns = tuple(packing)
        return cls(nodes_of(patterns), (patterns,))


class Deadline:
    """Tells a search how long it may go on, and remembers whether one was cut short."""

    def __init__(self, clock: Clock, seconds: float) -> None:
        self._clock = clock
        self._end = clock.seconds() + seconds
        self.was_reached = False

    def seconds_left(self) -> float:
        return max(self._end - self._clock.seconds(), 0)

    def stops_search(self) -> bool:
        """Return whether the time is up. Ask only when there is more to search."""
        self.was_reached = self.was_reached or not self.seconds_left()
        return self.was_reached


def nodes_of(packing: Iterable[NodePattern]) -> NodeCounts:
    return Counter(pattern.node_type for pattern in packing)


def demand_of(packing: Iterable[NodePattern]) -> Demand:
    return Counter(group for pattern in packing for group in pattern.groups)


def cost_of(nodes: NodeCounts, weights: Mapping[str, int]) -> FleetCost:
    return FleetCost(sum(weights[name] * count for name, count in nodes.items()), nodes.total())
