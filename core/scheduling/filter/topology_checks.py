"""Checks one rule about other pods against a node, as InterPodAffinity and PodTopologySpread do."""

from collections import Counter
from dataclasses import dataclass

from core.errors import Code, Problem
from core.scheduling.filter.pod_rules import HOSTNAME_LABEL, PodAffinityTerm, SpreadConstraint
from core.scheduling.filter.requirements import NodeInfo, NodeRejection


class DomainPods:
    """Holds some pods by their domain of one topology key. A node without that label is in no domain."""

    def __init__(self, key: str) -> None:
        self.key = key
        self.by_domain: dict[str, dict[tuple[str, str], None]] = {}
        """Each pod is its node's name and its own. A domain that has no pod is left out."""
        self._sizes = Counter[int]()

    def update(self, node_info: NodeInfo, pod: str, is_there: bool) -> None:
        if (domain := node_info.labels.get(self.key)) is None:
            return
        pods = self.by_domain.setdefault(domain, {})
        self._sizes[len(pods)] -= 1
        if is_there:
            pods[node_info.name, pod] = None
        else:
            pods.pop((node_info.name, pod), None)
        self._sizes[len(pods)] += 1
        self._sizes = Counter({size: n for size, n in self._sizes.items() if size and n})
        if not pods:
            del self.by_domain[domain]

    def count_near(self, node_info: NodeInfo) -> int:
        domain = node_info.labels.get(self.key)
        return 0 if domain is None else len(self.by_domain.get(domain, ()))

    def first_near(self, node_info: NodeInfo) -> str:
        """Say where one of the pods in the node's domain is."""
        node, pod = next(iter(self.by_domain[node_info.labels[self.key]]))
        return f"pod {pod} is on {node}"

    def fewest(self, domains: int) -> int:
        """Return the fewest pods in any one domain, given how many domains there are."""
        return min(self._sizes, default=0) if len(self.by_domain) >= domains else 0


@dataclass(frozen=True)
class AffinityCheck:
    """One term of the pod's affinity. Only a pod that matches all of the terms counts for it."""

    term: PodAffinityTerm
    pods: DomainPods
    of_all_terms: tuple[DomainPods, ...]
    selects_itself: bool

    @property
    def stage(self) -> int:
        return len(self.pods.by_domain)

    def admits(self, node_info: NodeInfo) -> bool:
        if self.pods.count_near(node_info):
            return True
        # Pods that are drawn only to each other could never start, so the first may go anywhere.
        is_first = self.selects_itself and not any(it.by_domain for it in self.of_all_terms)
        return is_first and self.pods.key in node_info.labels

    def rejection(self, node_info: NodeInfo) -> NodeRejection:
        if self.pods.key not in node_info.labels:
            return _lacks_label(self.pods.key, "pod affinity")
        also = " and that matches the other terms" if len(self.of_all_terms) > 1 else ""
        cause = f"The pod's affinity needs a pod {self.term.selector}{also}, and {_place(self.pods)} has none"
        remedy = "Make room beside such a pod" if self.pods.by_domain else "Start such a pod"
        return NodeRejection(Problem(Code.NO_NODE_FITS, cause, f"{remedy}, or change the affinity"))


@dataclass(frozen=True)
class AntiAffinityCheck:
    """One term of the pod's anti-affinity, or one that other pods have and that selects it."""

    term: PodAffinityTerm
    pods: DomainPods
    is_own: bool

    @property
    def stage(self) -> int:
        return 0

    def admits(self, node_info: NodeInfo) -> bool:
        return not self.pods.count_near(node_info)

    def rejection(self, node_info: NodeInfo) -> NodeRejection:
        place, selector = _place(self.pods), self.term.selector
        if self.is_own:
            cause = f"The pod's anti-affinity keeps it from any pod {selector}, and {place} has one"
        else:
            cause = f"Another pod's anti-affinity keeps any pod {selector} away, and {place} has that pod"
        more = "a node" if self.pods.key == HOSTNAME_LABEL else f"a node in another {self.pods.key}"
        remedy = f"Add {more}, or make the anti-affinity preferred"
        problem = Problem(Code.NO_NODE_FITS, cause, remedy, transient=True)
        return NodeRejection(problem, (self.pods.first_near(node_info),))


@dataclass(frozen=True)
class SpreadCheck:
    constraint: SpreadConstraint
    pods: DomainPods
    domains: int
    """This counts the domains of the nodes that the constraint takes into account."""
    selects_itself: bool

    @property
    def stage(self) -> int:
        """This is the fewest pods in a domain, from which the skew is measured."""
        return self.pods.fewest(max(self.domains, self.constraint.min_domains))

    def admits(self, node_info: NodeInfo) -> bool:
        skew = self.pods.count_near(node_info) + self.selects_itself - self.stage
        return self.pods.key in node_info.labels and skew <= self.constraint.max_skew

    def rejection(self, node_info: NodeInfo) -> NodeRejection:
        key, constraint = self.pods.key, self.constraint
        if key not in node_info.labels:
            return _lacks_label(key, "topology spread")
        cause = (
            f"The spread over {key} of pods {constraint.selector} would exceed maxSkew {constraint.max_skew}"
        )
        fact = f"{node_info.labels[key]} has {self.pods.count_near(node_info)}"
        if self.domains < constraint.min_domains:
            cause += f", as there are fewer domains than minDomains {constraint.min_domains}"
            remedy = f"Add a node in another {key}, or lower minDomains to {max(self.domains, 1)}"
        else:
            fact += f", and the emptiest has {self.stage}"
            remedy = "Make room in the domain that has the fewest, raise maxSkew, or use ScheduleAnyway"
        return NodeRejection(Problem(Code.NO_NODE_FITS, cause, remedy, transient=True), (fact,))


TopologyCheck = AffinityCheck | AntiAffinityCheck | SpreadCheck
"""A check answers for the pods as they are now, and alike for all the nodes of a domain.

While pods are only added, a node that it has refused stays refused until its `stage` changes.
"""


def _place(pods: DomainPods) -> str:
    return "it" if pods.key == HOSTNAME_LABEL else f"its {pods.key}"


def _lacks_label(key: str, rule: str) -> NodeRejection:
    cause = f"It lacks the label {key}, which is the topologyKey of the pod's {rule}"
    return NodeRejection(Problem(Code.NO_NODE_FITS, cause, "Label the node, or change the topologyKey"))
