"""What a node writes down about the health of its GPUs."""

from dataclasses import dataclass, field
from enum import Enum

from core.model.gpu import HealthReadings


class FaultKind(Enum):
    XID = "xid"
    SILENT = "silent"
    """It is lost, or has stopped answering."""
    NEEDS_RESET = "needsReset"
    WORN_OUT = "wornOut"


@dataclass(frozen=True)
class HealthFault:
    """One reason why a GPU, or some of its memory slices, is unfit for work."""

    fault_kind: FaultKind
    boot_id: str
    driver_version: str | None = None
    xid: int | None = None
    slices: range | None = None
    worst: HealthReadings = field(default_factory=HealthReadings)
    """The highest readings since. A lower one shows that the GPU has been reset."""

    def is_like(self, other: "HealthFault") -> bool:
        return (self.fault_kind, self.xid, self.slices) == (other.fault_kind, other.xid, other.slices)


@dataclass(frozen=True)
class GpuHealth:
    """All that is known of one GPU's health."""

    faults: tuple[HealthFault, ...] = ()
    failures: int = 0
    """How often the whole GPU has failed, with no long calm in between."""
    held_back: bool = False
    """It has failed again, so it must stay well for a while before it is offered."""
    cordon: str | None = None
    """The operator's reason, which may be empty. Kept for a start without the API server."""
    cleared: str | None = None
    """The last order to clear the GPU that has been carried out."""
    cordon_node: str | None = None
    """The UID of the Node on which the cordon was last seen."""
    cordon_restored: bool = False
    """That Node is gone, and the one in its place has said nothing of the cordon."""
    uncordon: str | None = None
    """The order to uncordon that stood beside the cordon, and so cannot lift it."""

    @property
    def is_unfit(self) -> bool:
        """As a whole."""
        return any(fault.slices is None for fault in self.faults)


@dataclass(frozen=True)
class HealthOverrides:
    """What an operator has asked for one GPU."""

    cordon: str | None = None
    clear: str | None = None
    """Any text. Each new one is a new order."""
    uncordon: str | None = None
    """Any text. A new one lifts a restored cordon, which has no annotation that could be removed."""
    node_uid: str | None = None
    """The UID of the Node that has these orders."""
