"""Why a pod's claims do not fit on a node."""

from dataclasses import dataclass

from core.problems import Code, Problem


@dataclass(frozen=True)
class Misfit:
    @property
    def problem(self) -> Problem:
        return Problem(Code.NO_DEVICES_FIT, "No devices fit", "Ask for less")
