"""Declares the solver of linear and integer programs, with which `plan` chooses among node patterns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

Terms = Mapping[int, float]
"""A linear expression has a coefficient for some of the variables, by their numbers."""


class ProgramRow(NamedTuple):
    terms: Terms
    least: float = -math.inf
    most: float = math.inf


@dataclass
class LinearProgram:
    """A program has variables, none of which can be negative, and rows that constrain them."""

    is_integer: list[bool] = field(default_factory=list)
    rows: list[ProgramRow] = field(default_factory=list)

    def add_variable(self, integer: bool) -> int:
        self.is_integer.append(integer)
        return len(self.is_integer) - 1

    def require(self, terms: Terms, least: float = -math.inf, most: float = math.inf) -> None:
        self.rows.append(ProgramRow(terms, least, most))


@dataclass(frozen=True)
class ProgramSolution:
    values: Sequence[float] | None
    """These are the variables of the best solution that was found, if one was."""
    bound: float
    """No solution has a smaller objective. It is that of `values` if they are optimal."""
    duals: Sequence[float] = ()
    """There is one for each row of a program without integers that was solved to its optimum."""


class Solver(Protocol):
    def minimize(
        self, program: LinearProgram, objective: Terms, branches: int, seconds: float
    ) -> ProgramSolution:
        """Search until the optimum is proved, or for this many branches or seconds.

        No coefficient of the objective is negative. The answer is the same in every run that does not run
        out of seconds. A program with no solution gives no values and a bound of 0, and nothing is raised.
        """
