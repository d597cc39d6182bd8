"""Tracks what the user of `explain` may not read, and keeps other tenants' names out of the answer."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum
from functools import cache

from core.errors import Code, Problem
from core.model.node_status import Holder, NodeReport


class Readable(Enum):
    """Something that an answer can do without. The value names it in a message."""

    NODES = "Nodes"
    SLICES = "ResourceSlices"
    CLASSES = "DeviceClasses"
    CLAIMS = "ResourceClaims of other namespaces"
    OWN_CLAIMS = "ResourceClaims of this namespace"
    TAINT_RULES = "DeviceTaintRules"
    EVENTS = "Events"
    PODS = "Pods of other namespaces"
    NAMESPACES = "The labels of Namespaces"


_VIEWER = "Ask for the ClusterRole gpudra-viewer, which the chart names after its release"
_OTHER_ROLES = {
    Readable.EVENTS: "Ask for Kubernetes' role `view` in the namespace",
    Readable.PODS: "Ask an operator who has the ClusterRole gpudra-fleet-viewer, which shows every pod",
    Readable.NAMESPACES: "Ask for `list` on namespaces, which a rule's namespaceSelector needs",
}

_HIDDEN_NAME = "(name hidden)"
_LABEL = "[a-z0-9](?:[a-z0-9-]*[a-z0-9])?"
_NAMESPACED_NAME = re.compile(
    rf"""
    (?<![\w./-])          # It is no part of a path, or of a name with a domain such as nvidia.com/gpu.
    (?<![Rr]equest[ ])    # It is no request/subrequest.
    (?![0-9]+/[0-9]+[ ])  # It is no count, as in "0/3 nodes".
    (?P<namespace>{_LABEL})/{_LABEL}(?:\.{_LABEL})*+
    (?![\w/])
    """,
    re.VERBOSE,
)


class UserRights:
    """What the user has been refused during one answer, and whose names they may see.

    `lists_all_pods` asks the cluster whether they may list pods in every namespace. It is called at most
    once, and only if the answer would name another namespace's pod or claim.
    """

    def __init__(self, namespace: str, lists_all_pods: Callable[[], bool]) -> None:
        self._namespace = namespace
        self._lists_all_pods = cache(lists_all_pods)
        self.denied: set[Readable] = set()

    def may_name(self, namespace: str) -> bool:
        return namespace == self._namespace or self._lists_all_pods()

    def may_name_holder(self, holder: Holder) -> bool:
        return all(self.may_name(name.namespace) for name in (holder.claim, *holder.pods) if name)

    def redacted(self, message: str) -> str:
        """Return a message that someone else wrote, without any `namespace/name` that the user may not see.

        No field says whom a message names, so whatever has that shape is taken for a name.
        """
        return _NAMESPACED_NAME.sub(
            lambda found: found[0] if self.may_name(found["namespace"]) else _HIDDEN_NAME, message
        )

    def redacted_problem(self, problem: Problem) -> Problem:
        return replace(problem, cause=self.redacted(problem.cause), remedy=self.redacted(problem.remedy))

    def redacted_report(self, report: NodeReport | None) -> NodeReport | None:
        """Return the report with its problems redacted. It still lists the pods that hold each device."""

        def redacted(problem: Problem | None) -> Problem | None:
            return problem and self.redacted_problem(problem)

        if report is None:
            return None
        gpus = tuple(
            replace(
                gpu,
                problem=redacted(gpu.problem),
                partitions=tuple(replace(it, problem=redacted(it.problem)) for it in gpu.partitions),
                repair=gpu.repair and replace(gpu.repair, detail=self.redacted_problem(gpu.repair.detail)),
            )
            if gpu.problem or gpu.partitions or gpu.repair
            else gpu
            for gpu in report.gpus
        )
        return replace(report, gpus=gpus, problems=tuple(map(self.redacted_problem, report.problems)))

    def not_checked(self) -> tuple[Problem, ...]:
        """Return a problem for each role that the user lacks, which names all that the role would show."""
        by_remedy: dict[str, list[str]] = {}
        for each in (each for each in Readable if each in self.denied):
            by_remedy.setdefault(_OTHER_ROLES.get(each, _VIEWER), []).append(each.value)
        return tuple(
            Problem(
                Code.API_FORBIDDEN,
                f"{_in_words(names)} were not checked, because listing them is forbidden",
                remedy,
            )
            for remedy, names in by_remedy.items()
        )


def _in_words(names: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
