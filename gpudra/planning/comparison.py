"""Plans the manifests as they are given and in each way to share GPUs, and ranks the fleets in one list."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from core.model.resource_slice import Feature
from core.planning.purchase.model import FleetCost, cost_of
from gpudra.planning.planner import Option, Plan, Planner
from gpudra.planning.setup import Setup
from gpudra.planning.sharing import AS_WRITTEN_ON_WHOLE_GPUS, Approach, approaches, survey_for
from gpudra.planning.survey import Survey

FEW_PODS = 300
"""Up to this many pods, a plan simulates more fleets than the best one."""

_NEEDED_TO_SHARE = {Feature.CONSUMABLE_CAPACITY, Feature.PARTITIONABLE_DEVICES}


@dataclass(eq=False)
class Candidate:
    plan: Plan
    approach: Approach | None = None
    """It is None for the settings and the claims that the user gave."""

    @property
    def changes_claims(self) -> bool:
        return bool(self.approach and self.approach.claims_for)

    @property
    def changes_config(self) -> bool:
        return bool(self.approach and self.approach.modes)


class Comparison:
    def __init__(self, setup: Setup, planner: Planner, directory: Path) -> None:
        """Search for a fleet by each approach. The directory gets the files that their simulations need."""
        self.planner = planner
        survey = Survey(setup)
        self.given = Candidate(planner.draft(survey))
        others = [it for it in approaches(survey) if setup.is_configured or it != AS_WRITTEN_ON_WHOLE_GPUS]
        self.needs_newer_release = (
            bool(others) and not survey.embedded.cluster.api.features >= _NEEDED_TO_SHARE
        )
        self.candidates = [self.given]
        for approach in () if self.needs_newer_release else others:
            self.candidates.append(
                Candidate(planner.draft(*survey_for(approach, survey, directory)), approach)
            )
        self.is_abridged = False
        """Only the best fleet was simulated."""

    def prove(self, everything: bool) -> None:
        """Simulate the best fleet. Go on to the others if that is asked for, or takes little time."""
        thorough = everything or sum(len(it.pods) for it in self.given.plan.survey.units) <= FEW_PODS
        self.is_abridged = not thorough
        while not (best := min(self.candidates, key=self._rank)).plan.is_proved:
            self._prove(best, thorough, tries_as_written=thorough)
        for it in self.candidates if thorough else ():
            if not it.plan.is_proved and it in self.offered and not self.planner.deadline.stops_search():
                self._prove(it, thorough, tries_as_written=everything)
        for it, option in self.options[: None if everything else int(thorough)]:
            self.planner.advise(it.plan, option)

    @property
    def as_written(self) -> Candidate:
        """This decides what is left out: it runs the most pods of those that leave the claims as they are."""
        if self._is_configured:
            return self.given
        # Among equals, one with the config that the claims ask for has the more telling reasons.
        unchanged = (it for it in [*self.candidates[1:], self.given] if not it.changes_claims)
        return max(unchanged, key=lambda it: it.plan.pods)

    @property
    def offered(self) -> list[Candidate]:
        """These have a fleet that leaves out no more than it must, and saves something."""
        complete = (it for it in self.candidates if it.plan.pods >= max(self.as_written.plan.pods, 1))
        return sorted((it for it in complete if not self.saves_nothing(it)), key=self._rank)

    @property
    def options(self) -> list[tuple[Candidate, Option]]:
        pairs = ((it, option) for it in self.offered for option in it.plan.options)
        return sorted(pairs, key=lambda pair: self._rank(*pair))

    @property
    def least_weight(self) -> int:
        """No fleet that could have come first has a smaller weight."""
        return min((it.plan.least_weight for it in self._rivals()), default=0)

    def is_minimal(self, candidate: Candidate, option: Option) -> bool:
        weight = cost_of(option.nodes, candidate.plan.weights).weight
        return candidate in self._rivals() and weight <= self.least_weight

    def saves_nothing(self, candidate: Candidate) -> bool:
        """Return whether a fleet with fewer changes is as good. With given settings, dearer ones stay."""
        if not (approach := candidate.approach) or not (own := candidate.plan).pods:
            return False
        plainer = (it for it in self.candidates if not it.approach or it.approach.needs_less_than(approach))
        return any(
            it.plan.cost == own.cost or (it.plan.cost < own.cost and not self._is_configured)
            for it in plainer
            if it.plan.pods == own.pods
        )

    @property
    def _is_configured(self) -> bool:
        return self.given.plan.survey.setup.is_configured

    def _rivals(self) -> Iterator[Candidate]:
        candidates = [self.given] if self._is_configured else self.candidates
        most = max(it.plan.pods for it in candidates)
        return (it for it in candidates if it.plan.pods == most)

    def _rank(self, it: Candidate, option: Option | None = None) -> tuple[bool, int, FleetCost, bool]:
        cost = cost_of(option.nodes, it.plan.weights) if option else it.plan.cost
        comes_later = self._is_configured and (it is not self.given or not it.plan.pods)
        return comes_later, -it.plan.pods, cost, it.changes_claims

    def _prove(self, it: Candidate, thorough: bool, tries_as_written: bool) -> None:
        """Only the approach that needs least gets the fleets of one type."""
        plainest = self.given if self.given.plan.pods == self.as_written.plan.pods else self.as_written
        alternatives = thorough and it is plainest
        it.plan = self.planner.prove(it.plan, alternatives, tries_as_written or not it.changes_config)
