"""Searches for the cheapest fleet, and for a lower bound that shows how much cheaper one could be.

A greedy packing comes first. While it is above the bound, the search goes on to every pattern where they are
few, to column generation where the groups are few, and to repacking the emptiest nodes. Each step's work is
counted, so the answer does not depend on the machine unless the time runs out.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from core.planning.purchase.filling import fill_node
from core.planning.purchase.model import (
    Demand,
    FleetCost,
    NodeCounts,
    NodePattern,
    PlannedFleet,
    cost_of,
    demand_of,
    nodes_of,
)
from core.planning.purchase.patterns import PatternSpace, best_pattern, full_patterns
from core.planning.purchase.programs import NO_LOSS, FleetSolver, ValueLimit

_MOST_GROUPS = 64
_FEW_NODES = 100
_ENUMERATION_STEPS = 10_000
_MOST_COLUMNS = 4000
_PRICING_ROUNDS, _PRICING_STEPS = 60, 300
_EXACT_ROUNDS, _EXACT_BRANCHES = 60, 2000
_INEXACT_ROUNDS, _INEXACT_BRANCHES = 2, 100
_REPACKINGS, _REPACKED_GROUPS, _REPACKING_STEPS = 3, 12, 1500


class FleetSearch:
    """Holds the best fleet so far for one demand, each of whose groups fits on one of the types."""

    def __init__(self, spaces: Iterable[PatternSpace], demand: Demand, solver: FleetSolver) -> None:
        self.spaces = {it.name: it for it in spaces if not it.sizes.keys().isdisjoint(demand)}
        self.demand, self.solver = demand, solver
        self.losses = NO_LOSS
        """The fleet must hold the demand after each of these."""
        choice, taken = solver.by_size(list(self.spaces.values()), demand)
        self.bound = choice.bound
        self.best = PlannedFleet.of(self._pack(demand, choice.nodes, taken))
        self._patterns = list(self.best.packings[0])

    @property
    def cost(self) -> FleetCost:
        return cost_of(self.best.nodes, self.solver.weights)

    def run(self) -> "FleetSearch":
        self.choose_patterns()
        # A repacking saves a node or two, which matters less the larger the fleet is.
        for _ in range(_REPACKINGS if self.cost.nodes <= _FEW_NODES else 1):
            if not (self.can_go_on() and self._repack_emptiest()):
                break
        return self

    def can_go_on(self) -> bool:
        return self.cost > self.bound and not self.solver.deadline.stops_search()

    def choose_patterns(self, steps: int | None = None) -> None:
        """Solve for the best choice among all patterns, or else among those that the prices suggest."""
        if len(self.demand) > _MOST_GROUPS or not self.can_go_on():
            return
        if (patterns := self._all_patterns(steps or _ENUMERATION_STEPS)) is not None:
            self._choose(patterns, _EXACT_ROUNDS, _EXACT_BRANCHES, is_complete=True)
            return
        if self.losses is NO_LOSS:
            self._generate_columns()
        if len(patterns := list(dict.fromkeys(self._patterns))) * len(self.losses) <= _MOST_COLUMNS:
            self._choose(patterns, _INEXACT_ROUNDS, _INEXACT_BRANCHES, is_complete=False)

    def _pack(
        self, demand: Demand, nodes: NodeCounts | None, taken: Mapping[str, Mapping[int, float]]
    ) -> list[NodePattern]:
        """Fill the nodes that would do if they pooled their room, and plan again for what is left over."""
        unplaced, packing = demand.copy(), list[NodePattern]()
        for name, count in (nodes or {}).items():
            assigned = Counter({group: round(amount) for group, amount in taken[name].items()})
            packing += (fill_node(self.spaces[name], assigned, unplaced) for _ in range(count))
        if packing := [pattern for pattern in packing if pattern.groups]:
            return packing + self._pack_rest(+unplaced)
        return list(self._pack_unaided(unplaced))

    def _pack_rest(self, demand: Demand) -> list[NodePattern]:
        if not demand:
            return []
        choice, taken = self.solver.by_size(list(self.spaces.values()), demand)
        return self._pack(demand, choice.nodes, taken)

    def _pack_unaided(self, unplaced: Demand) -> Iterator[NodePattern]:
        """Give each group the type on which it costs least, since the solver had no time to say."""
        for group in list(unplaced):
            fitting = [space for space in self.spaces.values() if group in space.sizes]
            space = min(fitting, key=lambda it: self.solver.weights[it.name] * it.load([group]))
            while unplaced[group]:
                yield fill_node(space, Counter({group: unplaced[group]}), unplaced)

    def _all_patterns(self, steps: int) -> list[NodePattern] | None:
        patterns = []
        for space in self.spaces.values():
            if (own := full_patterns(space, self.demand, steps)) is None:
                return None
            patterns += own
        return patterns if len(patterns) * len(self.losses) <= _MOST_COLUMNS else None

    def _generate_columns(self) -> None:
        """Add each pattern that is worth more than its node at the units' present values, until none is."""
        dearest = max(self.solver.weights[name] for name in self.spaces) or 1
        prices = {name: max(self.solver.weights[name] / dearest, 1e-4) for name in self.spaces}
        limits = list[tuple[float, ValueLimit]]()
        for _ in range(_PRICING_ROUNDS):
            if not (
                self.can_go_on() and (values := self.solver.unit_values(self._patterns, self.demand, prices))
            ):
                break
            found = {
                name: best_pattern(it, self.demand, values, _PRICING_STEPS)
                for name, it in self.spaces.items()
            }
            total = sum(values[group] * count for group, count in self.demand.items())
            if all(it.is_best for it in found.values()):
                least = total / max(it.value / prices[name] for name, it in found.items())
                limits.append((least, ValueLimit(total, {name: it.value for name, it in found.items()})))
            if not (
                new := [it.pattern for name, it in found.items() if it.value > prices[name] * (1 + 1e-6)]
            ):
                break
            self._patterns += new
        if limits:
            _, limit = max(limits, key=lambda it: it[0])
            choice, _ = self.solver.by_size(list(self.spaces.values()), self.demand, limit=limit)
            self.bound = max(self.bound, choice.bound)

    def _choose(self, patterns: list[NodePattern], rounds: int, branches: int, is_complete: bool) -> None:
        """Let the solver choose patterns, and the allocator check them. Rule out what fails, and repeat."""
        for _ in range(rounds):
            if not self.can_go_on():
                return
            choice, chosen = self.solver.by_pattern(patterns, self.demand, self.losses, branches)
            self.bound = max(self.bound, choice.bound) if is_complete else self.bound
            if choice.nodes is None or cost_of(choice.nodes, self.solver.weights) >= self.cost:
                self.can_go_on()  # This notes whether it was the time that stopped the solver.
                return
            checked = [self._checked(_without_surplus(each, self.demand)) for each in chosen]
            if not (failed := dict.fromkeys(it for _, others in checked for it in others)):
                self.best = PlannedFleet(choice.nodes, tuple(tuple(fitting) for fitting, _ in checked))
                continue
            if self.losses is NO_LOSS:
                self._offer([*checked[0][0], *self._pack_rest(demand_of(checked[0][1]))])
            for pattern in map(self._smallest_misfit, failed):
                is_complete &= self.spaces[pattern.node_type].verdict(pattern.groups).is_certain
                patterns = _without(pattern, patterns)

    def _checked(self, packing: Iterable[NodePattern]) -> tuple[list[NodePattern], list[NodePattern]]:
        """Return the patterns that fit, each in an order that does, and the others."""
        orders = [(it, self.spaces[it.node_type].verdict(it.groups).order) for it in packing]
        fitting = [it._replace(groups=order) for it, order in orders if order]
        return fitting, [it for it, order in orders if not order]

    def _smallest_misfit(self, pattern: NodePattern) -> NodePattern:
        """Leave out each group without which the rest certainly does not fit either."""
        space, groups = self.spaces[pattern.node_type], pattern.groups
        for group in dict.fromkeys(groups) if space.verdict(groups).is_certain else ():
            rest = tuple(it for it in groups if it != group)
            if rest and space.verdict(rest) == (None, True):
                groups = rest
        return pattern._replace(groups=groups)

    def _repack_emptiest(self) -> bool:
        """Search again for the units of the emptiest nodes alone. Return whether that saved anything."""
        nodes = sorted(self.best.packings[0], key=lambda it: self.spaces[it.node_type].load(it.groups))
        count, groups = 1, set(nodes[0].groups)
        while count < len(nodes) and len(groups := groups.union(nodes[count].groups)) <= _REPACKED_GROUPS:
            count += 1
        if count == len(nodes):
            return False
        part = FleetSearch(self.spaces.values(), demand_of(nodes[:count]), self.solver)
        part.choose_patterns(_REPACKING_STEPS)
        return self._offer([*nodes[count:], *part.best.packings[0]])

    def _offer(self, packing: Sequence[NodePattern]) -> bool:
        if is_cheaper := cost_of(nodes_of(packing), self.solver.weights) < self.cost:
            self.best = PlannedFleet.of(packing)
        return is_cheaper


def _without_surplus(patterns: Iterable[NodePattern], demand: Demand) -> Iterator[NodePattern]:
    left = demand.copy()
    for pattern in patterns:
        if held := Counter(pattern.groups) & left:
            left -= held
            yield pattern._replace(groups=tuple(held.elements()))


def _without(misfit: NodePattern, patterns: Iterable[NodePattern]) -> list[NodePattern]:
    """Replace each pattern that contains the misfit by its largest parts that do not."""
    banned, kept = Counter(misfit.groups), list[NodePattern]()
    for pattern in patterns:
        if pattern.node_type != misfit.node_type or not (held := Counter(pattern.groups)) >= banned:
            kept.append(pattern)
            continue
        for group, count in banned.items():
            if part := tuple(sorted(Counter({**held, group: count - 1}).elements())):
                kept.append(pattern._replace(groups=part))
    return list(dict.fromkeys(kept))
