"""Describes what a pod requires and what a node has, and checks what does not depend on free devices.

Those checks are of node selectors, node affinity, taints, and claims that are allocated elsewhere.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property

from core.errors import Code, Problem
from core.model.claim_spec import ClaimSpec, SubRequest
from core.model.node_status import NodeReport
from core.model.resource_slice import Pool, Taint, TaintRule, Toleration
from core.scheduling.allocator.shortage import with_claim_names
from core.scheduling.filter.pod_rules import PodAffinityTerm, PodRules
from core.scheduling.filter.selectors import NodeSelectorRequirement, PodIdentity

NODE_NAME = "metadata.name"
"""This is the one field that a node selector term can match. Every other key is a label."""

CPU, MEMORY, PODS = "cpu", "memory", "pods"
"""CPU is counted in millicores, and memory in bytes. Each pod takes one of a node's `pods`."""

CORDON = Taint("node.kubernetes.io/unschedulable")

_NOT_READY = "It is not Ready", "Look at its conditions with `kubectl describe node`"
_STATES = {
    CORDON.key: ("It is cordoned", "Run `kubectl uncordon` on it"),
    "node.kubernetes.io/not-ready": _NOT_READY,
    "node.kubernetes.io/unreachable": _NOT_READY,
}


NodeSelectorTerms = tuple[tuple[NodeSelectorRequirement, ...], ...]
"""A node must meet every requirement of any one term. An empty term matches no node."""


@dataclass(frozen=True)
class ContainerLimits:
    """The extended resources in one container's limits."""

    name: str
    lasts: bool
    """It is false for an init container that ends before the next container starts."""
    resources: tuple[tuple[str, int, int], ...]
    """Each has its name, its count, and its position among all the container's resources by name."""


@dataclass(frozen=True)
class PodRequirements:
    """What a pod or a claim requires of a node.

    The replicas of a workload have equal requirements, so one answer serves them all.
    """

    claim_specs: tuple[ClaimSpec, ...] = ()
    """These claims are still to be allocated."""
    resources: tuple[tuple[str, int], ...] = ()
    """These are extended resources, such as nvidia.com/gpu, with their counts."""
    node_selector: tuple[tuple[str, str], ...] = ()
    affinity: NodeSelectorTerms | None = None
    tolerations: tuple[Toleration, ...] = ()
    allocated_claims: tuple[tuple[str, NodeSelectorTerms], ...] = ()
    """These claims are allocated already. Each has the node selector of its devices."""
    containers: tuple[ContainerLimits, ...] = ()
    """The containers are in starting order. They are listed only if the pod has `resources`."""
    compute: tuple[tuple[str, int], ...] = ()
    """These are its requests for Kubernetes' own resources, such as CPU and memory."""
    pod_rules: PodRules | None = None
    """These say which pods it must be near to or apart from. It is None if the pod has no such rule."""
    identity: PodIdentity | None = field(default=None, compare=False)
    """Pods that differ only in this are equal. `PodTopology.checks` tells whether the difference matters."""

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """Replicas share one object, which is looked up for each of them."""
        return hash(tuple(getattr(self, it.name) for it in fields(self) if it.compare))

    @property
    def subrequests(self) -> list[SubRequest]:
        return [
            subrequest
            for claim_spec in self.claim_specs
            for request in claim_spec.requests
            for subrequest in request.alternatives
        ]

    def resource_use(self, from_node: Mapping[str, int], through_dra: Mapping[str, int]) -> "PodResourceUse":
        """Return what the pod is to its node once it is placed, given where its `resources` come from."""
        terms = self.pod_rules.anti_affinity if self.pod_rules else ()
        return PodResourceUse(from_node, through_dra, False, dict(self.compute), self.identity, terms)

    def nameless(self) -> "PodRequirements":
        """Return a copy that is equal for pods that differ only in the names of their claims."""
        return self._nameless

    @cached_property
    def _nameless(self) -> "PodRequirements":
        numbered = (replace(claim_spec, claim=f"#{n}") for n, claim_spec in enumerate(self.claim_specs))
        return replace(self, claim_specs=tuple(numbered))

    def named(self, problem: Problem) -> Problem:
        """Return the problem that was found for `nameless()`, with the names of these claims."""
        pairs = zip(self.nameless().claim_specs, self.claim_specs, strict=True)
        return with_claim_names(problem, {numbered.claim: own.claim for numbered, own in pairs})


@dataclass(frozen=True)
class PodResourceUse:
    """What a scheduled pod gets: extended resources, from its node and through DRA, and CPU and memory."""

    from_node: Mapping[str, int]
    through_dra: Mapping[str, int]
    is_hidden: bool = False
    """The pod is another tenant's, so it is counted but not named."""
    compute: Mapping[str, int] = field(default_factory=dict)
    identity: PodIdentity | None = None
    anti_affinity: tuple[PodAffinityTerm, ...] = ()
    """These keep later pods away from it."""


@dataclass(frozen=True)
class NodeInfo:
    """A node, as a scheduler sees it, with its agent's report."""

    name: str
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    capacity: Mapping[str, int] = field(default_factory=dict)
    allocatable: Mapping[str, int] = field(default_factory=dict)
    pod_resources: Mapping[str, PodResourceUse] = field(default_factory=dict)
    """This has the extended resources of each pod on the node."""
    pools: Sequence[Pool] = ()
    """Their devices have the taints of `rules` too."""
    report: NodeReport | None = None
    rules: Sequence[TaintRule] = ()
    compute: Mapping[str, int] = field(default_factory=dict)
    """This has the allocatable amounts of Kubernetes' own resources, as far as the node states them."""

    def value_of(self, key: str) -> str | None:
        return self.name if key == NODE_NAME else self.labels.get(key)

    def used(self, resource: str) -> int:
        return sum(resource_use.from_node.get(resource, 0) for resource_use in self.pod_resources.values())

    def compute_used(self, resource: str) -> int:
        return sum(resource_use.compute.get(resource, 0) for resource_use in self.pod_resources.values())

    def room(self, resource: str) -> int:
        """Return how much of the resource is free.

        The scheduler also charges what pods got through DRA before a device plugin offered it.
        """
        if not (allocatable := self.allocatable.get(resource, 0)):
            return 0
        pod_resources = self.pod_resources.values()
        return allocatable - sum(
            it.from_node.get(resource) or it.through_dra.get(resource, 0) for it in pod_resources
        )


@dataclass(frozen=True)
class NodeRejection:
    """The first thing that rules a node out."""

    problem: Problem
    """Its words are true of every similar node, so that such nodes can be grouped."""
    facts: tuple[str, ...] = ()
    """These were found on this node: attribute values, holders, and GPUs that are not on offer."""


def depends_on_other_pods(requirements: PodRequirements) -> bool:
    """Return whether the pod's own spec lets pods that hold no device decide where it fits."""
    return bool(requirements.pod_rules) or any(name != PODS for name, _ in requirements.compute)


def named_nodes(terms: NodeSelectorTerms | None) -> list[str]:
    """Return the only nodes that could meet the terms if every term names its nodes, and otherwise none."""
    named = [
        next((each.values for each in term if (each.key, each.operator) == (NODE_NAME, "In")), ())
        for term in terms or ()
    ]
    return [name for names in named for name in names] if all(named) else []


def affinity_rejection(requirements: PodRequirements, node_info: NodeInfo) -> NodeRejection | None:
    """Reject a node that the pod's nodeSelector, node affinity or allocated claims exclude."""
    for label, value in requirements.node_selector:
        if node_info.labels.get(label) != value:
            cause = f"It lacks the label {label}={value}"
            return _rejection(cause, "Change the nodeSelector, or label a node", _found(label, node_info))
    if requirements.affinity is not None and (unmet := _unmet(requirements.affinity, node_info)) is not None:
        cause = f"It does not meet the node affinity {' or '.join(map(str, unmet)) or 'with no terms'}"
        facts = dict.fromkeys(_found(each.key, node_info) for each in unmet if each.key != NODE_NAME)
        return _rejection(cause, "Change the affinity, or label a node", *facts)
    for claim, terms in requirements.allocated_claims:
        if _unmet(terms, node_info) is not None:
            cause = f"Claim {claim} is allocated on {', '.join(named_nodes(terms)) or 'other nodes'}"
            return _rejection(cause, "Make room there, or use another claim")
    return None


def taint_rejection(requirements: PodRequirements, node_info: NodeInfo) -> NodeRejection | None:
    """Reject a node with a taint that the pod does not tolerate."""
    for taint in node_info.taints:
        if taint.blocks_scheduling and not any(
            toleration.covers(taint) for toleration in requirements.tolerations
        ):
            untolerated = f"It has the taint {taint}", "Add a toleration to the pod, or remove the taint"
            return _rejection(*_STATES.get(taint.key, untolerated))
    return None


def _unmet(terms: NodeSelectorTerms, node_info: NodeInfo) -> list[NodeSelectorRequirement] | None:
    """Return the first requirement of each term that the node fails, or None if it meets a term."""
    unmet = []
    for term in filter(None, terms):
        failed = next((each for each in term if not each.admits(node_info.value_of(each.key))), None)
        if failed is None:
            return None
        unmet.append(failed)
    return unmet


def _found(label: str, node_info: NodeInfo) -> str:
    return f"{label} is {node_info.labels[label]!r}" if label in node_info.labels else f"{label} is not set"


def _rejection(cause: str, remedy: str, *facts: str) -> NodeRejection:
    return NodeRejection(Problem(Code.NO_NODE_FITS, cause, remedy), facts)
