"""Shows the results of `gpudra test`: each scenario as it ends, the totals, and the list of steps."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from core.text import counted
from gpudra.cli.options import Format
from gpudra.views.terminal import hanging, print_json, print_line, print_lines, styled

# The agent's image has this module, but not pytest.
if TYPE_CHECKING:
    from gpudra.scenarios.catalog import Definition
    from gpudra.scenarios.runner import Result

_STYLES = {"passed": "green", "failed": "bold red", "error": "bold yellow"}
_INDENT = " " * 8


def progress(output: Format) -> Callable[["Result"], None]:
    """Return the function that shows each result as its scenario ends."""
    return _print_result if output is Format.TEXT else lambda _: None


def print_summary(results: Sequence["Result"], planned: int, output: Format) -> None:
    counts = Counter(result.status for result in results) + Counter({"not run": planned - len(results)})
    if output is Format.JSON:
        print_json({"ok": counts["passed"] == planned, "scenarios": list(map(_entry, results))})
    else:
        print_line()
        totals = ", ".join(f"{count} {status}" for status, count in counts.items())
        print_line(f"{counted(planned, 'scenario')}: {totals}")


def print_steps(steps: Sequence["Definition"], output: Format) -> None:
    if output is Format.JSON:
        print_json({"steps": list(map(_step_entry, steps))})
        return
    print_line("<this> is a value, [this] may be left out, and (this|that) is a choice.")
    print_line('A step that takes a node may say `node "a"` for `the node`, or end with `on node "a"`.')
    for topic, of_topic in groupby(steps, lambda step: step.topic):
        print_line()
        print_line(styled(topic, "bold"))
        for step in of_topic:
            print_line(f"  {step.phrase}")
            if step.meaning:
                print_lines(hanging(" " * 6, step.meaning, "dim"))


def _step_entry(step: "Definition") -> dict[str, object]:
    return {"topic": step.topic, "phrase": step.phrase, "meaning": step.meaning, "takesNode": step.takes_node}


def _print_result(result: "Result") -> None:
    scenario = result.scenario
    print_line(styled(f"{result.status:8}", _STYLES[result.status]), f"{scenario.feature}: {scenario.name}")
    if result.error:
        for line in f"{result.place}: {result.step or 'around its steps'}", *result.message.splitlines():
            print_line(_INDENT, line)
    for note in result.notes:
        print_line(_INDENT, styled("note", "yellow"), f": {note}")


def _entry(result: "Result") -> dict[str, object]:
    scenario, step = result.scenario, result.step
    return {
        "file": scenario.source,
        "line": scenario.line,
        "feature": scenario.feature,
        "name": scenario.name,
        "tags": sorted(scenario.tags),
        "status": result.status,
        "seconds": round(result.seconds, 3),
        "step": step and {"line": step.line, "text": str(step)},
        "message": result.message or None,
        "notes": list(result.notes),
    }
