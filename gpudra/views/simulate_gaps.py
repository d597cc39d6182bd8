"""Reports what a simulation left out, so that an incomplete answer never passes for a complete one."""

from collections.abc import Iterator
from typing import Any

from adapters.k8s.memory.warnings import unsimulated_notes
from core.errors import Code
from core.text import counted
from gpudra.simulation.run import Simulation
from gpudra.views.terminal import print_line, styled

_Report = dict[str, Any]

_MAX_NAMED = 20


def gaps_report(simulation: Simulation, strict: bool) -> _Report:
    manifests = simulation.manifests
    return {
        "notSimulated": [it.as_json() for it in manifests.not_simulated],
        "ignoredConstraints": [*unsimulated_notes(simulation.embedded.cluster.api), *manifests.ignored],
        "skippedDirectories": list(map(str, manifests.skipped_directories)),
        "strict": strict,
    }


def is_complete(report: _Report) -> bool:
    return not (report["notSimulated"] or _refused_constraints(report))


def print_gaps(report: _Report, wide: bool) -> None:
    """Print each reason why the answer is incomplete, and then how many there are."""
    objects, constraints = report["notSimulated"], _refused_constraints(report)
    for it in objects if wide else objects[:_MAX_NAMED]:
        _print_error(Code.NOT_SIMULATED, f"{it['cause']}. {it['remedy']}")
    for constraint in constraints:
        _print_error(Code.NOT_MODELLED, constraint)
    more = " -o wide names them all." if len(objects) > _MAX_NAMED and not wide else ""
    for line in gap_lines(report, more):
        print_line(styled(line, "bold"))


def gap_lines(report: _Report, hint: str = "") -> Iterator[str]:
    """Yield how much is left out. `hint` follows the count of objects."""
    if objects := report["notSimulated"]:
        left_out = f"the GPU work of {counted(len(objects), 'object')} is left out"
        yield f"This answer is incomplete: {left_out}.{hint}"
    if constraints := _refused_constraints(report):
        yield f"With --strict, ignoring {counted(len(constraints), 'constraint')} is a failure."


def without_errors(report: _Report) -> _Report:
    """Return the report without the notes that `print_gaps` prints as errors."""
    errors = _refused_constraints(report)
    return report | {"notes": [note for note in report["notes"] if note not in errors]}


def _refused_constraints(report: _Report) -> list[str]:
    return list(report["ignoredConstraints"]) if report["strict"] else []


def _print_error(code: Code, text: str) -> None:
    print_line(styled(f"error {code}", "bold red"), f": {text}.")
