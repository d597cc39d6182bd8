"""Keeps count of where pods are, for the rules of affinity, anti-affinity and topology spread.

A count is made when a rule first needs it, and is kept up to date from then on. So a fleet without such
rules costs nothing, and each further replica costs the same however many came before it.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from core.scheduling.filter.node_totals import CountedPods
from core.scheduling.filter.pod_index import BySelector, PodsByLabel
from core.scheduling.filter.pod_rules import PodAffinityTerm, PodRules, SpreadConstraint
from core.scheduling.filter.requirements import (
    NodeInfo,
    PodRequirements,
    PodResourceUse,
    affinity_rejection,
    named_nodes,
    taint_rejection,
)
from core.scheduling.filter.selectors import NamespaceLabels, PodIdentity, PodSelector
from core.scheduling.filter.topology_checks import (
    AffinityCheck,
    AntiAffinityCheck,
    DomainPods,
    SpreadCheck,
    TopologyCheck,
)


@dataclass(frozen=True)
class _Query:
    """Says which pods to count by domain: those that all the selectors select."""

    key: str
    selectors: tuple[PodSelector, ...]
    spread_over: frozenset[str] | None = None
    """A spread counts only the pods on these nodes, and none that is terminating."""


class PodTopology:
    """Knows the nodes and their pods. It follows the changes of pods that are held in `CountedPods`."""

    def __init__(
        self, node_infos: Iterable[NodeInfo] = (), namespace_labels: NamespaceLabels = lambda _: {}
    ) -> None:
        self.namespace_labels = namespace_labels
        self._nodes: dict[str, NodeInfo] = {}
        self._pods: PodsByLabel | None = None
        self._repelling: dict[PodAffinityTerm, DomainPods] = {}
        """Each term of anti-affinity is here with the pods that have it."""
        self._repelling_index = BySelector[AntiAffinityCheck]()
        self.forget_counts()
        for node_info in node_infos:
            self.add_node(node_info)

    def forget_counts(self) -> None:
        """Have the counts made again, as they must be when the labels of a namespace change."""
        self._counts: dict[_Query, DomainPods] = {}
        self._counts_index = BySelector[tuple[_Query, DomainPods]]()
        self._domains: dict[str, dict[str, list[str]]] = {}
        self._eligible: dict[object, tuple[frozenset[str], int]] = {}
        self._last: tuple[PodRequirements, tuple[TopologyCheck, ...]] | None = None

    def add_node(self, node_info: NodeInfo) -> None:
        """Add a node with its pods, in place of any of that name."""
        self.remove_node(node_info.name)
        self._nodes[node_info.name] = node_info
        for pod, use in node_info.pod_resources.items():
            self._update(node_info, pod, use, True)
        if isinstance(node_info.pod_resources, CountedPods):
            node_info.pod_resources.on_change = partial(self._update, node_info)

    def remove_node(self, name: str) -> None:
        self.forget_counts()
        if node_info := self._nodes.pop(name, None):
            for pod, use in node_info.pod_resources.items():
                self._update(node_info, pod, use, False)
            if isinstance(node_info.pod_resources, CountedPods):
                node_info.pod_resources.on_change = None

    def domains(self, key: str) -> Mapping[str, Sequence[str]]:
        """Return the names of the nodes that have each value of the label."""
        if key not in self._domains:
            domains = self._domains[key] = {}
            for node_info in (it for it in self._nodes.values() if key in it.labels):
                domains.setdefault(node_info.labels[key], []).append(node_info.name)
        return self._domains[key]

    def checks(self, requirements: PodRequirements) -> tuple[TopologyCheck, ...]:
        """Return what the other pods mean for this one. Equal requirements with equal checks fit alike."""
        if not (requirements.pod_rules or self._repelling) or not (pod := requirements.identity):
            return ()
        if not self._last or self._last[0] is not requirements:
            others = self._repelling_index.candidates(pod)
            repelled = (it for it in others if it.pods.by_domain and self._selects([it.term.selector], pod))
            own = self._own_checks(requirements, requirements.pod_rules or PodRules(), pod)
            self._last = requirements, (*own, *repelled)
        return self._last[1]

    def _own_checks(
        self, requirements: PodRequirements, rules: PodRules, pod: PodIdentity
    ) -> Iterator[TopologyCheck]:
        for constraint in rules.spread:
            nodes, domains = self._spread_over(requirements, rules, constraint)
            key, selector = constraint.topology_key, constraint.selector
            # Here the scheduler takes an empty selector to count no pod.
            pods = self._count(_Query(key, (selector,), nodes if selector.labels else frozenset()))
            yield SpreadCheck(constraint, pods, domains, self._selects([selector], pod))
        selectors = tuple(term.selector for term in rules.affinity)
        near = tuple(self._count(_Query(term.topology_key, selectors)) for term in rules.affinity)
        for term, pods in zip(rules.affinity, near, strict=True):
            yield AffinityCheck(term, pods, near, self._selects(selectors, pod))
        for term in rules.anti_affinity:
            yield AntiAffinityCheck(
                term, self._count(_Query(term.topology_key, (term.selector,))), is_own=True
            )

    def _spread_over(
        self, pod: PodRequirements, rules: PodRules, constraint: SpreadConstraint
    ) -> tuple[frozenset[str], int]:
        """Return the nodes that the constraint takes into account, and how many domains they make."""
        keys = frozenset(it.topology_key for it in rules.spread)
        wanted = PodRequirements(node_selector=pod.node_selector, affinity=pod.affinity)
        wanted = wanted if constraint.honors_node_affinity else PodRequirements()
        tolerated = pod.tolerations if constraint.honors_taints else None
        if (key := (constraint.topology_key, keys, wanted, tolerated)) not in self._eligible:
            names = self._nodes.keys() & named_nodes(wanted.affinity) or self._nodes
            nodes = [
                it
                for it in map(self._nodes.__getitem__, names)
                if keys <= it.labels.keys()
                and not affinity_rejection(wanted, it)
                and not (constraint.honors_taints and taint_rejection(pod, it))
            ]
            domains = {it.labels[constraint.topology_key] for it in nodes}
            self._eligible[key] = frozenset(it.name for it in nodes), len(domains)
        return self._eligible[key]

    def _count(self, query: _Query) -> DomainPods:
        if query not in self._counts:
            pods = self._counts[query] = DomainPods(query.key)
            self._counts_index.add(query.selectors[0], (query, pods))
            for (node, pod), identity in self._pods_by_label().candidates(query.selectors[0]).items():
                if self._is_counted(query, node, identity):
                    pods.update(self._nodes[node], pod, True)
        return self._counts[query]

    def _pods_by_label(self) -> PodsByLabel:
        if self._pods is None:
            self._pods = PodsByLabel()
            for name, node_info in self._nodes.items():
                for pod, use in node_info.pod_resources.items():
                    if use.identity:
                        self._pods.update(name, pod, use.identity, True)
        return self._pods

    def _update(self, node_info: NodeInfo, pod: str, use: PodResourceUse, is_there: bool) -> None:
        for term in use.anti_affinity:
            if term not in self._repelling:
                pods = self._repelling[term] = DomainPods(term.topology_key)
                self._repelling_index.add(term.selector, AntiAffinityCheck(term, pods, is_own=False))
            self._repelling[term].update(node_info, pod, is_there)
            self._last = None
        if self._pods and use.identity:
            self._pods.update(node_info.name, pod, use.identity, is_there)
            for query, pods in self._counts_index.candidates(use.identity):
                if self._is_counted(query, node_info.name, use.identity):
                    pods.update(node_info, pod, is_there)

    def _is_counted(self, query: _Query, node: str, pod: PodIdentity) -> bool:
        if query.spread_over is not None and (pod.is_terminating or node not in query.spread_over):
            return False
        return self._selects(query.selectors, pod)

    def _selects(self, selectors: Iterable[PodSelector], pod: PodIdentity) -> bool:
        return all(selector.selects(pod, self.namespace_labels) for selector in selectors)
