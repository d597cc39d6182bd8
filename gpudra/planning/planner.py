"""Plans the best mix of node types and the best fleet of each single type, and keeps those that run."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from core.errors import Code, Problem
from core.planning.purchase.model import Deadline, Demand, FleetCost, NodeCounts, cost_of
from core.planning.purchase.patterns import PatternSpace
from core.planning.purchase.programs import FleetSolver
from core.planning.purchase.search import FleetSearch
from core.planning.purchase.spares import add_spares
from core.ports.solver import Solver
from core.scheduling.allocator.budget import GIVEN_UP
from gpudra.planning.proof import Proof, Prover, first_reason
from gpudra.planning.survey import Groups, Refusals, Survey
from gpudra.planning.trials import Failure, Trial
from gpudra.planning.units import Unit

FEW_PODS = 300
"""Up to this many pods, a plan takes every simulation that could be of use."""

# These refusals depend on which other pods are there, so they say nothing about a node type.
_CONFLICTS = (Code.SHARING_CONFLICT, Code.DEVICE_HELD, Code.COMPUTE_MODE_CONFLICT)
# No node would let a pod run that waits for one of these.
_ON_EVERY_TYPE = (Code.QUOTA_EXCEEDED, Code.POD_REFUSED, Code.GANG_INCOMPLETE)

_Lesson = tuple[Unit, str, Problem]
"""A simulation has shown that this type does not run this unit, for this reason."""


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

    def plan(self, survey: Survey, alternatives: bool, known: Refusals | None = None) -> Plan:
        """Plan again each time that a simulation shows a type, or every type, not to run some pods."""
        refusals = {unit: dict(why) for unit, why in (known or {}).items()}
        while True:
            self.show("Trying each pod on each node type")
            plan = Plan(survey, survey.groups(refusals))
            if not plan.groups.demand or not (lessons := self._add_options(plan, alternatives)):
                return plan
            for unit, node_type, problem in lessons:
                refusals.setdefault(unit, {}).setdefault(node_type, problem)

    def _add_options(self, plan: Plan, alternatives: bool) -> list[_Lesson]:
        """Give the plan its options, or else return what their simulations have shown to be impossible."""
        prover = Prover(plan.survey.setup, plan.groups, self.deadline)
        searches = self._searches(plan, alternatives)
        plan.least_weight = searches[0].bound.weight if _is_certain(plan.groups) else 0
        fleets = {
            frozenset(it.best.nodes.items()): it.best for it in sorted(searches, key=lambda it: it.cost)
        }
        proofs = dict[frozenset[tuple[str, int]], Proof]()
        for fleet in fleets.values():
            if proofs and (not alternatives or self.deadline.stops_search()):
                break
            self.show(f"Simulating {fleet.nodes.total():,} nodes")
            proof = prover.prove(fleet)
            if lessons := _lessons(proof.trial.failures, plan.survey):
                return lessons
            if proved := prover.grown(proof, self.spares) if proof.trial.failures else proof:
                proofs.setdefault(frozenset(proved.nodes.items()), proved)
            else:
                plan.rejected.append((proof.nodes, first_reason(proof.trial.failures)))
        weights = plan.survey.setup.catalog.weights
        for proof in sorted(proofs.values(), key=lambda it: cost_of(it.nodes, weights)):
            plan.options.append(self._option(plan, proof, searches, prover if alternatives else None))
        is_hopeless = not proofs and not self.deadline.was_reached
        return _on_every_type(prover.least_failures, plan.survey) if is_hopeless else []

    def _searches(self, plan: Plan, alternatives: bool) -> list[FleetSearch]:
        """Search among all types, and then on each that can hold every group, if that is asked or may win."""
        spaces, demand = list(plan.groups.spaces.values()), plan.groups.demand
        solver = FleetSolver(plan.survey.setup.catalog.weights, self.solver, self.deadline)
        searches = [mix := self._search(spaces, demand, solver)]
        for space in (it for it in spaces if len(spaces) > 1 and it.sizes.keys() >= demand.keys()):
            may_win = mix.can_go_on() and solver.by_size([space], demand)[0].bound < mix.cost
            if (alternatives or may_win) and not self.deadline.stops_search():
                searches.append(self._search([space], demand, solver))
        return searches

    def _search(self, spaces: Sequence[PatternSpace], demand: Demand, solver: FleetSolver) -> FleetSearch:
        self.show(f"Searching fleets of {', '.join(it.name for it in spaces)}")
        search = FleetSearch(spaces, demand, solver).run()
        if self.spares:
            add_spares(search, self.spares)
        return search

    def _option(
        self, plan: Plan, proof: Proof, searches: Sequence[FleetSearch], prover: Prover | None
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
        larger = None if plan.options else prover.larger_fleet(proof)
        return Option(proof.nodes, proof.trial, is_minimal, for_type, False, in_order, larger)


def _is_certain(groups: Groups) -> bool:
    """Return whether the bounds hold, which they may not if the allocator gave up on a pod."""
    return not any(
        it.code in GIVEN_UP for space in groups.spaces.values() for it in space.rejections.values()
    )


def _lessons(failures: Sequence[Failure], survey: Survey) -> list[_Lesson]:
    """Return what the failures show, whatever else a fleet has. An agent's refusal goes for every replica."""
    refused = {
        (it.unit.workload, it.node_type): it.problem
        for it in failures
        if it.unit and it.node_type and it.problem.code not in _CONFLICTS
    }
    pairs = ((unit, name) for unit in survey.units for name in survey.setup.catalog.types) if refused else ()
    return [
        *((unit, name, problem) for unit, name in pairs if (problem := refused.get((unit.workload, name)))),
        *_on_every_type((it for it in failures if it.problem.code in _ON_EVERY_TYPE), survey),
    ]


def _on_every_type(failures: Iterable[Failure], survey: Survey) -> list[_Lesson]:
    return [(it.unit, name, it.problem) for it in failures if it.unit for name in survey.setup.catalog.types]
