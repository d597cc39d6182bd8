"""Tries a pod on nodes as the scheduler would, and keeps the reasons."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice

from core.allocation.allocator import Allocator, Placement
from core.allocation.budget import GIVEN_UP, Effort, GivenUp, Quota
from core.allocation.requests import Demand, DeviceClass
from core.allocation.usage import Usage
from core.allocation.wording import Phrase
from core.explain.devices import no_devices
from core.explain.disagreement import Evidence, gather
from core.explain.holders import HolderOf
from core.explain.limits import ResourceClasses
from core.explain.placing import not_chosen, repelled
from core.explain.resources import too_little
from core.explain.wants import Obstacle, Site, Wants, named_nodes
from core.explain.wording import first_few
from core.problems import Code, Problem
from core.releases import NEWEST, Release

_MOST_TOLD = 3


@dataclass(frozen=True)
class Group:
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
class Survey:
    fitting: tuple[str, ...] = ()
    groups: tuple[Group, ...] = ()
    """Those that came closest are first."""
    evidence: Evidence = field(default_factory=Evidence)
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
class Judge:
    """Its calls raise Refusal for what would stop the scheduler on every node, such as a missing class."""

    allocator: Allocator
    classes: Mapping[str, DeviceClass]
    usage: Usage
    holder_of: HolderOf
    release: Release = NEWEST
    serves_limits: bool = True
    """The cluster has extended resources in DRA."""

    @cached_property
    def resource_classes(self) -> ResourceClasses:
        return ResourceClasses(self.classes.values(), self.release, self.serves_limits)

    @cached_property
    def _quotas(self) -> defaultdict[tuple[Demand, ...], Quota]:
        return defaultdict(Quota)

    def on_node(self, wants: Wants, site: Site) -> Placement | Obstacle:
        """If the pod's limits need a claim on this node, that claim's devices come last."""
        if obstacle := not_chosen(wants, site) or repelled(wants, site):
            return obstacle
        if obstacle := too_little(wants, site, self.resource_classes, self.release):
            return obstacle
        limits = self.resource_classes.claim_for(wants, site)
        if not (demands := (*wants.demands, limits.demand) if limits else wants.demands):
            return Placement(())
        quota = self._quotas[demands]
        effort = Effort(None if quota.is_used_up else quota)
        outcome = self.allocator.allocate(demands, self.classes, site.pools, self.usage, effort=effort)
        if isinstance(outcome, Placement):
            return outcome
        if isinstance(outcome, GivenUp):
            return Obstacle(outcome.problem, ())
        return no_devices(outcome, site, self.usage, self.holder_of, limits)

    def survey(self, wants: Wants, sites: Mapping[str, Site]) -> Survey:
        # What is wrong with the claims themselves comes first, even if no node gets as far as them.
        self.allocator.allocate(wants.demands, self.classes, (), self.usage)
        fitting: list[str] = []
        groups: dict[Problem, Group] = {}
        for name in sorted(sites.keys() & named_nodes(wants.affinity) or sites):
            outcome = self.on_node(wants, sites[name])
            if isinstance(outcome, Placement):
                fitting.append(name)
                continue
            group = groups.setdefault(outcome.problem, Group(outcome.problem))
            group.nodes.append(name)
            for fact in outcome.facts:
                group.facts.setdefault(fact, []).append(name)
        in_order = sorted(groups.values(), key=lambda group: _distance(wants, sites[group.nodes[0]], group))
        if not fitting:
            return Survey((), tuple(in_order))
        fit, unfit = [sites[name] for name in fitting], [sites[name] for it in in_order for name in it.nodes]
        evidence = gather(wants, fit, unfit, self.resource_classes, self.release)
        return Survey(tuple(fitting), tuple(in_order), evidence)


def _distance(wants: Wants, site: Site, group: Group) -> tuple[int, ...]:
    """A node that need only be waited for is close, and one that has no cards or is not wanted farthest.

    One that was given up comes before all, so that the answer is never taken for a plain no.
    """
    has_cards = any(site.capacity.values()) or any(pool.devices for pool in site.pools)
    return (
        not group.is_given_up,
        not_chosen(wants, site) is not None,
        not has_cards,
        group.problem.code in (Code.NO_NODE_FITS, Code.RESOURCE_NOT_SERVED),
        not group.problem.transient,
        -len(group.nodes),
    )
