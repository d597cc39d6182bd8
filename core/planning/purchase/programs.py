"""States the choice of a fleet as integer programs: by the units' total sizes, or by whole patterns."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from core.planning.purchase.model import Deadline, Demand, FleetCost, NodeCounts, NodePattern, cost_of
from core.planning.purchase.patterns import PatternSpace
from core.ports.solver import LinearProgram, Solver

NO_LOSS: Sequence[NodeCounts] = (Counter(),)
_BRANCHES = 2000
_TOLERANCE = 1e-6


class ValueLimit(NamedTuple):
    """With any values for the units, a fleet's nodes must be able to hold the value of the whole demand."""

    total: float
    most_per_node: Mapping[str, float]


class FleetChoice(NamedTuple):
    nodes: NodeCounts | None
    """It is None if no fleet was found in time."""
    bound: FleetCost
    """The program has no cheaper solution."""
    values: Sequence[float] = ()


@dataclass(frozen=True)
class FleetSolver:
    """Solves the programs, for the least weight and then the fewest nodes."""

    weights: Mapping[str, int]
    solver: Solver
    deadline: Deadline

    def by_size(
        self,
        spaces: Sequence[PatternSpace],
        demand: Demand,
        losses: Sequence[NodeCounts] = NO_LOSS,
        limit: ValueLimit | None = None,
    ) -> tuple[FleetChoice, dict[str, dict[int, float]]]:
        """Pretend that the nodes of a type pool their room. Also return the units that each type takes."""
        fleet = _FleetProgram([space.name for space in spaces], demand.total())
        taken = [fleet.cover_by_size(spaces, demand, fleet.survivors(loss), limit) for loss in losses]
        choice = self._minimize(fleet, _BRANCHES)
        return choice, {
            name: {group: choice.values[it] for group, it in variables.items()}
            for name, variables in (taken[0] if choice.nodes else {}).items()
        }

    def by_pattern(
        self, patterns: Sequence[NodePattern], demand: Demand, losses: Sequence[NodeCounts], branches: int
    ) -> tuple[FleetChoice, list[list[NodePattern]]]:
        """Choose patterns that hold at least the demand. Return those for each loss too."""
        fleet = _FleetProgram(sorted({it.node_type for it in patterns}), demand.total())
        uses = [fleet.cover_by_pattern(patterns, demand, fleet.survivors(loss)) for loss in losses]
        choice = self._minimize(fleet, branches)
        return choice, [
            [it for it, use in zip(patterns, own, strict=True) for _ in range(round(choice.values[use]))]
            for own in (uses if choice.nodes else ())
        ]

    def unit_values(
        self, patterns: Sequence[NodePattern], demand: Demand, prices: Mapping[str, float]
    ) -> dict[int, float] | None:
        """Return what one more unit of each group would cost, if fractions of patterns could be bought."""
        program = LinearProgram()
        uses = [program.add_variable(integer=False) for _ in patterns]
        _require_demand(program, patterns, uses, demand)
        objective = {use: prices[it.node_type] for it, use in zip(patterns, uses, strict=True)}
        duals = self.solver.minimize(program, objective, 1, self.deadline.seconds_left()).duals
        return {group: max(dual, 0) for group, dual in zip(demand, duals, strict=True)} if duals else None

    def _minimize(self, fleet: "_FleetProgram", branches: int) -> FleetChoice:
        weights = {variable: self.weights[name] for name, variable in fleet.nodes.items()}
        first, least = self._solve(fleet, weights, branches)
        if first.nodes is None or (cost := cost_of(first.nodes, self.weights)).weight > least:
            return first._replace(bound=FleetCost(least, 0))
        if len(set(weights.values())) == 1 and least:
            return first._replace(bound=cost)
        fleet.program.require(weights, most=cost.weight + 0.5)
        second, fewest = self._solve(fleet, dict.fromkeys(weights, 1), branches)
        is_better = second.nodes is not None and cost_of(second.nodes, self.weights) < cost
        return (second if is_better else first)._replace(bound=min(cost, FleetCost(cost.weight, fewest)))

    def _solve(
        self, fleet: "_FleetProgram", objective: Mapping[int, int], branches: int
    ) -> tuple[FleetChoice, int]:
        solution = self.solver.minimize(fleet.program, objective, branches, self.deadline.seconds_left())
        least = math.ceil(solution.bound - min(_TOLERANCE * (1 + solution.bound), 0.5))
        values = solution.values or ()
        nodes = +Counter({name: round(values[it]) for name, it in fleet.nodes.items()}) if values else None
        return FleetChoice(nodes, FleetCost(0, 0), values), least


class _FleetProgram:
    """Has a variable for the nodes of each type, and rows that make those left after a loss hold a demand."""

    def __init__(self, names: Sequence[str], most_nodes: int) -> None:
        self.program = LinearProgram()
        self.nodes = {name: self.program.add_variable(integer=True) for name in names}
        self._most_nodes = most_nodes
        self._left = {(name, 0): variable for name, variable in self.nodes.items()}

    def survivors(self, loss: NodeCounts) -> dict[str, int]:
        """Return a variable for the nodes of each type that are left, which is none if too many are lost."""
        for name, lost in loss.items():
            if name in self.nodes and (name, lost) not in self._left:
                left, has_any = (self.program.add_variable(integer=True) for _ in range(2))
                self.program.require({has_any: 1}, most=1)
                self.program.require({left: 1, has_any: -self._most_nodes}, most=0)
                self.program.require({left: 1, has_any: lost, self.nodes[name]: -1}, most=0)
                self._left[name, lost] = left
        return {name: self._left[name, loss[name]] for name in self.nodes}

    def cover_by_size(
        self,
        spaces: Sequence[PatternSpace],
        demand: Demand,
        nodes: Mapping[str, int],
        limit: ValueLimit | None,
    ) -> dict[str, dict[int, int]]:
        program, taken = self.program, dict[str, dict[int, int]]()
        for space in spaces:
            own = {group: program.add_variable(integer=False) for group in demand if group in space.sizes}
            for n in range(len(space.room)):
                sizes = {it: size for group, it in own.items() if (size := space.fractions[group][n])}
                program.require({**sizes, nodes[space.name]: -1}, most=0)
            for group, it in own.items():
                most = space.most(group, space.room, demand[group])
                if group in space.one_per_node or not any(space.sizes[group]):
                    program.require({it: 1, nodes[space.name]: -most}, most=0)
            taken[space.name] = own
        for group, count in demand.items():
            program.require({own[group]: 1 for own in taken.values() if group in own}, count, count)
        for names in {tuple(name for name in taken if group in taken[name]): None for group in demand}:
            program.require({nodes[name]: 1 for name in names}, least=1)
        if limit:
            values = {nodes[name]: value for name, value in limit.most_per_node.items()}
            program.require(values, least=limit.total * (1 - _TOLERANCE))
        return taken

    def cover_by_pattern(
        self, patterns: Sequence[NodePattern], demand: Demand, nodes: Mapping[str, int]
    ) -> list[int]:
        uses = [self.program.add_variable(integer=True) for _ in patterns]
        _require_demand(self.program, patterns, uses, demand)
        for name, variable in nodes.items():
            own = {use: 1 for it, use in zip(patterns, uses, strict=True) if it.node_type == name}
            self.program.require({**own, variable: -1}, most=0)
        return uses


def _require_demand(
    program: LinearProgram, patterns: Sequence[NodePattern], uses: Sequence[int], demand: Demand
) -> None:
    rows: dict[int, dict[int, int]] = {group: {} for group in demand}
    for pattern, use in zip(patterns, uses, strict=True):
        for group, count in Counter(pattern.groups).items():
            rows[group][use] = count
    for group, terms in rows.items():
        program.require(terms, least=demand[group])
