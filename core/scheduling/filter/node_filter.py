"""Tries a pod on nodes as the scheduler would, and keeps the reasons."""

from collections import defaultdict
from collections.abc import Mapping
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
from core.scheduling.filter.device_reasons import HolderOf, no_devices
from core.scheduling.filter.disagreement import SchedulerEvidence, gather
from core.scheduling.filter.extended_resources import ResourceClasses
from core.scheduling.filter.requirements import (
    NodeInfo,
    NodeRejection,
    PodRequirements,
    named_nodes,
    not_chosen,
    repelled,
)
from core.scheduling.filter.resource_reasons import too_little
from core.text import first_few

_MOST_TOLD = 3


@dataclass(frozen=True)
class RejectedNodes:
    """The nodes that one problem rules out."""

    problem: Problem
    nodes: list[str] = field(default_factory=list)
    facts: dict[str, list[str]] = field(default_factory=dict)
    """Each with the nodes that it is true of."""

    @property
    def is_given_up(self) -> bool:
        """The pod may well fit on these nodes."""
        return self.problem.code in GIVEN_UP

    @property
    def summary(self) -> Phrase:
        """The first few nodes, the cause, and the first few facts."""
        facts = [*islice(self.facts, _MOST_TOLD), *["..."] * (len(self.facts) > _MOST_TOLD)]
        details = f" ({'; '.join(facts)})" if facts else ""
        return Phrase(f"{first_few(self.nodes, _MOST_TOLD)}: ", self.problem.cause, details)


@dataclass(frozen=True)
class FilterResult:
    fitting: tuple[str, ...] = ()
    groups: tuple[RejectedNodes, ...] = ()
    """Those that came closest are first."""
    evidence: SchedulerEvidence = field(default_factory=SchedulerEvidence)
    """Gathered only if some node fits."""
    rules_unread: Problem | None = None
    """Why DeviceTaintRules are left out, on a cluster that may have some."""

    @property
    def problem(self) -> Problem:
        """All in one, for when no node fits."""
        if not self.groups:
            return Problem(Code.NO_NODE_FITS, "The cluster has no nodes", "Add one")
        told: list[str] = [group.summary for group in self.groups[: 2 * _MOST_TOLD]]
        if untold := sum(len(group.nodes) for group in self.groups[2 * _MOST_TOLD :]):
            told.append(f"Other reasons rule out {untold} more")
        closest = self.groups[0].problem
        return replace(closest, cause=Phrase.joined(". ", told))


@dataclass(frozen=True)
class NodeFilter:
    """Its calls raise Refusal for what would stop the scheduler on every node, such as a missing class."""

    allocator: Allocator
    classes: Mapping[str, DeviceClass]
    usage: AllocatedState
    holder_of: HolderOf
    release: Release = NEWEST
    serves_limits: bool = True
    """The cluster has extended resources in DRA."""

    @cached_property
    def resource_classes(self) -> ResourceClasses:
        return ResourceClasses(self.classes.values(), self.release, self.serves_limits)

    @cached_property
    def _quotas(self) -> defaultdict[tuple[ClaimSpec, ...], SearchQuota]:
        return defaultdict(SearchQuota)

    def on_node(self, requirements: PodRequirements, node_info: NodeInfo) -> Allocation | NodeRejection:
        """If the pod's limits need a claim on this node, that claim's devices come last."""
        if obstacle := not_chosen(requirements, node_info) or repelled(requirements, node_info):
            return obstacle
        if obstacle := too_little(requirements, node_info, self.resource_classes, self.release):
            return obstacle
        limits = self.resource_classes.claim_for(requirements, node_info)
        if not (
            claim_specs := (*requirements.claim_specs, limits.claim_spec)
            if limits
            else requirements.claim_specs
        ):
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
        return no_devices(outcome, node_info, self.usage, self.holder_of, limits)

    def filter_nodes(self, requirements: PodRequirements, node_infos: Mapping[str, NodeInfo]) -> FilterResult:
        # What is wrong with the claims themselves comes first, even if no node gets as far as them.
        self.allocator.allocate(requirements.claim_specs, self.classes, (), self.usage)
        fitting: list[str] = []
        groups: dict[Problem, RejectedNodes] = {}
        for name in sorted(node_infos.keys() & named_nodes(requirements.affinity) or node_infos):
            outcome = self.on_node(requirements, node_infos[name])
            if isinstance(outcome, Allocation):
                fitting.append(name)
                continue
            group = groups.setdefault(outcome.problem, RejectedNodes(outcome.problem))
            group.nodes.append(name)
            for fact in outcome.facts:
                group.facts.setdefault(fact, []).append(name)
        in_order = sorted(
            groups.values(), key=lambda group: _distance(requirements, node_infos[group.nodes[0]], group)
        )
        if not fitting:
            return FilterResult((), tuple(in_order))
        fit, unfit = (
            [node_infos[name] for name in fitting],
            [node_infos[name] for it in in_order for name in it.nodes],
        )
        evidence = gather(requirements, fit, unfit, self.resource_classes, self.release)
        return FilterResult(tuple(fitting), tuple(in_order), evidence)


def _distance(requirements: PodRequirements, node_info: NodeInfo, group: RejectedNodes) -> tuple[int, ...]:
    """A node that need only be waited for is close, and one that has no GPUs or is not wanted farthest.

    One that was given up comes before all, so that the answer is never taken for a plain no.
    """
    has_gpus = any(node_info.capacity.values()) or any(pool.devices for pool in node_info.pools)
    return (
        not group.is_given_up,
        not_chosen(requirements, node_info) is not None,
        not has_gpus,
        group.problem.code in (Code.NO_NODE_FITS, Code.RESOURCE_NOT_SERVED),
        not group.problem.transient,
        -len(group.nodes),
    )
