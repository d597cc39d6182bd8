"""Decides which units are alike, and which of their rules a single node can answer for."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace

from core.errors import Code, Problem
from core.planning.purchase.model import PodUnit
from core.scheduling.filter.pod_index import BySelector
from core.scheduling.filter.pod_rules import HOSTNAME_LABEL, PodRules
from core.scheduling.filter.requirements import NodeInfo, PodRequirements
from core.scheduling.filter.selectors import NamespaceLabels, PodSelector


def on_one_node(unit: PodUnit) -> PodUnit:
    """Return the unit without its affinity and its spread, which depend on other nodes."""

    def local(pod: PodRequirements) -> PodRequirements:
        apart = pod.pod_rules.anti_affinity if pod.pod_rules else ()
        return replace(pod, pod_rules=PodRules(anti_affinity=apart) if apart else None)

    return tuple(map(local, unit))


def without_names(unit: PodUnit) -> PodUnit:
    """Return the unit with numbers for its claims and containers, whose names change nothing."""

    def numbered(pod: PodRequirements) -> PodRequirements:
        containers = tuple(replace(it, name=str(n)) for n, it in enumerate(pod.containers))
        return replace(pod.nameless(), containers=containers)

    return tuple(map(numbered, unit))


def likeness(units: Iterable[PodUnit], namespace_labels: NamespaceLabels) -> Callable[[PodUnit], Hashable]:
    """Return a key that is equal for units which can swap nodes, given all the units that they may meet."""
    selectors = BySelector[PodSelector]()
    terms = (term for unit in units for rules in _rules(unit) for term in rules.anti_affinity)
    for selector in dict.fromkeys(term.selector for term in terms):
        selectors.add(selector, selector)

    def avoided_by(pod: PodRequirements) -> frozenset[PodSelector]:
        if not (identity := pod.identity):
            return frozenset()
        return frozenset(
            it for it in selectors.candidates(identity) if it.selects(identity, namespace_labels)
        )

    return lambda unit: (without_names(unit), tuple(map(avoided_by, unit)))


def has_fleet_wide_rules(unit: PodUnit) -> bool:
    """Return whether the pods of other nodes may decide where the unit fits, so that no pattern can."""
    return any(it.affinity or it.spread or it.topology_keys != {HOSTNAME_LABEL} for it in _rules(unit))


def missing_topology(unit: PodUnit, node_info: NodeInfo) -> Problem | None:
    """Return why the node can never meet the unit's affinity or spread, if it is in no domain of theirs."""
    for rules in _rules(unit):
        for key in sorted(replace(rules, anti_affinity=()).topology_keys - node_info.labels.keys()):
            cause = f"It lacks the label {key}, which the pod's affinity or topology spread needs"
            return Problem(Code.NO_NODE_FITS, cause, f"Give --label NAME:{key}=VALUE for each node type")
    return None


def _rules(unit: PodUnit) -> Iterator[PodRules]:
    return (pod.pod_rules for pod in unit if pod.pod_rules)
