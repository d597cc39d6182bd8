"""What a node writes down: who holds each GPU, and what it has learnt about its GPUs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum

from core.model.claim import ObjectRef
from core.model.gpu import ComputeMode, TimeSlice


class DeviceKind(Enum):
    """Each kind has a `DeviceHandler`, and its value is the `type` attribute in a ResourceSlice."""

    GPU = "gpu"
    MIG = "mig"
    """Whether it exists already or is made on demand: the same device can be either, from hold to hold."""


class MigMode(Enum):
    OFF = "Disabled"
    ON = "Enabled"


Setting = TimeSlice | ComputeMode | MigMode


@dataclass(frozen=True)
class SettingChange:
    """One setting that a holder wants, and the value to put back afterwards."""

    wanted: Setting
    original: Setting


@dataclass(frozen=True)
class MpsLimits:
    """For each process."""

    thread_percentage: int | None = None
    memory_bytes: int | None = None


@dataclass(frozen=True)
class MpsUse:
    """A device's place in an MPS daemon."""

    daemon: str
    multi_user: bool = False
    limits: MpsLimits = MpsLimits()
    """The daemon's, which bind all of its clients."""


@dataclass(frozen=True)
class DeviceHold:
    """One holder's use of one device."""

    device: str
    uuid: str
    """The GPU's, also for a partition."""
    admin_access: bool = False
    changes: tuple[SettingChange, ...] = ()
    released: bool = False
    """The holder is gone, and the hold remains only until the GPU is as it was."""
    shared: bool = False
    """It is a replica or a share, so that others of its kind may have the device too."""
    resource: str | None = None
    """Set if the holder is the device-plugin API, which offers the device under this name."""
    slices: range | None = None
    """A partition's memory slices. None for a whole GPU."""
    made: bool = False
    """The partition is made for this holder, and destroyed after it."""
    mps: MpsUse | None = None
    own_limits: MpsLimits = MpsLimits()
    """What this holder's processes get of a daemon that others share."""
    allocated: str | None = None
    """The name under which a claim was given a shared device: the device's own, or a replica's.

    It is None in the records of a release that did not store it.
    """
    shares: int | None = None
    """How many of the device's replicas it counts as. None is one, for a claim that named no number."""

    @property
    def kind(self) -> DeviceKind:
        return DeviceKind.GPU if self.slices is None else DeviceKind.MIG

    @property
    def is_claims_share(self) -> bool:
        """Return whether it takes up room that a shared device offers through DRA."""
        return self.shared and not (self.released or self.admin_access or self.resource)

    @property
    def has_resources(self) -> bool:
        return self.made or self.mps is not None

    @property
    def is_limited(self) -> bool:
        return self.mps is not None and not self.mps.limits == self.own_limits == MpsLimits()

    @property
    def obstructs(self) -> bool:
        """Whether another holder must wait for it, even once it is released."""
        return self.has_resources or any(isinstance(change.wanted, MigMode) for change in self.changes)

    def clashes_with(self, other: "DeviceHold") -> bool:
        """Return whether two holders could not have these at the same time."""
        if self.admin_access or other.admin_access or self.uuid != other.uuid:
            return False
        are_fellows = (
            self.shared
            and not (self.resource or other.resource)
            and (other.shared, other.device, other.mps) == (True, self.device, self.mps)
        )
        return overlap(self.slices, other.slices) and not are_fellows


def overlap(one: range | None, other: range | None) -> bool:
    """Of two parts of one GPU, where None is all of it."""
    return one is None or other is None or (one.start < other.stop and other.start < one.stop)


@dataclass(frozen=True)
class ClaimCheckpoint:
    """A holder's entry in the journal."""

    claim: ObjectRef
    holds: tuple[DeviceHold, ...]
    pods: tuple[ObjectRef, ...] = ()

    @property
    def live_holds(self) -> tuple[DeviceHold, ...]:
        return tuple(hold for hold in self.holds if not hold.released)

    @property
    def is_reservation(self) -> bool:
        return any(hold.resource for hold in self.holds)

    def after_reboot(self) -> "ClaimCheckpoint":
        """Return what must outlast a reboot, after which the kubelet prepares claims again.

        A lease does, since its pods get their old GPUs and nobody is asked. So does a claim whose limits
        came from the config, which may have changed since.
        """
        lasts = self.is_reservation or any(hold.shared and hold.is_limited for hold in self.live_holds)
        return replace(self, holds=tuple(_on_a_cleared_gpu(hold) for hold in self.live_holds if lasts))

    def released(self) -> "ClaimCheckpoint":
        owing = (hold for hold in self.holds if hold.changes or hold.has_resources)
        return replace(self, holds=tuple(replace(hold, released=True) for hold in owing))


def _on_a_cleared_gpu(hold: DeviceHold) -> DeviceHold:
    cleared: dict[type, Setting] = {ComputeMode: ComputeMode.DEFAULT, TimeSlice: TimeSlice.DEFAULT}
    changes = (SettingChange(it.wanted, cleared.get(type(it.wanted), it.original)) for it in hold.changes)
    return replace(hold, changes=tuple(changes))


@dataclass(frozen=True)
class TimeSliceProbe:
    """Whether a GPU let its time slice be set. The answer stands while GPU and driver are the same."""

    product_name: str | None
    driver_version: str | None
    configurable: bool


@dataclass(frozen=True)
class KnownGpus:
    """What must outlast a reboot, by UUID. GPUs that have left stay here, so their names are not reused."""

    names: Mapping[str, str] = field(default_factory=dict)
    probes: Mapping[str, TimeSliceProbe] = field(default_factory=dict)
