"""What the controller keeps of each claim in the cluster, and the changes that it can make to one."""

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
    ref: ObjectRef
    version: int
    """Grows with every write."""
    created: str = ""
    """Sorts by time."""
    claim_spec: ClaimSpec | None = None
    """Only an immediate claim has one."""
    devices: tuple[AllocatedDevice, ...] | None = None
    """None until it is allocated."""
    timestamped: bool = False
    """Its allocation has `allocationTimestamp`."""
    ending: bool = False
    finalizers: tuple[str, ...] = ()
    pinned: bool = False
    """Our entry is in `reservedFor`. Without one, a pod that fits nowhere has the allocation cleared."""
    in_use: bool = False
    """Some other entry is."""
    pods: tuple[ObjectRef, ...] = ()
    fault: Problem | None = None
    """Why its annotation has no effect."""

    @property
    def name(self) -> str:
        return str(self.ref)

    @property
    def seniority(self) -> tuple[str, int, str]:
        return self.created, self.version, self.name

    @property
    def marked(self) -> bool:
        """It bears something of ours, which we must take off again."""
        return self.pinned or FINALIZER in self.finalizers

    @property
    def held(self) -> bool:
        return self.pinned and FINALIZER in self.finalizers

    @property
    def kept(self) -> bool:
        """It is held, and is meant to stay so."""
        return self.held and self.claim_spec is not None and not self.ending

    def tolerates(self, device: AllocatedDevice, taint: Taint) -> bool:
        """Not every scheduler copies a request's tolerations into its results."""
        asks = (
            ask for it in (self.claim_spec.requests if self.claim_spec else ()) for ask in it.alternatives
        )
        asked = (each for ask in asks if ask.name == device.request for each in ask.tolerations)
        return any(toleration.covers(taint) for toleration in (*device.tolerations, *asked))


@dataclass(frozen=True)
class AllocateClaim:
    claim: WatchedClaim
    node: str
    devices: tuple[AllocatedDevice, ...]


@dataclass(frozen=True)
class AdoptAllocation:
    """Hold an allocation that the scheduler made first."""

    claim: WatchedClaim


@dataclass(frozen=True)
class PruneConsumers:
    """Drop those of these pods that have really finished. Before 1.36, our entry keeps Kubernetes from it."""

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
"""Each applies only to the version of the claim that it was decided on."""


def maintenance_for(claim: WatchedClaim, finished: tuple[ObjectRef, ...]) -> ClaimChange | None:
    """What a claim needs next, other than devices. `finished` are those of its pods that seem to be."""
    if claim.ending and claim.marked and not claim.in_use:
        return ReleaseClaim(claim)
    if not claim.ending and claim.marked and not claim.claim_spec:
        return ReleaseClaim(claim)
    if not claim.ending and claim.claim_spec and claim.devices is not None and not claim.held:
        return AdoptAllocation(claim)
    return PruneConsumers(claim, finished) if claim.marked and finished else None
