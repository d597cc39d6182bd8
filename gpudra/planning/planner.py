"""Plans the best mix of node types and the best fleet of each single type, and keeps those that run."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
from gpudra.planning.trials import Failure
from gpudra.planning.units import Unit

# These refusals depend on which other pods are there, so they say nothing about a node type.
_CONFLICTS = (Code.SHARING_CONFLICT, Code.DEVICE_HELD, Code.COMPUTE_MODE_CONFLICT)
# No node would let a pod run that waits for one of these.
_ON_EVERY_TYPE = (Code.QUOTA_EXCEEDED, Code.POD_REFUSED, Code.GANG_INCOMPLETE)

_Lesson = tuple[Unit, str, Problem]
"""A simulation has shown that this type does not run this unit, for this reason."""


@dataclass
class Option:
    proof: Proof
    is_minimal: bool
    """No fleet of its plan's types is smaller."""
    is_minimal_for_type: bool
    """No fleet of only its one type is smaller."""
    runs_largest_first: bool | None = None
    larger_fleet: NodeCounts | None = None
    """The manifests run on this one as they are written."""

    @property
    def nodes(self) -> NodeCounts:
        return self.proof.nodes


@dataclass
class Plan:
    survey: Survey
    refusals: Refusals
    groups: Groups
    search: FleetSearch | None
    """This is the search among all types. It is None if no pod fits on any."""
    is_proved: bool = False
    """Its fleets have been simulated, and those that ran are the options."""
    options: list[Option] = field(default_factory=list)
    rejected: list[tuple[NodeCounts, str]] = field(default_factory=list)
    """These fleets had room for the pods, but did not run them, for these reasons."""

    @property
    def weights(self) -> Mapping[str, int]:
        return self.survey.setup.catalog.weights

    @property
    def nodes(self) -> NodeCounts:
        """This is the best fleet so far. It is empty if there is none."""
        if self.is_proved or not self.search:
            return self.options[0].nodes if self.options else Counter()
        return self.search.best.nodes

    @property
    def cost(self) -> FleetCost:
        return cost_of(self.nodes, self.weights)

    @property
    def pods(self) -> int:
        """The best fleet runs this many pods. An immediate claim without a pod counts as one."""
        return sum(len(unit.pods) for unit in self.groups.placeable) if self.nodes else 0

    @property
    def least_weight(self) -> int:
        """No fleet of these types has a smaller weight."""
        return self.search.bound.weight if self.search and _is_certain(self.groups) else 0


@dataclass(frozen=True)
class Planner:
    solver: Solver
    deadline: Deadline
    spares: int = 0
    show: Callable[[str], None] = lambda _: None

    def draft(self, survey: Survey, refusals: Refusals | None = None) -> Plan:
        """Search for the best mix of types, and simulate nothing."""
        self.show("Trying each pod on each node type")
        groups = survey.groups(refusals or {})
        solver = FleetSolver(survey.setup.catalog.weights, self.solver, self.deadline)
        search = self._search(list(groups.spaces.values()), groups.demand, solver) if groups.demand else None
        return Plan(survey, refusals or {}, groups, search)

    def prove(self, plan: Plan, alternatives: bool, tries_as_written: bool) -> Plan:
        """Plan again each time that a simulation shows a type, or every type, not to run some pods."""
        refusals = {unit: dict(why) for unit, why in plan.refusals.items()}
        while plan.search and (
            lessons := self._add_options(plan, plan.search, alternatives, tries_as_written)
        ):
            for unit, node_type, problem in lessons:
                refusals.setdefault(unit, {}).setdefault(node_type, problem)
            plan = self.draft(plan.survey, refusals)
        plan.is_proved = True
        return plan

    def advise(self, plan: Plan, option: Option) -> None:
        """Find out what the default scheduler needs, if it does not find the option's packing."""
        if option.proof.runs_as_written is False and not self.deadline.stops_search():
            self.show("Looking for what the default scheduler can pack")
            prover = Prover(plan.survey.setup, plan.groups, self.deadline)
            option.runs_largest_first = not prover.largest_first(option.nodes).failures
            others = [it.nodes for it in plan.options if it.proof.runs_as_written]
            # More nodes do not keep the scheduler off those whose agents would refuse a pod.
            is_lost = any(name in option.nodes for why in plan.refusals.values() for name in why)
            fleets = filter(None, [None if is_lost else prover.larger_fleet(option.proof), *others])
            option.larger_fleet = min(fleets, key=lambda it: cost_of(it, plan.weights), default=None)

    def _add_options(
        self, plan: Plan, mix: FleetSearch, alternatives: bool, tries_as_written: bool
    ) -> list[_Lesson]:
        """Give the plan its options, or else return what their simulations have shown to be impossible."""
        prover = Prover(plan.survey.setup, plan.groups, self.deadline)
        searches = [mix, *self._on_each_type(mix, alternatives)]
        fleets = {
            frozenset(it.best.nodes.items()): it.best for it in sorted(searches, key=lambda it: it.cost)
        }
        proofs = dict[frozenset[tuple[str, int]], Proof]()
        for fleet in fleets.values():
            if proofs and (not alternatives or self.deadline.stops_search()):
                break
            self.show(f"Simulating {fleet.nodes.total():,} nodes")
            proof = prover.prove(fleet, tries_as_written)
            if lessons := _lessons(proof.trial.failures, plan.survey):
                return lessons
            if proved := prover.grown(proof, self.spares) if proof.trial.failures else proof:
                proofs.setdefault(frozenset(plan.survey.setup.catalog.to_buy(proved.nodes).items()), proved)
            else:
                plan.rejected.append((proof.nodes, first_reason(proof.trial.failures)))
        for proof in sorted(proofs.values(), key=lambda it: cost_of(it.nodes, plan.weights)):
            plan.options.append(_option(plan, proof, searches))
        is_hopeless = not proofs and not self.deadline.was_reached
        return _on_every_type(prover.least_failures, plan.survey) if is_hopeless else []

    def _on_each_type(self, mix: FleetSearch, alternatives: bool) -> Iterator[FleetSearch]:
        """Search on each type that can hold every group alone, if that is asked for or may win."""
        spaces, demand, solver = list(mix.spaces.values()), mix.demand, mix.solver
        for space in (it for it in spaces if len(spaces) > 1 and it.sizes.keys() >= demand.keys()):
            is_wanted = alternatives or (
                mix.can_go_on() and solver.by_size([space], demand)[0].bound < mix.cost
            )
            if is_wanted and not self.deadline.stops_search():
                yield self._search([space], demand, solver)

    def _search(self, spaces: Sequence[PatternSpace], demand: Demand, solver: FleetSolver) -> FleetSearch:
        self.show(f"Searching fleets of {', '.join(it.name for it in spaces)}")
        search = FleetSearch(spaces, demand, solver).run()
        if self.spares:
            add_spares(search, self.spares)
        return search


def _option(plan: Plan, proof: Proof, searches: Sequence[FleetSearch]) -> Option:
    cost = cost_of(proof.nodes, plan.weights)
    is_minimal = cost.weight <= plan.least_weight
    own = (it.bound for it in searches if list(it.spaces) == list(proof.nodes) and _is_certain(plan.groups))
    for_type = len(proof.nodes) == 1 and (is_minimal or any(cost <= bound for bound in own))
    return Option(proof, is_minimal, for_type)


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
