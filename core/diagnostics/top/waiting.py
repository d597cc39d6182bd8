"""Works out which waiting pods would run if the idle pods and claims were deleted.

It tries them with the node filter of `explain`, one after another, so no device is promised twice.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from core.diagnostics.explain.cluster import ClusterLists, ExplainListKind
from core.diagnostics.explain.placement import node_filter_over
from core.diagnostics.top.holdings import PodOrClaim
from core.errors import Problem, Refusal
from core.model.node_status import NamespacedName
from core.model.releases import Release
from core.scheduling.allocator.allocator import Allocator
from core.scheduling.allocator.budget import GIVEN_UP
from core.scheduling.filter.requirements import (
    NODE_NAME,
    PodRequirements,
)
from core.scheduling.filter.selectors import NodeSelectorRequirement
from core.scheduling.trial_fleet import PodPlacement, TrialFleet


@dataclass(frozen=True)
class WaitingPod:
    """This is a pod that asks for devices, and that the scheduler may place."""

    name: NamespacedName
    requirements: PodRequirements
    unallocated_claims: tuple[NamespacedName, ...] = ()
    """There is one for each of the claim specs in `requirements`."""
    allocated_claims: tuple[NamespacedName, ...] = ()


@dataclass(frozen=True)
class ClaimConsumers:
    """This says whom an allocated claim is reserved for."""

    claim: NamespacedName
    pods: tuple[NamespacedName, ...] = ()
    has_others: bool = False
    """It is also reserved for something that is not a pod, such as a PodGroup."""
    age_seconds: float | None = None
    """This counts from its allocation, or from its creation where the cluster does not record that."""


@dataclass(frozen=True)
class Demand:
    """This is who waits for devices, and who keeps the allocated claims."""

    waiting: tuple[WaitingPod, ...] = ()
    """They are in the scheduler's order: by priority, and then the oldest first."""
    claims: tuple[ClaimConsumers, ...] = ()

    @property
    def unused_claims(self) -> dict[NamespacedName, float]:
        """This has the age of each claim with no consumer."""
        unused = (it for it in self.claims if not it.pods and not it.has_others)
        return {it.claim: it.age_seconds for it in unused if it.age_seconds is not None}


@dataclass(frozen=True)
class Forecast:
    would_run: Mapping[NamespacedName, str]
    """These pods fit only once the idle tenants are gone. Each has a node that it would fit on."""
    would_wait: tuple[NamespacedName, ...]
    undecided: tuple[NamespacedName, ...] = ()
    """The allocator gave up its search for these, or a rule could not be checked."""
    rules_unread: Problem | None = None


def forecast(
    idle: Collection[PodOrClaim], demand: Demand, lists: ClusterLists, allocator: Allocator, release: Release
) -> Forecast:
    """Return what deleting the `idle` tenants would do. Pods that fit as things are appear nowhere in it."""
    if not demand.waiting:
        return Forecast({}, ())
    lists.read(list(ExplainListKind))
    rules, rules_unread = lists.read_taint_rules()
    node_infos = lists.node_infos(rules)
    cluster = _TrialCluster(TrialFleet(node_filter_over(lists, allocator, release), node_infos.values()))

    fit_anyway = cluster.place_all(demand.waiting)
    blocked = [pod for pod in demand.waiting if pod.name not in fit_anyway]
    idle_pods = {NamespacedName(it.namespace, it.name) for it in idle if not it.is_claim}
    idle_claims = {NamespacedName(it.namespace, it.name) for it in idle if it.is_claim}
    cluster.release(idle_pods, _freed_claims(demand, idle_pods, idle_claims))
    would_run = cluster.place_all(blocked) if idle else {}

    if lists.namespaces_unread:
        return Forecast({}, (), tuple(pod.name for pod in demand.waiting), lists.namespaces_unread)
    left = [pod.name for pod in blocked if pod.name not in would_run]
    return Forecast(
        would_run,
        would_wait=tuple(name for name in left if name not in cluster.given_up),
        undecided=tuple(name for name in left if name in cluster.given_up),
        rules_unread=rules_unread,
    )


def _freed_claims(
    demand: Demand, idle_pods: set[NamespacedName], idle_claims: set[NamespacedName]
) -> list[NamespacedName]:
    """Return the claims whose users are all idle. One that a waiting pod will use stays allocated."""
    wanted = {claim for pod in demand.waiting for claim in pod.allocated_claims}
    candidates = (it for it in demand.claims if not it.has_others and it.claim not in wanted)
    return [
        it.claim
        for it in candidates
        if (idle_pods.issuperset(it.pods) if it.pods else it.claim in idle_claims)
    ]


class _TrialCluster:
    """Keeps account of a cluster in which pods are placed and deleted, on paper."""

    def __init__(self, fleet: TrialFleet) -> None:
        self._fleet = fleet
        self._filter = fleet.node_filter
        self._nodes = fleet.nodes
        self._claim_nodes: dict[NamespacedName, str] = {}
        """It has the node of each claim that has been allocated here."""
        self.given_up = set[NamespacedName]()

    def place_all(self, pods: Sequence[WaitingPod]) -> dict[NamespacedName, str]:
        """Place each pod on the first node that has room for it, and return those nodes."""
        # Room only shrinks, so a node that has had none for a pod is not tried for its replicas.
        untried = defaultdict[PodRequirements, dict[str, None]](lambda: dict.fromkeys(sorted(self._nodes)))
        given_up = set[PodRequirements]()
        placed: dict[NamespacedName, str] = {}
        while pods:
            placed_before = len(placed)
            for pod in map(self._with_allocated_claims, pods):
                shape = pod.requirements.nameless()
                if found := self._first_fit(pod.name, shape, untried[shape], given_up):
                    placed[pod.name] = found.node
                    self._bind(pod, found)
                elif shape in given_up:
                    self.given_up.add(pod.name)
            # Those that were placed may be what another's affinity or spread waits for.
            waiting = (pod for pod in pods if pod.name not in placed and pod.requirements.pod_rules)
            pods = list(waiting) if len(placed) > placed_before else []
        return placed

    def _first_fit(
        self,
        pod: NamespacedName,
        shape: PodRequirements,
        untried: dict[str, None],
        given_up: set[PodRequirements],
    ) -> PodPlacement | None:
        checks = self._filter.topology.checks(shape)
        for node in list(untried):
            if all(check.admits(self._nodes[node]) for check in checks):
                if isinstance(outcome := self._try(pod, shape, node), PodPlacement):
                    return outcome
                del untried[node]
                if outcome.code in GIVEN_UP:
                    given_up.add(shape)
        return None

    def release(self, pods: Iterable[NamespacedName], claims: Iterable[NamespacedName]) -> None:
        for claim in claims:
            self._filter.usage.remove(str(claim))
        gone = set(map(str, pods))
        for node in self._nodes.values():
            for pod in gone.intersection(node.pod_resources):
                del node.pod_resources[pod]

    def _try(self, pod: NamespacedName, requirements: PodRequirements, node: str) -> PodPlacement | Problem:
        try:
            outcome = self._fleet.try_on(str(pod), requirements, node)
        except Refusal as refusal:
            return refusal.problem
        return outcome if isinstance(outcome, PodPlacement) else outcome.problem

    def _with_allocated_claims(self, pod: WaitingPod) -> WaitingPod:
        """Return the pod as it stands once earlier pods have had the claims that it shares allocated."""
        specs = dict(zip(pod.unallocated_claims, pod.requirements.claim_specs, strict=True))
        pinned = [
            (str(claim), ((NodeSelectorRequirement(NODE_NAME, "In", (self._claim_nodes[claim],)),),))
            for claim in specs
            if claim in self._claim_nodes
        ]
        left = {claim: spec for claim, spec in specs.items() if claim not in self._claim_nodes}
        requirements = replace(
            pod.requirements,
            claim_specs=tuple(left.values()),
            allocated_claims=(*pod.requirements.allocated_claims, *pinned),
        )
        return replace(pod, requirements=requirements, unallocated_claims=tuple(left))

    def _bind(self, pod: WaitingPod, placement: PodPlacement) -> None:
        self._fleet.add(placement)
        self._claim_nodes |= dict.fromkeys(pod.unallocated_claims, placement.node)
