"""Renders the answer of `gpudra explain`, as JSON and as text."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from rich.text import Text

from core.diagnostics.explain import Explanation
from core.errors import Problem
from core.scheduling.filter.node_filter import FilterResult, RejectedNodes
from core.text import counted, first_few
from gpudra.views.terminal import hanging, joined, problem_json, styled

_MAX_GROUPS = 10
_MAX_NODES = 5
_MAX_FACTS = 8


def report_on(explanation: Explanation) -> dict[str, Any]:
    status = explanation.status
    filter_result = status.filter_result or FilterResult()
    return {
        "summary": f"{explanation.subject} {status.summary}",
        "waiting": status.waits,
        "problem": status.problem and problem_json(status.problem),
        "fitsOn": filter_result.fitting,
        "ruledOut": [
            {
                **problem_json(group.problem),
                "nodes": group.nodes,
                "found": [{"fact": fact, "nodes": nodes} for fact, nodes in group.facts.items()],
            }
            for group in filter_result.groups
        ],
        "notChecked": [problem_json(filter_result.rules_unread)] if filter_result.rules_unread else [],
        "clusterSays": [{"reason": it.reason, "message": it.message} for it in explanation.cluster_messages],
    }


def explanation_lines(explanation: Explanation) -> Iterator[Text]:
    status = explanation.status
    yield styled(f"{explanation.subject} {status.summary}.", "bold")
    if status.problem:
        yield from _block(status.problem, "")
    groups = status.filter_result.groups if status.filter_result else ()
    for group in groups[:_MAX_GROUPS]:
        yield from _block(group.problem, f" on {first_few(group.nodes, _MAX_NODES)}", *_facts(group))
    if unshown := sum(len(group.nodes) for group in groups[_MAX_GROUPS:]):
        yield from (joined(), joined(f"Other reasons rule out {counted(unshown, 'more node')}: see -o json."))
    if status.filter_result and (unread := status.filter_result.rules_unread):
        yield from (joined(), joined(f"{unread.cause}. {unread.remedy}."))
    if explanation.cluster_messages:
        yield from (joined(), joined("The cluster says"))
    for remark in explanation.cluster_messages:
        yield from hanging("  ", f"{remark.reason}: {' '.join(remark.message.split())}")


def _block(problem: Problem, where: str, *facts: str) -> Iterator[Text]:
    yield from (joined(), joined(styled(problem.code, "yellow"), where))
    yield from hanging(styled("  cause   ", "dim"), f"{problem.cause}.")
    for number, fact in enumerate(facts):
        yield from hanging(styled(f"  {'' if number else 'found':8}", "dim"), fact)
    yield from hanging(styled("  remedy  ", "dim"), f"{problem.remedy}.")


def _facts(group: RejectedNodes) -> Iterator[str]:
    for fact, nodes in islice(group.facts.items(), _MAX_FACTS):
        yield fact if len(nodes) == len(group.nodes) else f"{first_few(nodes, 3)}: {fact}"
    if len(group.facts) > _MAX_FACTS:
        yield f"and {len(group.facts) - _MAX_FACTS} more: see -o json"
