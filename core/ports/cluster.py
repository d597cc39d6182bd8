"""The Kubernetes API, as one node's agent uses it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Protocol

from core.errors import Problem
from core.model.checkpoint import MpsLimits
from core.model.claim import Claim, ObjectRef
from core.model.config import Sharing
from core.model.gpu import TimeSlice
from core.model.health import HealthOverrides
from core.model.releases import SliceSupport
from core.model.resource_slice import CounterId, Device

# MERGED: The parts of a pod's spec that can come between a grant and the container.


@dataclass(frozen=True)
class ContainerSpec:
    name: str
    resources: tuple[str, ...]
    """The `nvidia.com/` resources that it asks for, apart from those that a claim serves."""
    claims: Mapping[str, frozenset[str] | None]
    """By the name of each ResourceClaim that it uses, the requests that it has. None stands for all."""
    env: Mapping[str, str | None]
    """None for a value that comes from elsewhere."""
    mount_paths: tuple[str, ...]


@dataclass(frozen=True)
class PodSpec:
    ref: ObjectRef
    runtime_class: str | None
    containers: tuple[ContainerSpec, ...]
    """Its init containers too."""


# MERGED: What a claim's status says of each device that has been prepared for it.


@dataclass(frozen=True)
class DeviceStatus:
    """A GPU that cannot be asked leaves some fields None. The status then keeps what it said of those."""

    device: str
    """The name of the GPU or partition, also for a replica of it."""
    gpu_uuid: str
    is_partition: bool = False
    partition_uuid: str | None = None
    product_name: str | None = None
    profile: str | None = None
    memory_bytes: int | None = None
    sharing: Sharing | None = None
    mps_limits: MpsLimits = field(default_factory=MpsLimits)
    has_time_slice: bool = False
    """Whether the claim's config asks for time-slicing."""
    time_slice: TimeSlice | None = None
    fault: Problem | None = None
    unmet: Problem | None = None
    """Why a device that works is not set up as the claim asks."""


# MERGED: The Kubernetes API, as one node's agent uses it.


class ClaimReader(Protocol):
    def fetch(self, ref: ObjectRef) -> Claim:
        """The claim as it is now, never from a cache.

        Raises Refusal if it is gone, has another UID or is not allocated, and Unreachable if the API server
        does not say.
        """


class ClaimStatusWriter(Protocol):
    def write(self, claim: ObjectRef, devices: Sequence[DeviceStatus]) -> bool:
        """Make this node's entries in the claim's status say this, and leave all others alone.

        The devices are in the order of the allocation. With none, or if the claim has others by now, the
        entries are removed. Nothing is written if nothing differs, or if the claim is gone. Returns False if
        the server does not keep such entries. Raises GpudraError, and can be repeated.
        """


class ReportedClaims(Protocol):
    """The claims whose status may have entries of this node's. The list outlasts a reboot."""

    def load(self) -> Sequence[ObjectRef]:
        """Return none if the list cannot be read."""

    def save(self, claims: Sequence[ObjectRef]) -> None:
        """Replace the list, or raise Unreachable."""


class ResourceSlices(Protocol):
    """Calls raise GpudraError, perhaps with the work half done; calling again finishes it."""

    def support(self) -> SliceSupport:
        """Return what a slice can express. The server is asked again whenever it may have been upgraded."""

    def publish(
        self, devices: Sequence[Device], counters: Mapping[CounterId, Fraction] | None = None
    ) -> Mapping[str, Problem]:
        """Make the node's ResourceSlices list these, and write nothing if they already do.

        A GPU whose devices the server refuses is left out, and returned by name with the server's words. It
        stays out until its devices change or `reconsider` finds that they would be accepted.
        """

    def gpus(self) -> Collection[str]:
        """Return the names of the GPUs that the node's slices list now. This waits for no write."""

    def reconsider(self) -> None:
        """Ask the server again about the GPUs that it has refused. This stores nothing."""

    def withdraw(self) -> None:
        """Leave the node with no slice of ours."""


@dataclass(frozen=True)
class GpuPod:
    ref: ObjectRef
    has_init_gpus: bool


class NodeView(Protocol):
    """What the cluster says of this node. Calls raise GpudraError."""

    def labels(self) -> Mapping[str, str]:
        """As last seen. Cheap."""

    def health_overrides(self) -> Mapping[str, HealthOverrides]:
        """By device name, as last seen. Cheap."""

    def runtime_version(self) -> str:
        """Such as containerd://2.1.4, as last seen; empty if it never was. Cheap, and never raises."""

    def kubelet_version(self) -> str:
        """Such as v1.34.3, on the same terms."""

    def serves_dra(self) -> bool:
        """Cheap."""

    def gpu_pods(self) -> Sequence[GpuPod]:
        """The pods here that have not ended and that ask a device plugin for an `nvidia.com/` resource."""

    def new_pods(self) -> Sequence[PodSpec]:
        """Those that the kubelet has taken up since the agent started, or has yet to. Ended ones too."""

    def runtime_handler(self, runtime_class: str) -> str:
        """The handler of a RuntimeClass. If that may not be read, its name, which is usually the same."""

    def pods_using(self, claims: Collection[ObjectRef]) -> Mapping[ObjectRef, Sequence[ObjectRef]]:
        """Return, for each of the claims, the pods here that use it and have not ended."""

    def claims(self, but: Collection[ObjectRef] = ()) -> Sequence[Claim]:
        """Read the claims of the pods here, prepared or not. Each lists only what it takes of our GPUs."""
