"""Defines the port through which `explain` reads a cluster. It never writes, and its calls raise GpudraError.

A call that reads something `Readable` does not raise if that is forbidden. It answers as if there were
nothing, and adds the refusal to the reader's `rights`.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import Protocol

from core.diagnostics.explain.answer import ClusterMessage, DeviceDescription
from core.diagnostics.explain.rights import UserRights
from core.diagnostics.snapshot import DeviceAllocation, FleetSnapshot
from core.errors import Problem
from core.model.claim import AllocatedDevice, ObjectRef
from core.model.claim_spec import ClaimSpec, DeviceClass
from core.model.releases import Release
from core.model.resource_slice import TaintRule
from core.planning.moves import MovablePod
from core.scheduling.allocator.counters import AllocatedState
from core.scheduling.filter.device_reasons import HolderOf
from core.scheduling.filter.requirements import NodeInfo, PodRequirements, PodResourceUse
from core.scheduling.filter.topology import PodTopology


class ExplainedObject(Protocol):
    """A pod, a claim or a workload, as it was when it was read. Its methods may ask the cluster for more."""

    ref: ObjectRef

    def cluster_messages(self) -> tuple[ClusterMessage, ...]:
        """Return what its status and its warning Events say, without names that the user may not see."""


class ExplainedPod(ExplainedObject, Protocol):
    node: str | None
    phase: str
    is_ready: bool
    is_terminating: bool
    finalizers: Sequence[str]
    has_claims: bool
    """It is true if it has or needs a claim, whether or not that can be read."""
    claim_names: Sequence[str]
    """These claims have been made for it, or are named by it."""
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


@dataclass(frozen=True)
class ClaimedDeviceStatus:
    """What an agent last wrote about a device in a claim's status. It stays there if the agent stops."""

    description: DeviceDescription
    fault: Problem | None


class ExplainedClaim(ExplainedObject, Protocol):
    is_allocated: bool
    is_immediate: bool

    def claim_spec(self) -> ClaimSpec: ...

    def faults(self, try_selectors: bool) -> Sequence[Problem]:
        """Return what would stop it on any GPU, as far as that can be told from the claim alone."""

    def devices(self) -> Sequence[AllocatedDevice]: ...

    def allocations(self) -> Sequence[tuple[str, DeviceAllocation]]:
        """Return those of its devices that are gpudra's, each after its node."""

    def device_status(self, node: str, device: str) -> ClaimedDeviceStatus | None:
        """Return the status of a device, or of any replica of it, if the claim has one."""

    def node(self) -> str | None:
        """Return the node of its devices, if they are on one. The claim must be allocated."""

    def pods(self) -> Sequence[ObjectRef]:
        """Return the pods that it is reserved for."""


class WorkloadKind(StrEnum):
    DEPLOYMENT = "Deployment"
    STATEFUL_SET = "StatefulSet"
    DAEMON_SET = "DaemonSet"
    REPLICA_SET = "ReplicaSet"
    JOB = "Job"


class WorkloadState(Enum):
    ACTIVE = auto()
    SUSPENDED = auto()
    COMPLETE = auto()
    FAILED = auto()


class ExplainedWorkload(ExplainedObject, Protocol):
    state: WorkloadState
    wanted: int | None
    """It should have this many pods that have not ended. It is None until its controller has said."""

    def pods(self) -> Sequence[ExplainedPod]:
        """Return the pods that it owns, by name."""


class ExplainListKind(Enum):
    NODES = auto()
    SLICES = auto()
    CLAIMS = auto()
    CLASSES = auto()
    PODS = auto()


class ClusterLists(Protocol):
    """The cluster-wide lists for one answer. A list that has not been read counts as empty."""

    has_every_pod: bool
    """It is false if the list of pods has only some of them, such as those that ask for devices."""
    namespaces_unread: Problem | None
    """This is set once a rule has needed the labels of a namespace, and listing them was forbidden."""

    def read(self, kinds: Collection[ExplainListKind]) -> None:
        """Read these lists side by side, and raise if one is forbidden. Without DRA, its lists are empty."""

    def read_allowed(self, kinds: Collection[ExplainListKind]) -> set[ExplainListKind]:
        """Read those of the lists that have not been tried yet, and return those that are forbidden.

        In place of all claims it then has the namespace's. In place of pods it has those in the agents'
        reports. Either way more may be in use than it shows.
        """

    def read_taint_rules(self) -> tuple[Sequence[TaintRule], Problem | None]:
        """Return the rules. If listing them is forbidden, return none and the problem."""

    def has_slices(self) -> bool: ...

    def classes(self) -> Mapping[str, DeviceClass]: ...

    def usage(self) -> AllocatedState: ...

    def holders(self) -> HolderOf: ...

    def node_infos(self, rules: Sequence[TaintRule]) -> Mapping[str, NodeInfo]:
        """Return each node by name, with its devices under these rules and with its pods."""

    def topology(self) -> PodTopology:
        """Return where the pods that have been read are."""

    def movable_pods(self, node_info: NodeInfo) -> Sequence[MovablePod]:
        """Return those of the node's pods that could be moved. It needs all pods and claims to be read."""


class ClusterReader(Protocol):
    rights: UserRights

    def for_namespace(self, namespace: str) -> "ClusterReader":
        """Return a reader for one answer about this namespace. It remembers what it has read."""

    def pod(self, name: str, namespace: str) -> ExplainedPod | None: ...

    def claim(self, name: str, namespace: str) -> ExplainedClaim | None: ...

    def workload(self, kind: WorkloadKind, name: str, namespace: str) -> ExplainedWorkload | None: ...

    def has_template(self, name: str, namespace: str) -> bool: ...

    def node_snapshot(self, name: str) -> FleetSnapshot | None:
        """Return a snapshot of this one node without its claims, or None if it is gone or may not be read."""

    def allocations_on(self, node: str) -> Sequence[DeviceAllocation]:
        """Return what claims hold of the node's GPUs: all claims if allowed, or else the namespace's."""

    def release(self) -> Release:
        """Return the API server's release, or the newest known if its version is not understood."""

    def lists(self) -> ClusterLists:
        """Return lists of which none has been read yet."""
