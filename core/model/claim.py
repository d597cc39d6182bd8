"""Describes an allocated ResourceClaim: which devices it got, and how it wants them configured."""

import math
from dataclasses import dataclass
from enum import Enum
from fractions import Fraction

from core.errors import Code, Problem, Refusal
from core.model.document import FieldError
from core.model.gpu import TimeSlice
from core.model.resource_slice import SHARES, DeviceId, Toleration, without_replica

MAX_CONSUMERS = 256
"""The API server takes no more entries than this in a claim's `reservedFor`."""


@dataclass(frozen=True)
class ObjectRef:
    """A reference identifies a claim or a pod. A name can be used again; a UID cannot."""

    namespace: str
    name: str
    uid: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


@dataclass(frozen=True)
class AllocatedDevice:
    """An allocated device is one entry of a claim's `status.allocation.devices.results`."""

    request: str
    """This is the request's name, or `request/subrequest`."""
    driver: str
    pool: str
    device: str
    admin_access: bool = False
    share_id: str | None = None
    consumed: tuple[tuple[str, Fraction], ...] | None = None
    """A share of a device takes this much of each capacity, by name. None means the whole device."""
    tolerations: tuple[Toleration, ...] = ()

    @property
    def id(self) -> DeviceId:
        return self.driver, self.pool, self.device

    @property
    def shared(self) -> bool:
        return self.share_id is not None or without_replica(self.device) != self.device

    @property
    def shares(self) -> int:
        """Return how many of a shared device's replicas it stands for."""
        return math.ceil(dict(self.consumed or ()).get(SHARES, 1))

    @property
    def parent_request(self) -> str:
        return self.request.partition("/")[0]


@dataclass(frozen=True)
class TimeSlicingConfig:
    interval: TimeSlice = TimeSlice.DEFAULT


@dataclass(frozen=True)
class MpsConfig:
    active_thread_percentage: int | None = None
    memory_limit: Fraction | None = None
    device_memory_limits: tuple[tuple[str, Fraction], ...] = ()
    multi_user: bool = False


class ConfigKind(Enum):
    GPU = "GpuConfig"
    MIG = "MigDeviceConfig"
    VFIO = "VfioDeviceConfig"


class ConfigSource(Enum):
    CLASS = "FromClass"
    CLAIM = "FromClaim"


@dataclass(frozen=True)
class DeviceConfig:
    """A device config is one of this driver's entries in the allocation's config."""

    source: ConfigSource
    requests: tuple[str, ...]
    """The config applies to these requests, or to all if there are none."""
    kind: ConfigKind
    sharing: TimeSlicingConfig | MpsConfig | None = None


class ParametersRefused(Refusal):
    """A device cannot be configured as a claim's opaque parameters ask."""

    def __init__(self, code: Code, cause: str, fault: FieldError) -> None:
        super().__init__(code, cause, fault.remedy)
        self.fault = fault
        """This names the field within the parameters, and the kind of device rather than the device."""


@dataclass(frozen=True)
class Claim:
    """A claim is an allocated ResourceClaim, as the node reads it in order to prepare it."""

    ref: ObjectRef
    devices: tuple[AllocatedDevice, ...]
    """These are the devices of every driver."""
    configs: tuple[DeviceConfig, ...] = ()
    pods: tuple[ObjectRef, ...] = ()
    """There are none if it is reserved for a PodGroup, whose pods the claim does not name."""
    config_fault: Problem | None = None
    """This is why a config of ours cannot be read. It fails the claim even if another config would win."""
    requested_capacity: tuple[tuple[str, str, Fraction], ...] = ()
    """Each is a request or subrequest, a capacity that it names, and the amount."""

    def requested_amount(self, device: AllocatedDevice, capacity: str) -> Fraction | None:
        """Return the amount that the device's request names of this capacity, if it names any."""
        named = (amount for *key, amount in self.requested_capacity if key == [device.request, capacity])
        return next(named, None)

    def requested_shares(self, device: AllocatedDevice) -> int | None:
        """Return how many shares the device stands for, or None if it has one by default."""
        return None if self.requested_amount(device, SHARES) is None and device.shares == 1 else device.shares


@dataclass(frozen=True)
class PreparedDevice:
    """A prepared device is what the kubelet receives for one allocated device."""

    request: str
    pool: str
    device: str
    cdi_id: str
    share_id: str | None = None
