"""Describes a pod's hard rules about other pods: affinity, anti-affinity and topology spread.

Each rule has a topology key, which is a node label. The nodes that have one value of it are a domain.
"""

from dataclasses import dataclass

from core.scheduling.filter.selectors import PodSelector

HOSTNAME_LABEL = "kubernetes.io/hostname"


@dataclass(frozen=True)
class PodAffinityTerm:
    topology_key: str
    selector: PodSelector


@dataclass(frozen=True)
class SpreadConstraint:
    """A topology spread constraint with `DoNotSchedule`."""

    topology_key: str
    selector: PodSelector
    max_skew: int = 1
    min_domains: int = 1
    honors_node_affinity: bool = True
    """Only the nodes that meet the pod's nodeSelector and node affinity are counted."""
    honors_taints: bool = False
    """Only the nodes whose taints the pod tolerates are counted."""


@dataclass(frozen=True)
class PodRules:
    affinity: tuple[PodAffinityTerm, ...] = ()
    anti_affinity: tuple[PodAffinityTerm, ...] = ()
    spread: tuple[SpreadConstraint, ...] = ()

    @property
    def topology_keys(self) -> set[str]:
        terms = (*self.affinity, *self.anti_affinity)
        return {it.topology_key for it in terms} | {it.topology_key for it in self.spread}
