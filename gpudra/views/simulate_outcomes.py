"""Builds and prints the part of `simulate`'s report that follows pods through a failure or a rehearsal."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from core.scheduling.allocator.shortage import clause
from core.text import counted, first_few, some_of
from gpudra.simulation.outcomes import Outcome, PodOutcome
from gpudra.simulation.run import Simulation
from gpudra.views.terminal import print_line, print_table, styled

_Report = dict[str, Any]

_MAX_ROWS = 50
_WORDS = {
    Outcome.STAYS: "would stay",
    Outcome.MOVES: "would move",
    Outcome.DOES_NOT_RUN: "would no longer run",
    Outcome.TIED_TO_NODE: "would end with the node (DaemonSet or static pod)",
    Outcome.LOST: "would be lost (bare pod, with no controller)",
    Outcome.UNKNOWN: "could not be tried (missing from the copy)",
}


def outcomes_report(simulation: Simulation) -> _Report:
    failure, rehearsal = simulation.failure, simulation.rehearsal
    return {
        "failedNodes": list(failure.nodes),
        "displacedPods": list(map(_pod, failure.pods)),
        "rehearsal": rehearsal
        and {
            "rebuiltNodes": list(rehearsal.rebuilt),
            "nodesNotRebuilt": [{"name": name, "reason": why} for name, why in rehearsal.not_rebuilt.items()],
            "hasAddedNodes": rehearsal.has_added_nodes,
            "pods": list(map(_pod, rehearsal.pods)),
        },
    }


def all_pods_survive(report: _Report) -> bool:
    """Return whether no pod was lost or left waiting, and a rehearsal reached every node with GPUs."""
    rehearsal = report["rehearsal"]
    if rehearsal and rehearsal["nodesNotRebuilt"] and not rehearsal["hasAddedNodes"]:
        return False
    pods = *report["displacedPods"], *(rehearsal["pods"] if rehearsal else ())
    return all(Outcome(pod["outcome"]).is_fine for pod in pods)


def print_outcomes(report: _Report, wide: bool) -> None:
    if rehearsal := report["rehearsal"]:
        changed = [pod for pod in rehearsal["pods"] if pod["outcome"] != Outcome.STAYS]
        _print_pods("EXISTING POD", changed, wide)
        if rehearsal["rebuiltNodes"]:
            print_line(styled(rehearsal_line(rehearsal), "bold"))
        for line in not_rebuilt_lines(rehearsal["nodesNotRebuilt"], wide):
            print_line(styled(line, "yellow"))
        print_line()
    if report["failedNodes"]:
        _print_pods("DISPLACED POD", report["displacedPods"], wide)
        print_line(styled(failure_line(report), "bold"))
        print_line()


def rehearsal_line(rehearsal: _Report) -> str:
    return f"Under the new config, {_tally(rehearsal['pods'], 'existing GPU pod')}."


def failure_line(report: _Report) -> str:
    return f"Without {some_of(report['failedNodes'])}, {_tally(report['displacedPods'], 'displaced pod')}."


def outcome_rows(pods: Sequence[_Report]) -> list[tuple[str, ...]]:
    """Return each pod's name, old node, new node and outcome. Those that fare worst come first."""
    return [
        (f"{it['namespace']}/{it['name']}", it["from"], it["to"] or "-", _WORDS[it["outcome"]])
        for it in sorted(pods, key=lambda pod: Outcome(pod["outcome"]).is_fine)
    ]


def _pod(it: PodOutcome) -> _Report:
    return {
        "namespace": it.pod.namespace,
        "name": it.pod.name,
        "from": it.old_node,
        "to": it.new_node,
        "outcome": it.outcome,
        "reason": it.reason,
    }


def _print_pods(heading: str, pods: Sequence[_Report], wide: bool) -> None:
    """Print a row for each pod. If they are too many, those that fare worst are shown."""
    if shown := outcome_rows(pods)[: None if wide else _MAX_ROWS]:
        print_table((heading, "FROM", "TO", "OUTCOME"), shown)
        if len(pods) > len(shown):
            print_line(f"-o wide has {counted(len(pods) - len(shown), 'more pod')}.")
        print_line()


def _tally(pods: Sequence[_Report], noun: str) -> str:
    counts = Counter(pod["outcome"] for pod in pods)
    parts = [f"{counts[it]} {words.partition(' (')[0]}" for it, words in _WORDS.items() if counts[it]]
    return f"of {counted(len(pods), noun)}, {', '.join(parts)}" if pods else f"there is no {noun}"


def not_rebuilt_lines(nodes: Sequence[_Report], wide: bool) -> Iterator[str]:
    by_reason = defaultdict[str, list[str]](list)
    for node in nodes:
        by_reason[node["reason"]].append(node["name"])
    for reason, names in by_reason.items():
        yield f"Not rehearsed on {first_few(names, len(names) if wide else 5)}: {clause(reason)}."
