"""What a check comes to."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from core.problems import Problem


class Outcome(StrEnum):
    PASS = "pass"
    WARN = "warn"
    FAIL = "fail"
    SKIP = "skip"
    UNKNOWN = "unknown"
    """It was tried, and what it asks could not be determined."""


_GRAVEST_FIRST = (Outcome.FAIL, Outcome.WARN, Outcome.UNKNOWN)


@dataclass(frozen=True)
class Finding:
    """The problem never names its node, so that alike nodes can share one finding."""

    outcome: Outcome
    problem: Problem
    nodes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    summary: str
    """What was seen, true whatever the outcome; or why the check was skipped."""
    findings: tuple[Finding, ...] = ()


def failure(problem: Problem, *nodes: str) -> Finding:
    return Finding(Outcome.FAIL, problem, nodes)


def warning(problem: Problem, *nodes: str) -> Finding:
    return Finding(Outcome.WARN, problem, nodes)


def unknown(problem: Problem, *nodes: str) -> Finding:
    return Finding(Outcome.UNKNOWN, problem, nodes)


def skipped(reason: str) -> Verdict:
    return Verdict(Outcome.SKIP, reason)


def judged(summary: str, *findings: Iterable[Finding]) -> Verdict:
    """Alike findings become one. The gravest come first, and then whatever touches the most nodes."""
    nodes: dict[tuple[Outcome, Problem], dict[str, None]] = {}
    for finding in (finding for some in findings for finding in some):
        nodes.setdefault((finding.outcome, finding.problem), {}).update(dict.fromkeys(finding.nodes))
    grouped = [Finding(*alike, tuple(names)) for alike, names in nodes.items()]
    grouped.sort(key=lambda finding: (_GRAVEST_FIRST.index(finding.outcome), -len(finding.nodes)))
    return Verdict(grouped[0].outcome if grouped else Outcome.PASS, summary, tuple(grouped))
