"""The use case of `gpudra explain`: finds where a pod or a claim stands, reading no more than that takes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Protocol

from core.allocation.allocator import Allocator
from core.allocation.requests import Demand, DeviceClass
from core.allocation.usage import Usage
from core.claims import AllocatedDevice, Ref
from core.devices import Feature, TaintRule, Toleration
from core.explain import verdicts
from core.explain.holders import HolderOf
from core.explain.judge import Judge, Survey
from core.explain.limits import CLASS_PREFIX
from core.explain.verdicts import Remark, Verdict
from core.explain.wants import Site, Tenant, Wants
from core.problems import BadInput, Code, Problem
from core.releases import Release, default_features

_CHECK_THE_NAME = "Check the name, and give its namespace with -n"


class ExplainedObject(Protocol):
    """A pod or a claim, as it was when it was read. Its methods may ask the cluster for more."""

    ref: Ref

    def remarks(self) -> tuple[Remark, ...]:
        """Return what its status and its warning Events say."""


class ExplainedPod(ExplainedObject, Protocol):
    node: str | None
    phase: str
    is_ready: bool
    scheduling_gates: Sequence[str]
    scheduler_message: str
    """The message of its PodScheduled condition, or empty."""
    waiting_reasons: Sequence[str]
    """Why its containers wait, init containers first."""

    def wants(self) -> Wants:
        """Return what it needs of a node. Raises Refusal for a claim that it cannot have."""

    def tenant(self) -> Tenant:
        """Return the extended resources that it takes on its node."""

    def asks_for_resources(self) -> bool:
        """Return whether its limits have any extended resource."""

    def claims(self) -> Sequence["ExplainedClaim"]:
        """Return those of its claims that exist, with the one made for its limits."""


class ExplainedClaim(ExplainedObject, Protocol):
    is_allocated: bool
    is_immediate: bool

    def demand(self) -> Demand: ...

    def devices(self) -> Sequence[AllocatedDevice]: ...

    def node(self) -> str | None:
        """Return the node of its devices, if they are on one. The claim must be allocated."""

    def pods(self) -> Sequence[Ref]:
        """Return the pods that it is reserved for."""


class ListKind(Enum):
    NODES = auto()
    SLICES = auto()
    CLAIMS = auto()
    CLASSES = auto()
    PODS = auto()


class ClusterLists(Protocol):
    """The cluster-wide lists for one answer. A list that has not been read counts as empty."""

    def read(self, kinds: Collection[ListKind]) -> None:
        """Read these lists side by side. Without DRA, its lists are empty."""

    def read_taint_rules(self) -> tuple[Sequence[TaintRule], Problem | None]:
        """Return the rules. If listing them is forbidden, return none and the problem."""

    def has_slices(self) -> bool: ...

    def classes(self) -> Mapping[str, DeviceClass]: ...

    def usage(self) -> Usage: ...

    def holders(self) -> HolderOf: ...

    def sites(self, rules: Sequence[TaintRule]) -> Mapping[str, Site]:
        """Return each node by name, with its devices under these rules and with its pods."""


class ClusterReader(Protocol):
    """The port through which `explain` reads a cluster. It never writes, and its calls raise GpudraError."""

    def pod(self, name: str, namespace: str) -> ExplainedPod | None: ...

    def claim(self, name: str, namespace: str) -> ExplainedClaim | None: ...

    def has_template(self, name: str, namespace: str) -> bool: ...

    def node(self, name: str) -> Site | None:
        """Return the node without its devices and pods, which would take long lists."""

    def release(self) -> Release:
        """Return the API server's release, or the newest known if its version is not understood."""

    def lists(self) -> ClusterLists:
        """Return lists of which none has been read yet."""


@dataclass(frozen=True)
class Explanation:
    subject: str
    verdict: Verdict
    remarks: tuple[Remark, ...] = ()


class Explainer:
    """It explains pods and claims. Only one that is still to be placed takes cluster-wide lists."""

    def __init__(self, cluster: ClusterReader, allocator: Allocator) -> None:
        self._cluster = cluster
        self._allocator = allocator

    def pod(self, name: str, namespace: str) -> Explanation:
        if not (pod := self._cluster.pod(name, namespace)):
            raise BadInput(Code.POD_NOT_FOUND, f"Namespace {namespace} has no pod {name}", _CHECK_THE_NAME)
        return _explanation("Pod", pod, self._pod_verdict(pod))

    def claim(self, name: str, namespace: str) -> Explanation:
        if not (claim := self._cluster.claim(name, namespace)):
            remedy = _CHECK_THE_NAME
            if self._cluster.has_template(name, namespace):
                remedy = "That is a template, which makes claims only for pods; create a ResourceClaim"
            raise BadInput(Code.CLAIM_NOT_FOUND, f"Namespace {namespace} has no ResourceClaim {name}", remedy)
        return _explanation("Claim", claim, self._claim_verdict(claim))

    def _pod_verdict(self, pod: ExplainedPod) -> Verdict:
        if not pod.node:
            return verdicts.unscheduled_pod(
                lambda: self._survey(pod.wants()), pod.scheduling_gates, pod.scheduler_message
            )
        if pod.phase == "Succeeded" or pod.is_ready:
            unserved = [name for name in pod.tenant().from_node if name.startswith(CLASS_PREFIX)]
            return verdicts.started_pod(pod.phase, pod.node, unserved)
        site, claims = self._cluster.node(pod.node), pod.claims()
        unallocated = [claim.ref.name for claim in claims if not claim.is_allocated]
        uses_devices = bool(claims) or pod.asks_for_resources()
        return verdicts.unstarted_pod(_unstarted_state(pod), pod.node, site, unallocated, uses_devices)

    def _claim_verdict(self, claim: ExplainedClaim) -> Verdict:
        if claim.is_allocated:
            devices = [device.device for device in claim.devices()]
            return verdicts.allocated_claim(devices, claim.node(), list(map(str, claim.pods())))
        # Whether a node's taints matter is up to the pod that comes.
        wants = Wants((claim.demand(),), tolerations=(Toleration(),))
        return verdicts.unallocated_claim(lambda: self._survey(wants), claim.is_immediate)

    def _survey(self, wants: Wants) -> Survey:
        lists = self._cluster.lists()
        rules, rules_unread = _read_needed_lists(wants, lists)
        classes, release = lists.classes(), self._cluster.release()
        # A server drops the field while the feature is off, so a class that has it shows that it is on.
        serves_limits = Feature.EXTENDED_RESOURCES in default_features(release) or any(
            each.extended_resource for each in classes.values()
        )
        judge = Judge(self._allocator, classes, lists.usage(), lists.holders(), release, serves_limits)
        return replace(judge.survey(wants, lists.sites(rules)), rules_unread=rules_unread)


def _read_needed_lists(wants: Wants, lists: ClusterLists) -> tuple[Sequence[TaintRule], Problem | None]:
    """Read the lists that bear on a pod or a claim, and return the taint rules or why they are unread."""
    for_claims = (ListKind.CLAIMS, ListKind.CLASSES)
    kinds = [ListKind.NODES, ListKind.SLICES]
    if wants.demands:
        kinds += for_claims
    if wants.resources:
        kinds.append(ListKind.PODS)
    lists.read(kinds)
    if not wants.demands:
        names_class = any(resource.startswith(CLASS_PREFIX) for resource, _ in wants.resources)
        limits_may_claim = names_class or (bool(wants.resources) and lists.has_slices())
        if not limits_may_claim:
            return (), None
        lists.read(for_claims)
    return lists.read_taint_rules()


def _unstarted_state(pod: ExplainedPod) -> str:
    if pod.phase != "Failed" and pod.waiting_reasons:
        return pod.waiting_reasons[0]
    return "not ready" if pod.phase == "Running" else pod.phase


def _explanation(noun: str, subject: ExplainedObject, verdict: Verdict) -> Explanation:
    return Explanation(f"{noun} {subject.ref}", verdict, subject.remarks() if verdict.waits else ())
