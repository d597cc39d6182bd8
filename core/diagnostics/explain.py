"""Answers `gpudra explain`: where a pod or a claim stands and, if it waits, why.

It reads no more of the cluster than the answer needs.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Protocol

from core.errors import BadInput, Code, Problem, Refusal
from core.model.claim import AllocatedDevice, ObjectRef
from core.model.claim_spec import ClaimSpec, DeviceClass
from core.model.immediate_claim import IMMEDIATE, MODE_ANNOTATION
from core.model.node_status import Readiness
from core.model.releases import Release, default_features
from core.model.resource_slice import Feature, TaintRule, Toleration
from core.scheduling.allocator.allocator import Allocator
from core.scheduling.allocator.counters import AllocatedState
from core.scheduling.filter.device_reasons import HolderOf
from core.scheduling.filter.extended_resources import CLASS_PREFIX
from core.scheduling.filter.node_filter import FilterResult, NodeFilter
from core.scheduling.filter.requirements import NodeInfo, PodRequirements, PodResourceUse
from core.scheduling.filter.scheduler_mismatch import why_not_scheduled
from core.text import count_nodes, first_few

_MAX_NAMED = 3
_SEE_MESSAGES = "Fix the errors in its status and Events; the kubelet keeps retrying"

_CHECK_THE_NAME = "Check the name, and give its namespace with -n"

_NO_POD = Problem(
    Code.CLAIM_NOT_ALLOCATED,
    "A claim is allocated only when a pod that uses it is scheduled",
    f"Explain that pod or, to reserve devices with no pod, annotate it {MODE_ANNOTATION}: {IMMEDIATE}",
)
_NO_CONTROLLER = Problem(
    Code.CLAIM_NOT_ALLOCATED,
    "It is an immediate claim, and `gpudra controller` has not allocated it",
    "Check that the controller runs, and that its --node-selector covers one of those nodes",
)


@dataclass(frozen=True)
class ClusterMessage:
    """What the scheduler, a kubelet or gpudra has said, in an Event or a status."""

    reason: str
    message: str


@dataclass(frozen=True)
class SchedulingStatus:
    """Where a pod or a claim stands."""

    summary: str
    """The summary follows the subject's name, as in "is Pending"."""
    waits: bool = True
    problem: Problem | None = None
    """This is what blocks it, unless the reasons are those of each node in `filter_result`."""
    filter_result: FilterResult | None = None


@dataclass(frozen=True)
class Explanation:
    """The answer for one pod or claim, with the cluster's own messages if it waits."""

    subject: str
    status: SchedulingStatus
    cluster_messages: tuple[ClusterMessage, ...] = ()


class ExplainedObject(Protocol):
    """A pod or a claim, as it was when it was read. Its methods may ask the cluster for more."""

    ref: ObjectRef

    def cluster_messages(self) -> tuple[ClusterMessage, ...]:
        """Return what its status and its warning Events say."""


class ExplainedPod(ExplainedObject, Protocol):
    node: str | None
    phase: str
    is_ready: bool
    scheduling_gates: Sequence[str]
    scheduler_message: str
    """This is the message of its PodScheduled condition, or empty."""
    waiting_reasons: Sequence[str]
    """These say why its containers wait, init containers first."""

    def requirements(self) -> PodRequirements:
        """Return what it needs of a node. Raises Refusal for a claim that it cannot have."""

    def resource_use(self) -> PodResourceUse:
        """Return the extended resources that it takes on its node."""

    def asks_for_resources(self) -> bool:
        """Return whether its limits have any extended resource."""

    def claims(self) -> Sequence["ExplainedClaim"]:
        """Return those of its claims that exist, with the one made for its limits."""


class ExplainedClaim(ExplainedObject, Protocol):
    is_allocated: bool
    is_immediate: bool

    def claim_spec(self) -> ClaimSpec: ...

    def devices(self) -> Sequence[AllocatedDevice]: ...

    def node(self) -> str | None:
        """Return the node of its devices, if they are on one. The claim must be allocated."""

    def pods(self) -> Sequence[ObjectRef]:
        """Return the pods that it is reserved for."""


class ExplainListKind(Enum):
    NODES = auto()
    SLICES = auto()
    CLAIMS = auto()
    CLASSES = auto()
    PODS = auto()


class ClusterLists(Protocol):
    """The cluster-wide lists for one answer. A list that has not been read counts as empty."""

    def read(self, kinds: Collection[ExplainListKind]) -> None:
        """Read these lists side by side. Without DRA, its lists are empty."""

    def read_taint_rules(self) -> tuple[Sequence[TaintRule], Problem | None]:
        """Return the rules. If listing them is forbidden, return none and the problem."""

    def has_slices(self) -> bool: ...

    def classes(self) -> Mapping[str, DeviceClass]: ...

    def usage(self) -> AllocatedState: ...

    def holders(self) -> HolderOf: ...

    def node_infos(self, rules: Sequence[TaintRule]) -> Mapping[str, NodeInfo]:
        """Return each node by name, with its devices under these rules and with its pods."""


class ClusterReader(Protocol):
    """The port through which `explain` reads a cluster. It never writes, and its calls raise GpudraError."""

    def pod(self, name: str, namespace: str) -> ExplainedPod | None: ...

    def claim(self, name: str, namespace: str) -> ExplainedClaim | None: ...

    def has_template(self, name: str, namespace: str) -> bool: ...

    def node(self, name: str) -> NodeInfo | None:
        """Return the node without its devices and pods, which would take long lists."""

    def release(self) -> Release:
        """Return the API server's release, or the newest known if its version is not understood."""

    def lists(self) -> ClusterLists:
        """Return lists of which none has been read yet."""


class Explainer:
    """Explains pods and claims. Only one that is still to be placed needs cluster-wide lists."""

    def __init__(self, cluster: ClusterReader, allocator: Allocator) -> None:
        self._cluster = cluster
        self._allocator = allocator

    def pod(self, name: str, namespace: str) -> Explanation:
        if not (pod := self._cluster.pod(name, namespace)):
            raise BadInput(Code.POD_NOT_FOUND, f"Namespace {namespace} has no pod {name}", _CHECK_THE_NAME)
        return _explanation("Pod", pod, self._pod_status(pod))

    def claim(self, name: str, namespace: str) -> Explanation:
        if not (claim := self._cluster.claim(name, namespace)):
            remedy = _CHECK_THE_NAME
            if self._cluster.has_template(name, namespace):
                remedy = "That is a template, which makes claims only for pods; create a ResourceClaim"
            raise BadInput(Code.CLAIM_NOT_FOUND, f"Namespace {namespace} has no ResourceClaim {name}", remedy)
        return _explanation("Claim", claim, self._claim_status(claim))

    def _pod_status(self, pod: ExplainedPod) -> SchedulingStatus:
        if not pod.node:
            return _unscheduled_pod(
                lambda: self._filter_nodes(pod.requirements()), pod.scheduling_gates, pod.scheduler_message
            )
        if pod.phase == "Succeeded" or pod.is_ready:
            unserved = [name for name in pod.resource_use().from_node if name.startswith(CLASS_PREFIX)]
            return _started_pod(pod.phase, pod.node, unserved)
        node_info, claims = self._cluster.node(pod.node), pod.claims()
        unallocated = [claim.ref.name for claim in claims if not claim.is_allocated]
        uses_devices = bool(claims) or pod.asks_for_resources()
        return _unstarted_pod(_unstarted_state(pod), pod.node, node_info, unallocated, uses_devices)

    def _claim_status(self, claim: ExplainedClaim) -> SchedulingStatus:
        if claim.is_allocated:
            devices = [device.device for device in claim.devices()]
            return _allocated_claim(devices, claim.node(), list(map(str, claim.pods())))
        # Node taints are ignored, since the pod that uses the claim may tolerate them.
        requirements = PodRequirements((claim.claim_spec(),), tolerations=(Toleration(),))
        return _unallocated_claim(lambda: self._filter_nodes(requirements), claim.is_immediate)

    def _filter_nodes(self, requirements: PodRequirements) -> FilterResult:
        lists = self._cluster.lists()
        rules, rules_unread = _read_needed_lists(requirements, lists)
        classes, release = lists.classes(), self._cluster.release()
        # A server drops the field while the feature is off, so a class that has it shows that it is on.
        serves_limits = Feature.EXTENDED_RESOURCES in default_features(release) or any(
            each.extended_resource for each in classes.values()
        )
        node_filter = NodeFilter(
            self._allocator, classes, lists.usage(), lists.holders(), release, serves_limits
        )
        return replace(
            node_filter.filter_nodes(requirements, lists.node_infos(rules)), rules_unread=rules_unread
        )


def _read_needed_lists(
    requirements: PodRequirements, lists: ClusterLists
) -> tuple[Sequence[TaintRule], Problem | None]:
    """Read the lists that bear on a pod or a claim, and return the taint rules or why they are unread."""
    for_claims = (ExplainListKind.CLAIMS, ExplainListKind.CLASSES)
    kinds = [ExplainListKind.NODES, ExplainListKind.SLICES]
    if requirements.claim_specs:
        kinds += for_claims
    if requirements.resources:
        kinds.append(ExplainListKind.PODS)
    lists.read(kinds)
    if not requirements.claim_specs:
        names_class = any(resource.startswith(CLASS_PREFIX) for resource, _ in requirements.resources)
        limits_may_claim = names_class or (bool(requirements.resources) and lists.has_slices())
        if not limits_may_claim:
            return (), None
        lists.read(for_claims)
    return lists.read_taint_rules()


def _unscheduled_pod(
    run_filter: Callable[[], FilterResult], gates: Sequence[str], message: str
) -> SchedulingStatus:
    """Return the status of a pod with no node, given the message of its PodScheduled condition."""
    if gates:
        cause = f"It has the scheduling gate {', '.join(gates)}, so the scheduler has not tried it"
        remedy = "Ask the controller that added the gate, such as a job queue"
        return SchedulingStatus("is Pending", problem=Problem(Code.NOT_SCHEDULED, cause, remedy))

    def why_not(found: FilterResult) -> Problem:
        return why_not_scheduled(found.evidence, message, rules_checked=not found.rules_unread)

    return _filtered_status("is Pending", run_filter, why_not)


def _unallocated_claim(run_filter: Callable[[], FilterResult], immediate: bool) -> SchedulingStatus:
    return _filtered_status(
        "is not allocated", run_filter, lambda _: _NO_CONTROLLER if immediate else _NO_POD
    )


def _allocated_claim(devices: Sequence[str], node: str | None, pods: Sequence[str]) -> SchedulingStatus:
    holds = f"holds {', '.join(devices) or 'no device'}" + (f" on {node}" if node else "")
    return SchedulingStatus(f"{holds}, for {first_few(pods, _MAX_NAMED) or 'no pod'}", waits=False)


def _started_pod(phase: str, node: str, unserved: Sequence[str]) -> SchedulingStatus:
    """Return the status of a started pod. `unserved` are the classes in its limits that got no claim."""
    if not unserved:
        return SchedulingStatus(f"is {phase} on {node}", waits=False)
    cause = f"No claim was made for {unserved[0]}, as when a pod names its node or Kubernetes is before 1.35"
    problem = Problem(Code.RESOURCE_NOT_SERVED, cause, "Ask for the class with a ResourceClaim")
    return SchedulingStatus(
        f"is {phase} on {node}, without the devices that it asks for", waits=False, problem=problem
    )


def _unstarted_pod(
    state: str, node: str, node_info: NodeInfo | None, unallocated: Sequence[str], uses_devices: bool
) -> SchedulingStatus:
    report = node_info.report if node_info and uses_devices else None
    if state == "Failed":
        problem = Problem(Code.POD_NOT_STARTED, "A pod that has failed is not tried again", "Make a new one")
    elif node_info is None:
        problem = Problem(Code.NO_NODE_FITS, f"There is no node {node}", "Change the pod's nodeName")
    elif unallocated:
        cause = f"The pod names its own node, so no scheduler allocates its claim {unallocated[0]}"
        problem = Problem(Code.CLAIM_NOT_ALLOCATED, cause, "Replace nodeName with a nodeSelector")
    elif report and report.readiness is Readiness.NOT_READY and report.problems:
        problem = report.problems[0]
    else:
        problem = Problem(
            Code.POD_NOT_STARTED, "It is scheduled to a node, but is not ready there", _SEE_MESSAGES
        )
    return SchedulingStatus(f"is {state} on {node}", problem=problem)


def _filtered_status(
    state: str, run_filter: Callable[[], FilterResult], why_not: Callable[[FilterResult], Problem]
) -> SchedulingStatus:
    """Try the nodes and return the status. `why_not` gives the problem if some node fits."""
    try:
        found = run_filter()
    except Refusal as refusal:
        return SchedulingStatus(state, problem=refusal.problem)
    if found.fitting:
        room = f"{count_nodes(len(found.fitting))} ({first_few(found.fitting, _MAX_NAMED)})"
        return SchedulingStatus(
            f"{state}, though it would fit on {room}", problem=why_not(found), filter_result=found
        )
    if not found.groups:
        return SchedulingStatus(state, problem=found.problem)
    if given_up := sum(len(group.nodes) for group in found.groups if group.is_given_up):
        return SchedulingStatus(
            f"{state}, and gpudra gave up trying it on {count_nodes(given_up)}", filter_result=found
        )
    return SchedulingStatus(f"{state}, and fits on no node", filter_result=found)


def _unstarted_state(pod: ExplainedPod) -> str:
    if pod.phase != "Failed" and pod.waiting_reasons:
        return pod.waiting_reasons[0]
    return "not ready" if pod.phase == "Running" else pod.phase


def _explanation(noun: str, subject: ExplainedObject, status: SchedulingStatus) -> Explanation:
    return Explanation(f"{noun} {subject.ref}", status, subject.cluster_messages() if status.waits else ())
