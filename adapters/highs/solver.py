"""Implements the Solver port with HiGHS."""

import math
from itertools import accumulate

import highspy

from core.ports.solver import LinearProgram, ProgramSolution, Terms

_OPTIONS: dict[str, bool | int | float] = {
    "output_flag": False,
    "threads": 1,
    "mip_rel_gap": 0.0,
    # The caller has good solutions already, and these searches for more are not limited by the branches.
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_root_reduced_cost": False,
    "mip_heuristic_run_feasibility_jump": False,
    "mip_allow_restart": False,
    "mip_pscost_minreliable": 0,
}


class HighsSolver:
    def minimize(
        self, program: LinearProgram, objective: Terms, branches: int, seconds: float
    ) -> ProgramSolution:
        highs = highspy.Highs()
        for name, value in (_OPTIONS | {"mip_max_nodes": branches, "time_limit": float(seconds)}).items():
            highs.setOptionValue(name, value)
        highs.passModel(_model(program, objective))
        highs.run()
        info, solution = highs.getInfo(), highs.getSolution()
        is_feasible = info.primal_solution_status == highspy.SolutionStatus.kSolutionStatusFeasible
        values = list(solution.col_value) if is_feasible else None
        if highs.getModelStatus() == highspy.HighsModelStatus.kOptimal:
            duals = list(solution.row_dual) if solution.dual_valid else ()
            return ProgramSolution(values, info.objective_function_value, duals)
        has_bound = any(program.is_integer) and math.isfinite(info.mip_dual_bound)
        return ProgramSolution(values, max(info.mip_dual_bound, 0) if has_bound else 0)


def _model(program: LinearProgram, objective: Terms) -> highspy.HighsLp:
    model, columns, rows = highspy.HighsLp(), len(program.is_integer), program.rows
    model.num_col_, model.num_row_ = columns, len(rows)
    model.col_cost_ = [objective.get(column, 0) for column in range(columns)]
    model.col_lower_, model.col_upper_ = [0] * columns, [math.inf] * columns
    model.row_lower_, model.row_upper_ = [row.least for row in rows], [row.most for row in rows]
    model.a_matrix_.format_ = highspy.MatrixFormat.kRowwise
    model.a_matrix_.start_ = [0, *accumulate(len(row.terms) for row in rows)]
    model.a_matrix_.index_ = [column for row in rows for column in row.terms]
    model.a_matrix_.value_ = [value for row in rows for value in row.terms.values()]
    if any(program.is_integer):
        kinds = highspy.HighsVarType
        model.integrality_ = [kinds.kInteger if it else kinds.kContinuous for it in program.is_integer]
    return model
