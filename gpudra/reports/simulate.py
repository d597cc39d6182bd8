"""Describes the page of `gpudra simulate`."""

import re
from collections.abc import Iterator

from core.text import counted, some_of
from gpudra.reports.cluster_map import cluster_map
from gpudra.reports.maps import maps
from gpudra.reports.page import Block, Page, entries, paragraphs, section, table, total
from gpudra.simulation.run import Simulation
from gpudra.views.moves import advice_sentences
from gpudra.views.simulate import Report, all_is_well
from gpudra.views.simulate_gaps import gap_lines, is_complete, without_errors
from gpudra.views.simulate_outcomes import failure_line, not_rebuilt_lines, outcome_rows, rehearsal_line
from gpudra.views.simulate_text import explanations, total_line, used_and_free
from gpudra.views.simulate_waiting import fragmentation_line, other_obstacles_line, shortage_line

_LOST = {"cause": "It was lost with --fail-node"}
_MAX_LOST_DRAWN = 100
# A reason has a sentence for each kind of node. A full stop between backquotes ends none.
_SENTENCE_END = re.compile(r"(?<=\.) (?=[^`]*(?:`[^`]*`[^`]*)*$)")


def simulation_page(simulation: Simulation, report: Report) -> Page:
    return Page(
        command="simulate",
        subtitle=f"Kubernetes {report['kubeVersion']}",
        tone="ok" if all_is_well(report) and is_complete(report) else "fault",
        answers=list(_answers(report)),
        totals=list(_totals(report)),
        sections=[
            section("Not simulated", paragraphs(_gaps(report))),
            section("Waiting pods and other problems", entries(_reasons(report))),
            section("Pods to move", entries(map(_advice, report["advice"]))),
            section("Displaced pods", _outcomes(report["displacedPods"])),
            _rehearsal(report["rehearsal"]),
            section("Capacity", _capacity(report)),
            section("Notes", paragraphs(_notes(report))),
            section("Who holds what", maps(_map(simulation, report))),
        ],
    )


def _answers(report: Report) -> Iterator[str]:
    """Yield the answers. The headline says what is left out or lacking, so that it cannot mislead alone."""
    lacks = [*gap_lines(report), *shortage_line(report), *fragmentation_line(report)]
    yield " ".join([total_line(report), *lacks[:1]])
    yield from (*lacks[1:], *other_obstacles_line(report))
    if report["failedNodes"]:
        yield failure_line(report)
    if rehearsal := report["rehearsal"]:
        yield from [rehearsal_line(rehearsal)] if rehearsal["rebuiltNodes"] else ()
        yield from not_rebuilt_lines(rehearsal["nodesNotRebuilt"], wide=False)


def _totals(report: Report) -> Iterator[Block]:
    if pods := len(report["pods"]):
        running = sum(pod["phase"] == "Running" for pod in report["pods"])
        note = f"{pods - running:,} not running"
        yield total("Pods", f"{running:,}", f"of {pods:,} running", note, (running, pods))
    if uses := report["use"]:
        used, whole, free, stranded = (
            sum(it[k] for it in uses) for k in ("used", "total", "free", "stranded")
        )
        label = "GPUs" if all(it["api"] == "dra" for it in uses) else "Devices and replicas"
        note = f"{free:,} free, of which {stranded:,} stranded"
        yield total(label, f"{used:,}", f"of {whole:,} used", note, (used, whole))
    if memory := report["gpuMemory"]:
        used_text, free_text = used_and_free(memory)
        meter = memory["usedBytes"], memory["totalBytes"]
        yield total("GPU memory", used_text, "allocated", f"{free_text} free", meter)


def _gaps(report: Report) -> Iterator[str]:
    yield from (f"{it['cause']}. {it['remedy']}." for it in report["notSimulated"])
    yield from (f"{it}." for it in report["ignoredConstraints"] if report["strict"])


def _reasons(report: Report) -> Iterator[tuple[str, list[str]]]:
    for explanation, names in explanations(report, wide=False).items():
        yield some_of(list(names)), _SENTENCE_END.split(explanation)


def _advice(advice: Report) -> tuple[str, list[str]]:
    title, *moves = advice_sentences(advice["pod"], advice)
    return title, moves


def _outcomes(pods: list[Report]) -> Block | None:
    return table(("Pod", "From", "To", "Outcome"), outcome_rows(pods), words=4)


def _rehearsal(rehearsal: Report | None) -> Block | None:
    changed = [pod for pod in rehearsal["pods"] if pod["outcome"] != "stays"] if rehearsal else []
    return section("Existing pods under the new config", _outcomes(changed))


def _map(simulation: Simulation, report: Report) -> Block:
    moves = [move for advice in report["advice"] for move in advice["moves"]]
    named = {pod[end] for pod in (*moves, *report["displacedPods"]) for end in ("from", "to")}
    drawn = cluster_map(simulation.embedded.cluster, first=named)
    lost = report["failedNodes"][:_MAX_LOST_DRAWN]
    drawn["nodes"] += ({"name": it, "state": "Lost", "gpus": [], "problems": [_LOST]} for it in lost)
    if more := len(report["failedNodes"]) - len(lost):
        drawn["notes"].append(f"It leaves out {counted(more, 'more lost node')}.")
    return drawn


def _capacity(report: Report) -> Block | None:
    headings = "Resource", "API", "Total", "Used", "Free", "Stranded", "Memory used", "Memory free"
    columns = "offer", "api", "total", "used", "free", "stranded"
    rows = ([*(use[it] for it in columns), *used_and_free(use["gpuMemory"])] for use in report["use"])
    return table(headings, rows, words=2)


def _notes(report: Report) -> Iterator[str]:
    yield from (f"{note}." for note in without_errors(report)["notes"])
    yield f"Not modelled: {', '.join(report['notModelled'])}."
