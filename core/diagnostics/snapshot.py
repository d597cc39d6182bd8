"""What the API server says of gpudra at one moment. It holds facts; the other modules judge them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from core.errors import Problem
from core.model.claim_spec import DeviceClass
from core.model.node_status import Holder, NodeReport
from core.model.resource_slice import Device, Feature, TaintRule


class ListedKind(StrEnum):
    """A list that a reader may be forbidden. Nodes are not one: without them there is no snapshot."""

    PODS = "pods"
    DAEMON_SETS = "daemonsets"
    SLICES = "resourceslices"
    CLASSES = "deviceclasses"
    CLAIMS = "resourceclaims"
    OPERATOR_PODS = "the GPU Operator's pods"
    PENDING_PODS = "pending pods"
    TAINT_RULES = "devicetaintrules"


@dataclass(frozen=True)
class ApiServerInfo:
    address: str
    version: str
    features: Mapping[Feature, bool] | Problem
    """Or why they are not known."""

    def has(self, feature: Feature) -> bool | None:
        """Return None if that is not known."""
        return None if isinstance(self.features, Problem) else self.features.get(feature)


@dataclass(frozen=True)
class DaemonSet:
    namespace: str
    name: str
    wanted: int
    scheduled: int
    ready: int


@dataclass(frozen=True)
class AgentPod:
    namespace: str
    name: str
    ready: bool
    stopped_by: str | None = None
    """Why it is not running, such as CrashLoopBackOff."""


@dataclass(frozen=True)
class Holding:
    """One device in the allocation of a claim."""

    device: str
    holder: Holder


@dataclass(frozen=True)
class PublishedSlices:
    """What the ResourceSlices of one node list, placeholders aside."""

    names: tuple[str, ...] = ()
    has_counters: bool = False


@dataclass(frozen=True)
class NodeSnapshot:
    name: str
    ready: bool
    kubelet_version: str
    runtime: str
    """Such as containerd://2.1.4."""
    labels: Mapping[str, str]
    resources: Mapping[str, int]
    """How much is allocatable of each nvidia.com/ resource that it has."""
    report: NodeReport | None
    """An agent that is killed leaves its report behind: see `presence`."""
    pod: AgentPod | None
    """The best off, if it has several."""
    slices: PublishedSlices
    holdings: tuple[Holding, ...]

    @property
    def published(self) -> int:
        return len(self.slices.names)


@dataclass(frozen=True)
class FleetSnapshot:
    dra_version: str | None
    nodes: tuple[NodeSnapshot, ...]
    daemon_sets: tuple[DaemonSet, ...] = ()
    classes: tuple[DeviceClass, ...] = ()
    sample_devices: tuple[Device, ...] = ()
    """Published devices of every product and profile, to try selectors on."""
    forbidden: Mapping[ListedKind, Problem] = field(default_factory=dict)
    """These lists look empty, but may not be."""
    operator_apps: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """By node, the `app` labels of those pods of the GPU Operator that gpudra replaces."""
    pending: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """By pod, the extended resources of those that wait for a node."""
    taint_rules: tuple[TaintRule, ...] | None = None
    """It is None where the cluster does not serve them."""
