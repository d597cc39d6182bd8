"""Proves a planned fleet by simulating it, and finds out what the scheduler needs to pack it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from core.model.resource_slice import SHARES
from core.planning.purchase.grouping import has_fleet_wide_rules
from core.planning.purchase.model import Deadline, NodeCounts, Packing, PlannedFleet, nodes_of
from gpudra.planning import trials
from gpudra.planning.setup import Setup
from gpudra.planning.survey import Groups
from gpudra.planning.trials import Failure, Trial
from gpudra.planning.units import Unit

_MOST_EXTRA_NODES = 64

Attempt = Callable[[NodeCounts], Trial]


@dataclass(frozen=True)
class Proof:
    nodes: NodeCounts
    """These are the planned nodes, and any that the simulation showed to be missing."""
    trial: Trial
    """The fleet is proved if this has no failures."""
    runs_as_written: bool | None
    """It is None if that was not tried."""
    packing: Packing


class Prover:
    def __init__(self, setup: Setup, groups: Groups, deadline: Deadline) -> None:
        self._setup, self._groups, self._deadline = setup, groups, deadline
        self._units = groups.placeable
        self._group_of = {unit: group for group in groups.demand for unit in groups.units[group]}
        self._plain: dict[frozenset[tuple[str, int]], Trial] = {}
        self.least_failures: Sequence[Failure] = ()
        """These are the failures of the larger fleet that came closest to running."""

    def prove(self, fleet: PlannedFleet, tries_as_written: bool) -> Proof:
        """Simulate each packing on only its own nodes, which is the least that any loss leaves."""
        plain, proved = self._running_as_written(fleet.nodes) if tries_as_written else None, list[Trial]()
        for packing in fleet.packings:
            nodes = nodes_of(packing)
            proved.append(plain if plain and nodes == fleet.nodes else self._steered(packing, nodes))
            if proved[-1].failures:
                return Proof(fleet.nodes, proved[-1], False, packing)
        runs_as_written = plain is not None if tries_as_written else None
        return Proof(fleet.nodes, plain or proved[0], runs_as_written, fleet.packings[0])

    def grown(self, failed: Proof, spares: int) -> Proof | None:
        """Add nodes until the rules that no pattern expresses are met, and then spares of every type."""
        packing = failed.packing
        attempts: list[Attempt] = [
            self.as_written,
            lambda nodes: self._steered(packing, nodes),
            self.largest_first,
        ]
        found = (self._grow(nodes_of(packing), attempt, packing) for attempt in attempts)
        weights = self._setup.catalog.weights
        best = min(
            filter(None, found), key=lambda it: sum(weights[name] for name in it[0].elements()), default=None
        )
        if best is None:
            return None
        needed, trial = self._shrunk(*best)
        nodes = needed + Counter(dict.fromkeys(needed, spares))
        return Proof(nodes, trial, not self.as_written(nodes).failures, packing)

    def larger_fleet(self, proof: Proof) -> NodeCounts | None:
        """Return a larger fleet on which the manifests run as they are, if a short search finds one."""
        found = self._grow(proof.nodes, self.as_written, proof.packing, any_type=False)
        return found and found[0]

    def as_written(self, nodes: NodeCounts) -> Trial:
        if (key := frozenset(nodes.items())) not in self._plain:
            self._plain[key] = trials.as_written(self._setup, nodes, self._units)
        return self._plain[key]

    def largest_first(self, nodes: NodeCounts) -> Trial:
        """Create the pods that need most of a node first, and let the scheduler choose their nodes."""
        spaces = [self._groups.spaces[name] for name in nodes]

        def size(unit: Unit) -> float:
            group = self._group_of[unit]
            return min((it.load([group]) for it in spaces if group in it.sizes), default=0)

        return trials.steered(
            self._setup, nodes, [(it, None) for it in sorted(self._units, key=size, reverse=True)]
        )

    def _running_as_written(self, nodes: NodeCounts) -> Trial | None:
        """Return the plain simulation if every pod runs. One that cannot succeed is not run to its end."""
        devices = {name: trials.device_count(it.trial.node_info) for name, it in self._groups.spaces.items()}
        if self._groups.unplaceable or any(map(_may_fit_later, self._units)):
            trial: Trial | None = self.as_written(nodes)
        else:
            trial = trials.as_written_unless_full(self._setup, nodes, self._units, devices)
        return trial if trial and not trial.failures else None

    def _steered(self, packing: Packing, nodes: NodeCounts) -> Trial:
        """Steer each unit to its node. Those whose rules span nodes come last, and are not steered."""
        # To steer a pod would narrow its spread to one node, and so prove nothing.
        steps = [
            (unit, None if has_fleet_wide_rules(unit.requirements) else position)
            for unit, position in self._positions(packing, nodes)
        ]
        return trials.steered(self._setup, nodes, sorted(steps, key=lambda step: step[1] is None))

    def _positions(self, packing: Packing, nodes: NodeCounts) -> Iterator[tuple[Unit, int]]:
        names = list(self._setup.catalog.types)
        next_node = dict(zip(names, accumulate((nodes[name] for name in names), initial=0), strict=False))
        units = [iter(alike) for alike in self._groups.units]
        for pattern in packing:
            yield from ((next(units[group]), next_node[pattern.node_type]) for group in pattern.groups)
            next_node[pattern.node_type] += 1

    def _grow(
        self, nodes: NodeCounts, attempt: Attempt, packing: Packing, any_type: bool = True
    ) -> tuple[NodeCounts, Trial] | None:
        """Add nodes of the types that the failed pods were planned on, or else of another that they fit."""
        trial = attempt(nodes)
        if not trial.failures:
            return nodes, trial
        failed = {self._group_of[it.unit] for it in trial.failures if it.unit}
        planned = [it.node_type for it in packing if not failed.isdisjoint(it.groups)] or list(nodes)
        fitting = [name for name, it in self._groups.spaces.items() if not failed.isdisjoint(it.sizes)]
        choices = [Counter(dict.fromkeys(planned, 1))]
        if any_type:
            by_weight = sorted(fitting, key=self._setup.catalog.weights.__getitem__)
            choices += (Counter([name]) for name in by_weight if name not in planned)
            choices += [Counter(fitting)] if len(fitting) > 2 else []
        return next(filter(None, (self._add_until_it_runs(nodes, step, attempt) for step in choices)), None)

    def _shrunk(self, nodes: NodeCounts, trial: Trial) -> tuple[NodeCounts, Trial]:
        """Take away the nodes that the added ones have made needless, the dearest first."""
        for name in sorted(nodes, key=self._setup.catalog.weights.__getitem__, reverse=True):
            while nodes[name] and (fewer := nodes - Counter([name])) and not self._deadline.stops_search():
                if self.as_written(fewer).failures:
                    break
                nodes, trial = fewer, self.as_written(fewer)
        return nodes, trial

    def _add_until_it_runs(
        self, nodes: NodeCounts, step: NodeCounts, attempt: Attempt
    ) -> tuple[NodeCounts, Trial] | None:
        """Add ever more nodes until the attempt succeeds, and then halve the gap to the last failure."""
        too_few, times, most, found = 0, 1, min(len(self._units), _MOST_EXTRA_NODES), None
        enough = most + 1
        while too_few < times < enough and not self._deadline.stops_search():
            larger = nodes + Counter(dict.fromkeys(step, times))
            if (trial := attempt(larger)).failures:
                too_few = times
                self.least_failures = min(trial.failures, self.least_failures or trial.failures, key=len)
            else:
                enough, found = times, (larger, trial)
            times = (too_few + enough) // 2 if found else min(4 * times, most)
        return found


def _may_fit_later(unit: Unit) -> bool:
    """Return whether a pod of the unit may wait for others to be placed, or for an agent to offer shares."""
    asks_for_shares = any(SHARES in dict(it.capacity) for pod in unit.requirements for it in pod.subrequests)
    return asks_for_shares or len(unit.pods) > 1 or has_fleet_wide_rules(unit.requirements)


def first_reason(failures: Sequence[Failure]) -> str:
    return f"{failures[0].subject}: {failures[0].problem.cause}"
