"""Defines what the controller keeps of each claim in the cluster, and the changes that it can make to one.

An immediate claim is one whose annotation asks for devices before any pod uses it. The controller allocates
it, and holds the allocation with a finalizer and an entry of its own in `reservedFor`, called the pin.
"""

from dataclasses import dataclass

from core.errors import Problem
from core.model.claim import AllocatedDevice, ObjectRef
from core.model.claim_spec import ClaimSpec
from core.model.resource_slice import Taint

MODE_ANNOTATION = "gpudra.dev/allocation-mode"
IMMEDIATE = "Immediate"
FINALIZER = "gpudra.dev/immediate-allocation"


@dataclass(frozen=True, slots=True)
class WatchedClaim:
    """A watched claim is the controller's summary of any ResourceClaim, immediate or not."""

    ref: ObjectRef
    version: int
    """This is the resourceVersion, which grows with every write."""
    created: str = ""
    """This is the creation timestamp, as text that sorts by time."""
    claim_spec: ClaimSpec | None = None
    """Only an immediate claim has one."""
    devices: tuple[AllocatedDevice, ...] | None = None
    """It is None until the claim is allocated."""
    timestamped: bool = False
    """Its allocation has `allocationTimestamp`."""
    deleting: bool = False
    """The claim has a `deletionTimestamp`."""
    finalizers: tuple[str, ...] = ()
    pinned: bool = False
    """Our entry is in `reservedFor`. Without one, a pod that fits nowhere has the allocation cleared."""
    in_use: bool = False
    """Some entry other than ours is in `reservedFor`."""
    pods: tuple[ObjectRef, ...] = ()
    fault: Problem | None = None
    """This is why its annotation has no effect."""

    @property
    def name(self) -> str:
        return str(self.ref)

    @property
    def age_order(self) -> tuple[str, int, str]:
        """Return a key that sorts the oldest claim first."""
        return self.created, self.version, self.name

    @property
    def has_pin_or_finalizer(self) -> bool:
        """Return whether it has our pin or our finalizer, which we must remove again."""
        return self.pinned or FINALIZER in self.finalizers

    @property
    def held(self) -> bool:
        """Return whether it has both our pin and our finalizer."""
        return self.pinned and FINALIZER in self.finalizers

    @property
    def stays_held(self) -> bool:
        """Return whether it is held, and is meant to stay so."""
        return self.held and self.claim_spec is not None and not self.deleting

    def tolerates(self, device: AllocatedDevice, taint: Taint) -> bool:
        """Return whether the result or its request tolerates the taint."""
        # Not every scheduler copies a request's tolerations into its results.
        requests = self.claim_spec.requests if self.claim_spec else ()
        subrequests = (it for request in requests for it in request.alternatives if it.name == device.request)
        requested = (toleration for subrequest in subrequests for toleration in subrequest.tolerations)
        return any(toleration.covers(taint) for toleration in (*device.tolerations, *requested))


@dataclass(frozen=True)
class AllocateClaim:
    """Give the claim these devices of one node, and hold the allocation."""

    claim: WatchedClaim
    node: str
    devices: tuple[AllocatedDevice, ...]


@dataclass(frozen=True)
class AdoptAllocation:
    """Hold an allocation that the scheduler made first."""

    claim: WatchedClaim


@dataclass(frozen=True)
class PruneConsumers:
    """Drop those of these pods that have really finished. Before 1.36, our pin stops Kubernetes doing so."""

    claim: WatchedClaim
    pods: tuple[ObjectRef, ...]


@dataclass(frozen=True)
class WithdrawAllocation:
    """Give up an unused allocation, to get another."""

    claim: WatchedClaim
    why: Problem


@dataclass(frozen=True)
class RewriteAllocation:
    """Withdraw an unused allocation, and at once write it again with these devices of the same node."""

    claim: WatchedClaim
    devices: tuple[AllocatedDevice, ...]


@dataclass(frozen=True)
class ReserveForPods:
    """Add these pods to `reservedFor`, where the scheduler cannot."""

    claim: WatchedClaim
    pods: tuple[ObjectRef, ...]


@dataclass(frozen=True)
class ReleaseClaim:
    """Make it an ordinary claim: freed now, or by Kubernetes when its last pod ends."""

    claim: WatchedClaim


ClaimChange = (
    AllocateClaim
    | AdoptAllocation
    | PruneConsumers
    | WithdrawAllocation
    | RewriteAllocation
    | ReserveForPods
    | ReleaseClaim
)
"""A change applies only to the version of the claim that it was decided on."""


def maintenance_for(claim: WatchedClaim, finished: tuple[ObjectRef, ...]) -> ClaimChange | None:
    """Return what a claim needs next, other than devices. `finished` are its pods that seem to have ended."""
    if claim.deleting and claim.has_pin_or_finalizer and not claim.in_use:
        return ReleaseClaim(claim)
    if not claim.deleting and claim.has_pin_or_finalizer and not claim.claim_spec:
        return ReleaseClaim(claim)
    if not claim.deleting and claim.claim_spec and claim.devices is not None and not claim.held:
        return AdoptAllocation(claim)
    return PruneConsumers(claim, finished) if claim.has_pin_or_finalizer and finished else None
