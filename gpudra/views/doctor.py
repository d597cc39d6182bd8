"""The doctor's verdicts, as JSON and for people. docs/guides/operating.md lists the keys."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from rich.text import Text

from core.diagnostics.doctor.findings import CheckFinding, CheckOutcome, CheckResult
from core.text import first_few
from gpudra.views.terminal import hanging, joined, problem_json, styled

Report = dict[str, Any]

_NODES_SHOWN = 5
_FINDINGS_SHOWN = 10
_MARK_WIDTH = 6
_INDENT = " " * _MARK_WIDTH
_LOOKS = {
    CheckOutcome.PASS: ("ok", "green", "passed"),
    CheckOutcome.WARN: ("warn", "yellow", "warned"),
    CheckOutcome.FAIL: ("FAIL", "bold red", "failed"),
    CheckOutcome.SKIP: ("skip", "dim", "skipped"),
    CheckOutcome.UNKNOWN: ("unknown", "magenta", "unknown"),
}


def report_on(verdicts: Mapping[str, CheckResult]) -> Report:
    outcomes = Counter(verdict.outcome for verdict in verdicts.values())
    return {
        "ok": not outcomes[CheckOutcome.FAIL],
        "complete": not (outcomes[CheckOutcome.UNKNOWN] or any(map(_has_unknowns, verdicts.values()))),
        "checks": [
            {
                "name": name,
                "outcome": verdict.outcome,
                "summary": verdict.summary,
                "findings": [_finding(finding) for finding in verdict.findings],
            }
            for name, verdict in verdicts.items()
        ],
        "totals": {it: outcomes[it] for it in CheckOutcome if outcomes[it] or it is not CheckOutcome.UNKNOWN},
    }


def _has_unknowns(verdict: CheckResult) -> bool:
    return any(finding.outcome is CheckOutcome.UNKNOWN for finding in verdict.findings)


def _finding(finding: CheckFinding) -> Report:
    return {"outcome": finding.outcome, **problem_json(finding.problem), "nodes": finding.nodes}


def doctor_lines(report: Report) -> Iterator[Text]:
    width = max(len(check["name"]) for check in report["checks"])
    for check in report["checks"]:
        yield from _check_lines(check, width)
    yield Text()
    totals = (f"{count} {_LOOKS[outcome][2]}" for outcome, count in report["totals"].items() if count)
    yield joined(styled(f"{', '.join(totals)}.", "bold"))


def _check_lines(check: Report, width: int) -> Iterator[Text]:
    mark, style, _ = _LOOKS[check["outcome"]]
    # A long mark takes its room from the name's padding, so that the other lines stay as they are.
    mark = f"{mark} ".ljust(_MARK_WIDTH)
    name = f"{check['name']} ".ljust(_MARK_WIDTH + width + 2 - len(mark))
    lead = joined(styled(mark, style), styled(name, "bold"))
    yield from hanging(lead, check["summary"], "dim" if check["outcome"] is CheckOutcome.SKIP else "")
    for finding in check["findings"][:_FINDINGS_SHOWN]:
        yield from _finding_lines(finding)
    if unshown := check["findings"][_FINDINGS_SHOWN:]:
        codes = ", ".join(dict.fromkeys(finding["code"] for finding in unshown))
        yield from hanging(_INDENT, f"And {len(unshown)} more ({codes}); -o json lists them.", "dim")


def _finding_lines(finding: Report) -> Iterator[Text]:
    code = joined(_INDENT, styled(finding["code"], _LOOKS[finding["outcome"]][1]))
    if finding["nodes"]:
        yield from hanging(joined(code, " on "), first_few(finding["nodes"], _NODES_SHOWN))
    else:
        yield code
    for key in "cause", "remedy":
        yield from hanging(styled(f"{_INDENT}  {key:8}", "dim"), f"{finding[key]}.")
