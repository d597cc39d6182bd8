"""Finds the solver, which is an extra."""

from importlib.util import find_spec

from core.errors import BadInput, Code
from core.ports.solver import Solver


def installed_solver() -> Solver:
    if find_spec("highspy") is None:
        remedy = (
            "In gpudra's source, run `pipx install --force '.[plan]'`, or `pip install '.[plan]'` in its venv"
        )
        raise BadInput(Code.SOLVER_MISSING, "`gpudra plan` needs the HiGHS solver, which is an extra", remedy)
    from adapters.highs.solver import HighsSolver

    return HighsSolver()
