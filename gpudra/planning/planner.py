"""Plans the best mix of node types and the best fleet of each single type, and keeps those that run."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from core.errors import Code, Problem
from core.planning.purchase.model import Deadline, FleetCost, NodeCounts, PlannedFleet, cost_of
from core.planning.purchase.programs import FleetSolver
from core.planning.purchase.search import FleetSearch
from core.planning.purchase.spares import add_spares
from core.ports.solver import Solver
from core.scheduling.allocator.budget import GIVEN_UP
from gpudra.planning.proof import Proof, Prover, first_reason
from gpudra.planning.survey import Groups, Survey
from gpudra.planning.trials import Failure, Trial
from gpudra.planning.units import Unit

FEW_PODS = 300
"""Up to this many pods, a plan takes every simulation that could be of use."""

# These refusals depend on which other pods are there, so they say nothing about a node type.
_CONFLICTS = (Code.SHARING_CONFLICT, Code.DEVICE_HELD, Code.COMPUTE_MODE_CONFLICT)
# No node would let a pod run that waits for one of these.
_ON_EVERY_TYPE = (Code.QUOTA_EXCEEDED, Code.GANG_INCOMPLETE)


@dataclass(frozen=True)
class Option:
    nodes: NodeCounts
    trial: Trial
    """This simulation ran every pod."""
    is_minimal: bool
    is_minimal_for_type: bool
    """No fleet of only its one type is smaller."""
    runs_as_written: bool
    runs_largest_first: bool | None = None
    larger_fleet: NodeCounts | None = None
    """The manifests run on this one as they are written."""


@dataclass
class Plan:
    survey: Survey
    groups: Groups
    options: list[Option] = field(default_factory=list)
    least_weight: int = 0
    """No fleet of these types has a smaller weight."""
    rejected: list[tuple[NodeCounts, str]] = field(default_factory=list)
    """These fleets had room for the pods, but did not run them, for these reasons."""


@dataclass(frozen=True)
class Planner:
    solver: Solver
    deadline: Deadline
    spares: int = 0
    show: Callable[[str], None] = lambda _: None

    def plan(self, survey: Survey, alternatives: bool) -> Plan:
        """Plan again each time that a simulation shows a type, or every type, not to run some pods."""
        refusals = defaultdict[Unit, dict[str, Problem]](dict)
        while True:
            self.show("Trying each pod on each node type")
            plan = Plan(survey, survey.groups(refusals))
            learned = list(self._fill(plan, alternatives)) if plan.groups.demand else []
            if not (learned := [it for it in learned if it[1] not in refusals[it[0]]]):
                return plan
            for unit, node_type, problem in learned:
                refusals[unit].setdefault(node_type, problem)

    def _fill(self, plan: Plan, alternatives: bool) -> Iterator[tuple[Unit, str, Problem]]:
        """Give the plan its options, unless it yields what a simulation has shown to be impossible."""
        prover, weights = (
            Prover(plan.survey.setup, plan.groups, self.deadline),
            plan.survey.setup.catalog.weights,
        )
        searches = self._searches(plan, alternatives)
        plan.least_weight = searches[0].bound.weight if _is_certain(plan.groups) else 0
        proofs = dict[frozenset[tuple[str, int]], tuple[Proof, PlannedFleet]]()
        for search in sorted(searches, key=lambda it: it.cost):
            if frozenset(search.best.nodes.items()) in proofs or (proofs and self.deadline.stops_search()):
                continue
            self.show(f"Simulating {search.best.nodes.total():,} nodes")
            proof = prover.prove(search.best)
            if lessons := list(_lessons(proof.trial.failures, plan.survey)):
                yield from lessons
                return
            if proof.trial.failures:
                self.show("Adding nodes until the pods' rules are met")
                if not (grown := prover.grown(search.best.packings[0], self.spares)):
                    plan.rejected.append((proof.nodes, first_reason(proof.trial.failures)))
                    continue
                proof = grown
            proofs.setdefault(frozenset(proof.nodes.items()), (proof, search.best))
        for proof, fleet in sorted(proofs.values(), key=lambda it: cost_of(it[0].nodes, weights)):
            plan.options.append(self._option(plan, proof, fleet, searches, prover if alternatives else None))

    def _searches(self, plan: Plan, alternatives: bool) -> list[FleetSearch]:
        """Search among all types, and then on each type that can hold every group."""
        groups, solver = (
            plan.groups,
            FleetSolver(plan.survey.setup.catalog.weights, self.solver, self.deadline),
        )
        whole = [it for it in groups.spaces.values() if it.sizes.keys() >= groups.demand.keys()]
        searches = list[FleetSearch]()
        for spaces in [list(groups.spaces.values()), *([it] for it in whole if len(groups.spaces) > 1)]:
            if searches and (not alternatives or self.deadline.stops_search()):
                break
            self.show(f"Searching fleets of {', '.join(it.name for it in spaces)}")
            searches.append(FleetSearch(spaces, groups.demand, solver).run())
            if self.spares:
                add_spares(searches[-1], self.spares)
        return searches

    def _option(
        self,
        plan: Plan,
        proof: Proof,
        fleet: PlannedFleet,
        searches: Sequence[FleetSearch],
        prover: Prover | None,
    ) -> Option:
        cost = cost_of(proof.nodes, plan.survey.setup.catalog.weights)
        own = (it.bound for it in searches if list(it.spaces) == list(proof.nodes) and len(proof.nodes) == 1)
        is_minimal = cost.weight <= plan.least_weight
        for_type = len(proof.nodes) == 1 and (
            is_minimal or (_is_certain(plan.groups) and cost <= max(own, default=FleetCost(0, 0)))
        )
        if proof.runs_as_written or not prover or self.deadline.stops_search():
            return Option(proof.nodes, proof.trial, is_minimal, for_type, proof.runs_as_written)
        self.show("Looking for what the default scheduler can pack")
        in_order = not prover.largest_first(proof.nodes).failures
        # This search takes several simulations, so only the best option gets it.
        larger = None if plan.options else prover.running_as_written(proof.nodes, fleet.packings[0])
        return Option(proof.nodes, proof.trial, is_minimal, for_type, False, in_order, larger)


def _is_certain(groups: Groups) -> bool:
    """Return whether the bounds hold, which they may not if the allocator gave up on a pod."""
    return not any(
        it.code in GIVEN_UP for space in groups.spaces.values() for it in space.rejections.values()
    )


def _lessons(failures: Iterable[Failure], survey: Survey) -> Iterator[tuple[Unit, str, Problem]]:
    """Yield each unit and type that cannot run it, whatever else the fleet has."""
    refused = {}
    for it in failures:
        if it.unit and it.problem.code in _ON_EVERY_TYPE:
            yield from ((it.unit, name, it.problem) for name in survey.setup.catalog.types)
        elif it.unit and it.node_type and it.problem.code not in _CONFLICTS:
            refused[it.unit.workload, it.node_type] = it.problem
    for unit in survey.units if refused else ():
        found = ((name, refused.get((unit.workload, name))) for name in survey.setup.catalog.types)
        yield from ((unit, name, problem) for name, problem in found if problem)
