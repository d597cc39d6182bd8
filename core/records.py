"""What a node writes down: who holds each card, and what it has learnt about its cards."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from core.cards import ComputeMode, TimeSlice
from core.claims import Ref

Setting = TimeSlice | ComputeMode


@dataclass(frozen=True)
class Change:
    """One setting that a holder wants, and the value to put back afterwards."""

    wanted: Setting
    original: Setting


@dataclass(frozen=True)
class Hold:
    """One claim's use of one device."""

    device: str
    uuid: str
    admin_access: bool = False
    changes: tuple[Change, ...] = ()
    released: bool = False
    """The claim is gone, and the hold remains only until its changes have been put back."""
    shared: bool = False
    """It is a replica or a share, so that others of its kind may have the device too."""
    resource: str | None = None
    """Set if the holder is the device-plugin API, which offers the device under this name."""


@dataclass(frozen=True)
class Record:
    """A claim's entry in the journal. Only a lease outlasts a reboot, which ends every container."""

    claim: Ref
    holds: tuple[Hold, ...]
    pods: tuple[Ref, ...] = ()

    @property
    def live_holds(self) -> tuple[Hold, ...]:
        return tuple(hold for hold in self.holds if not hold.released)

    @property
    def is_lease(self) -> bool:
        return any(hold.resource for hold in self.holds)

    def released(self) -> "Record":
        return replace(self, holds=tuple(replace(hold, released=True) for hold in self.holds if hold.changes))


@dataclass(frozen=True)
class Probe:
    """Whether a card let its time slice be set. The answer stands while card and driver are the same."""

    product_name: str | None
    driver_version: str | None
    configurable: bool


@dataclass(frozen=True)
class KnownCards:
    """What must outlast a reboot, by UUID. Cards that have left stay here, so their names are not reused."""

    names: Mapping[str, str] = field(default_factory=dict)
    probes: Mapping[str, Probe] = field(default_factory=dict)
