"""The Kubernetes API, as one node's agent uses it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Protocol

from core.claims import Claim, Ref
from core.device_status import DeviceStatus
from core.devices import CounterId, Device
from core.pods import PodSpec
from core.problems import Problem
from core.slice_support import SliceSupport
from core.verdicts import Orders


class Claims(Protocol):
    def fetch(self, ref: Ref) -> Claim:
        """The claim as it is now, never from a cache.

        Raises Refusal if it is gone, has another UID or is not allocated, and Unreachable if the API server
        does not say.
        """


class ClaimStatuses(Protocol):
    def write(self, claim: Ref, devices: Sequence[DeviceStatus]) -> bool:
        """Make this node's entries in the claim's status say this, and leave all others alone.

        The devices are in the order of the allocation. With none, or if the claim has others by now, the
        entries are removed. Nothing is written if nothing differs, or if the claim is gone. Returns False if
        the server does not keep such entries. Raises GpudraError, and can be repeated.
        """


class ReportedClaims(Protocol):
    """The claims whose status may have entries of this node's. The list outlasts a reboot."""

    def load(self) -> Sequence[Ref]:
        """Return none if the list cannot be read."""

    def save(self, claims: Sequence[Ref]) -> None:
        """Replace the list, or raise Unreachable."""


class Slices(Protocol):
    """Calls raise GpudraError, perhaps with the work half done; calling again finishes it."""

    def support(self) -> SliceSupport:
        """Return what a slice can express. The server is asked again whenever it may have been upgraded."""

    def publish(
        self, devices: Sequence[Device], counters: Mapping[CounterId, Fraction] | None = None
    ) -> Mapping[str, Problem]:
        """Make the node's ResourceSlices list these, and write nothing if they already do.

        A card whose devices the server refuses is left out, and returned by name with the server's words. It
        stays out until its devices change or `reconsider` finds that they would be accepted.
        """

    def cards(self) -> Collection[str]:
        """Return the names of the cards that the node's slices list now. This waits for no write."""

    def reconsider(self) -> None:
        """Ask the server again about the cards that it has refused. This stores nothing."""

    def withdraw(self) -> None:
        """Leave the node with no slice of ours."""


@dataclass(frozen=True)
class GpuPod:
    ref: Ref
    has_init_gpus: bool


class NodeView(Protocol):
    """What the cluster says of this node. Calls raise GpudraError."""

    def labels(self) -> Mapping[str, str]:
        """As last seen. Cheap."""

    def orders(self) -> Mapping[str, Orders]:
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

    def pods_using(self, claims: Collection[Ref]) -> Mapping[Ref, Sequence[Ref]]:
        """Return, for each of the claims, the pods here that use it and have not ended."""

    def claims(self, but: Collection[Ref] = ()) -> Sequence[Claim]:
        """Read the claims of the pods here, prepared or not. Each lists only what it takes of our cards."""


class Reporter(Protocol):
    """Puts a problem where its reader looks. Never blocks or raises. A repeat is counted, not listed."""

    def warn_claim(self, claim: Ref, pods: Sequence[Ref], problem: Problem) -> None:
        """On these pods. With none, on those here of its PodGroup, or else on the claim itself."""

    def warn_pod(self, pod: Ref, problem: Problem) -> None: ...

    def warn_node(self, problem: Problem) -> None: ...
