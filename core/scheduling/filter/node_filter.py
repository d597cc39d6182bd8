"""Tries a pod on nodes as the scheduler would, and keeps the reasons."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice

from core.errors import Code, Problem
from core.model.claim_spec import ClaimSpec, DeviceClass
from core.model.releases import NEWEST, Release
from core.scheduling.allocator.allocator import Allocation, Allocator
from core.scheduling.allocator.budget import GIVEN_UP, SearchEffort, SearchGivenUp, SearchQuota
from core.scheduling.allocator.counters import AllocatedState
from core.scheduling.allocator.shortage import Phrase
from core.scheduling.filter.compute import compute_rejection
from core.scheduling.filter.device_reasons import HolderOf, device_rejection
from core.scheduling.filter.extended_resources import ExtendedResourceClasses
from core.scheduling.filter.requirements import (
    NodeInfo,
    NodeRejection,
    PodRequirements,
    affinity_rejection,
    named_nodes,
    taint_rejection,
)
from core.scheduling.filter.resource_reasons import gpu_resources, resource_rejection
from core.scheduling.filter.scheduler_mismatch import SchedulerEvidence, gather_evidence
from core.scheduling.filter.topology import PodTopology
from core.text import first_few

MAX_SHOWN = 3

NodeOutcome = tuple[Sequence[str], Allocation | NodeRejection]
"""An outcome is that of a pod on each of these nodes, which are in order."""


@dataclass(frozen=True)
class RejectedNodes:
    """The nodes that one problem rules out."""

    problem: Problem
    nodes: list[str] = field(default_factory=list)
    facts: dict[str, list[str]] = field(default_factory=dict)
    """Each fact is listed with the nodes that it is true of."""

    @property
    def is_given_up(self) -> bool:
        """It is true if the search was given up, so that the pod may still fit on these nodes."""
        return self.problem.code in GIVEN_UP

    def located_facts(self) -> Iterator[str]:
        """Yield each fact, after the names of its nodes unless it is true of them all."""
        for fact, nodes in self.facts.items():
            yield fact if len(nodes) == len(self.nodes) else f"{first_few(nodes, MAX_SHOWN)}: {fact}"

    @property
    def summary(self) -> Phrase:
        """The summary has the first few nodes, the cause, and the first few facts."""
        facts = list(islice(self.located_facts(), MAX_SHOWN))
        if len(self.facts) > MAX_SHOWN:
            facts.append("...")
        details = f" ({'; '.join(facts)})" if facts else ""
        return Phrase(f"{first_few(self.nodes, MAX_SHOWN)}: ", self.problem.cause, details)


@dataclass(frozen=True)
class FilterResult:
    """The nodes that a pod fits on, and the others grouped by why it does not."""

    fitting: tuple[str, ...] = ()
    groups: tuple[RejectedNodes, ...] = ()
    """The groups that came closest to fitting are first."""
    evidence: SchedulerEvidence = field(default_factory=SchedulerEvidence)
    """It is gathered only if some node fits."""
    rules_unread: Problem | None = None
    """This says why DeviceTaintRules were not checked, on a cluster that may have some."""

    @property
    def problem(self) -> Problem:
        """This sums up all the groups, for when no node fits."""
        if not self.groups:
            return Problem(Code.NO_NODE_FITS, "The cluster has no nodes", "Add one")
        shown: list[str] = [group.summary for group in self.groups[: 2 * MAX_SHOWN]]
        if omitted := sum(len(group.nodes) for group in self.groups[2 * MAX_SHOWN :]):
            shown.append(f"Other reasons rule out {omitted} more")
        closest = self.groups[0].problem
        return replace(closest, cause=Phrase.joined(". ", shown))


@dataclass(frozen=True)
class NodeFilter:
    """Tries pods on the nodes of one cluster.

    Its methods raise Refusal for what would stop the scheduler on every node, such as a missing class.
    """

    allocator: Allocator
    classes: Mapping[str, DeviceClass]
    usage: AllocatedState
    holder_of: HolderOf
    release: Release = NEWEST
    serves_limits: bool = True
    """It is true if the cluster lets DRA serve extended resources."""
    topology: PodTopology = field(default_factory=PodTopology)
    """This knows where the other pods are."""

    @cached_property
    def resource_classes(self) -> ExtendedResourceClasses:
        return ExtendedResourceClasses(self.classes.values(), self.release, self.serves_limits)

    @cached_property
    def _quotas(self) -> defaultdict[tuple[ClaimSpec, ...], SearchQuota]:
        return defaultdict(SearchQuota)

    def on_node(self, requirements: PodRequirements, node_info: NodeInfo) -> Allocation | NodeRejection:
        """Try the pod on one node. If its limits need a claim there, that claim's devices come last."""
        if rejection := affinity_rejection(requirements, node_info) or taint_rejection(
            requirements, node_info
        ):
            return rejection
        if rejection := resource_rejection(requirements, node_info, self.resource_classes, self.release):
            return rejection
        if rejection := compute_rejection(requirements, node_info):
            return rejection
        for check in self.topology.checks(requirements):
            if not check.admits(node_info):
                return check.rejection(node_info)
        limits = self.resource_classes.claim_for(requirements, node_info)
        claim_specs = (*requirements.claim_specs, limits.claim_spec) if limits else requirements.claim_specs
        if not claim_specs:
            return Allocation(())
        quota = self._quotas[claim_specs]
        effort = SearchEffort(None if quota.is_used_up else quota)
        outcome = self.allocator.allocate(
            claim_specs, self.classes, node_info.pools, self.usage, effort=effort
        )
        if isinstance(outcome, Allocation):
            return outcome
        if isinstance(outcome, SearchGivenUp):
            return NodeRejection(outcome.problem, ())
        return device_rejection(outcome, node_info, self.usage, self.holder_of, limits)

    def filter_nodes(self, requirements: PodRequirements, node_infos: Mapping[str, NodeInfo]) -> FilterResult:
        names = sorted(node_infos.keys() & named_nodes(requirements.affinity) or node_infos)
        outcomes = (([name], self.on_node(requirements, node_infos[name])) for name in names)
        return self.result_of(requirements, node_infos, outcomes)

    def result_of(
        self,
        requirements: PodRequirements,
        node_infos: Mapping[str, NodeInfo],
        outcomes: Iterable[NodeOutcome],
    ) -> FilterResult:
        """Group the nodes by their outcomes, which may come in any order.

        Several nodes may share an outcome only if more than are shown have had it before them.
        """
        # What is wrong with the claims themselves comes first, even if no node gets as far as them.
        self.allocator.allocate(requirements.claim_specs, self.classes, (), self.usage)
        fitting: list[str] = []
        groups: dict[Problem, RejectedNodes] = {}
        for names, outcome in sorted(outcomes, key=lambda each: each[0][0]):
            if isinstance(outcome, Allocation):
                fitting += names
                continue
            if not (group := groups.get(outcome.problem)):
                group = groups[outcome.problem] = RejectedNodes(outcome.problem)
            group.nodes.extend(names)
            for fact in outcome.facts:
                group.facts.setdefault(fact, []).extend(names)
        in_order = sorted(
            groups.values(), key=lambda group: _distance(requirements, node_infos[group.nodes[0]], group)
        )
        if not fitting:
            return FilterResult((), tuple(in_order))
        fit = [node_infos[name] for name in fitting]
        unfit = [node_infos[name] for it in in_order for name in it.nodes]
        evidence = gather_evidence(requirements, fit, unfit, self.resource_classes, self.release)
        return FilterResult(tuple(fitting), tuple(in_order), evidence)


def _distance(requirements: PodRequirements, node_info: NodeInfo, group: RejectedNodes) -> tuple[int, ...]:
    """Return a sort key for how far a group of nodes is from fitting the pod.

    A node that need only be waited for is close, and one that has no GPUs or that the pod excludes is
    farthest. A search that was given up comes before all, so that the answer is never taken for a plain no.
    """
    has_gpus = bool(gpu_resources(node_info)) or any(pool.devices for pool in node_info.pools)
    return (
        not group.is_given_up,
        affinity_rejection(requirements, node_info) is not None,
        not has_gpus,
        group.problem.code in (Code.NO_NODE_FITS, Code.RESOURCE_NOT_SERVED),
        not group.problem.transient,
        -len(group.nodes),
    )
