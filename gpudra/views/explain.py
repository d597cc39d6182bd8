"""Renders the answer of `gpudra explain`, as JSON and as text."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from rich.text import Text

from core.diagnostics.explain import Explanation, SchedulingStatus
from core.diagnostics.explain.answer import HeldGpus
from core.errors import Problem
from core.scheduling.filter.node_filter import FilterResult, RejectedNodes
from core.text import counted, first_few
from gpudra.views.explain_gpus import gpu_json, gpu_lines
from gpudra.views.moves import advice_json, advice_lines
from gpudra.views.terminal import hanging, joined, problem_json, styled

_MAX_GROUPS = 10
_MAX_NODES = 5
_MAX_PODS = 5
_MAX_FACTS = 8


def report_on(explanation: Explanation) -> dict[str, Any]:
    status, gpus = explanation.status, explanation.gpus
    filter_result = status.filter_result or FilterResult()
    problem = status.problem or next(iter((*gpus.faults, *status.claim_faults)), None)
    unnamed = [gpus.unnamed] if gpus.unnamed else []
    return {
        "summary": explanation.summary,
        "waiting": status.waits,
        "faulty": explanation.is_faulty,
        "problem": problem and problem_json(problem),
        "fitsOn": filter_result.fitting,
        "undecidedOn": status.undecided,
        "ruledOut": [
            {
                **problem_json(group.problem),
                "nodes": group.nodes,
                "found": [{"fact": fact, "nodes": nodes} for fact, nodes in group.facts.items()],
            }
            for group in filter_result.groups
        ],
        "advice": status.advice and advice_json(status.advice),
        "claimFaults": list(map(problem_json, status.claim_faults)),
        # Pods that share a claim each have its GPUs, with one another as neighbours.
        "gpus": [gpu_json(gpu) for each in (explanation, *explanation.pods) for gpu in each.gpus.named],
        "notChecked": list(map(problem_json, (*explanation.not_checked, *unnamed))),
        "clusterSays": [{"reason": it.reason, "message": it.message} for it in explanation.cluster_messages],
        "alikePods": [
            {"pods": [pod.name for pod in group], "first": report_on(group[0])}
            for group in explanation.alike_pods
        ],
    }


def explanation_lines(explanation: Explanation) -> Iterator[Text]:
    yield styled(f"{explanation.summary}.", "bold")
    yield from _reasons(explanation.status)
    yield from _gpus(explanation.gpus)
    if explanation.cluster_messages:
        yield from (joined(), joined("The cluster says"))
    for remark in explanation.cluster_messages:
        yield from hanging("  ", f"{remark.reason}: {' '.join(remark.message.split())}")
    for first, *others in explanation.alike_pods[:_MAX_GROUPS]:
        heading, *details = explanation_lines(first)
        yield from (joined(), heading)
        if others:
            names = first_few([pod.name for pod in others], _MAX_PODS)
            yield from hanging("", f"{counted(len(others), 'more pod')} like it: {names}.")
        yield from details
    if unshown := sum(map(len, explanation.alike_pods[_MAX_GROUPS:])):
        yield from (joined(), joined(f"For {counted(unshown, 'more pod')}, see -o json."))
    if explanation.not_checked:
        yield from (joined(), joined("Not checked"))
    for refusal in explanation.not_checked:
        yield from hanging("  ", refusal.message)


def _reasons(status: SchedulingStatus) -> Iterator[Text]:
    for problem in filter(None, (status.problem, *status.claim_faults)):
        yield from _block(problem, "")
    groups = status.filter_result.groups if status.filter_result else ()
    for group in groups[:_MAX_GROUPS]:
        yield from _block(group.problem, f" on {first_few(group.nodes, _MAX_NODES)}", *_facts(group))
    if unshown := sum(len(group.nodes) for group in groups[_MAX_GROUPS:]):
        yield from (joined(), joined(f"Other reasons rule out {counted(unshown, 'more node')}: see -o json."))
    if status.advice:
        yield from (
            joined(),
            *advice_lines("The free capacity is fragmented. It", advice_json(status.advice)),
        )


def _gpus(gpus: HeldGpus) -> Iterator[Text]:
    if gpus.fault:
        yield from _block(gpus.fault, "")
    for gpu in gpus.named:
        yield from gpu_lines(gpu)
    if gpus.unnamed:
        yield joined()
        yield from hanging("", f"Which GPUs it holds is not known. {gpus.unnamed.message}")


def _block(problem: Problem, where: str, *facts: str) -> Iterator[Text]:
    yield from (joined(), joined(styled(problem.code, "yellow"), where))
    yield from hanging(styled("  cause   ", "dim"), f"{problem.cause}.")
    for number, fact in enumerate(facts):
        yield from hanging(styled(f"  {'' if number else 'found':8}", "dim"), fact)
    yield from hanging(styled("  remedy  ", "dim"), f"{problem.remedy}.")


def _facts(group: RejectedNodes) -> Iterator[str]:
    yield from islice(group.located_facts(), _MAX_FACTS)
    if len(group.facts) > _MAX_FACTS:
        yield f"and {len(group.facts) - _MAX_FACTS} more: see -o json"
