"""Runs `gpudra plan`: the plan for the manifests as they are, and then one for each way to share GPUs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from core.errors import BadInput, Code
from core.model.resource_slice import Feature
from core.ports.solver import Solver
from gpudra.planning.planner import FEW_PODS, Plan, Planner
from gpudra.planning.setup import Setup
from gpudra.planning.sharing import SharingMode, is_in_mode, states_memory, survey_in_mode
from gpudra.planning.survey import Survey

_NEEDED_TO_SHARE = {Feature.CONSUMABLE_CAPACITY, Feature.PARTITIONABLE_DEVICES}


@dataclass(frozen=True)
class Plans:
    main: Plan
    by_mode: Mapping[SharingMode, Plan]
    notes: list[str]


def installed_solver() -> Solver:
    if find_spec("highspy") is None:
        remedy = (
            "In gpudra's source, run `pipx install --force '.[plan]'`, or `pip install '.[plan]'` in its venv"
        )
        raise BadInput(Code.SOLVER_MISSING, "`gpudra plan` needs the HiGHS solver, which is an extra", remedy)
    from adapters.highs.solver import HighsSolver

    return HighsSolver()


def run_plans(setup: Setup, planner: Planner, thorough: bool) -> Plans:
    """Without `thorough`, a plan for many pods has only its best option, since each simulation takes long."""
    survey = Survey(setup)
    thorough = thorough or sum(len(unit.pods) for unit in survey.units) <= FEW_PODS
    main, notes = planner.plan(survey, alternatives=thorough), list[str]()
    can_compare = survey.embedded.cluster.api.features >= _NEEDED_TO_SHARE
    if (compares := states_memory(setup.documents)) and not can_compare:
        notes.append("MIG on demand and shares are not compared, because they need Kubernetes 1.36")
    if not thorough:
        more = " and to compare whole GPUs, MIG and shares" if compares and can_compare else ""
        notes.append(f"With more than {FEW_PODS} pods, give --all for the fleets of one type{more}")
    return Plans(main, dict(_by_mode(main, planner)) if compares and can_compare and thorough else {}, notes)


def _by_mode(main: Plan, planner: Planner) -> Iterator[tuple[SharingMode, Plan]]:
    with TemporaryDirectory() as directory:
        for mode in SharingMode:
            if is_in_mode(main.survey.setup, mode):
                yield mode, main
            elif not planner.deadline.stops_search():
                survey, refusals = survey_in_mode(main.survey, mode, Path(directory))
                yield mode, planner.plan(survey, alternatives=False, known=refusals)
