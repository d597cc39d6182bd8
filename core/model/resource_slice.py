"""Describes devices as the scheduler sees them in ResourceSlices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from fractions import Fraction

DRIVER_NAME = "gpu.nvidia.com"
SHARES = "shares"
"""This capacity counts a GPU's replicas, where the cluster has consumable capacity."""
PLACEHOLDER = "placeholder"
"""This is the `type` of a device that only fills a place in a slice."""

DeviceId = tuple[str, str, str]
"""A device is identified by its driver, its pool and its name."""
CounterId = tuple[str, str]
"""A counter is identified, within a pool, by its counter set and its name."""

_REPLICA_MARK = "-replica-"
_PARTITION_MARK = "-mig-"


def replica_name(gpu_name: str, number: int) -> str:
    return f"{gpu_name}{_REPLICA_MARK}{number}"


def without_replica(device_name: str) -> str:
    return device_name.partition(_REPLICA_MARK)[0]


def partition_name(gpu_name: str, placement: str) -> str:
    return f"{gpu_name}{_PARTITION_MARK}{placement}"


def gpu_name_of(device_name: str) -> str:
    return without_replica(device_name).partition(_PARTITION_MARK)[0]


class Feature(StrEnum):
    """A feature is a part of DRA that a cluster may lack."""

    CONSUMABLE_CAPACITY = "consumable capacity"
    PARTITIONABLE_DEVICES = "partitionable devices"
    DEVICE_TAINTS = "device taints"
    ADMIN_ACCESS = "admin access"
    PRIORITIZED_LISTS = "prioritized lists"
    EXTENDED_RESOURCES = "extended resources"
    TAINT_RULES = "device taint rules"


@dataclass(frozen=True)
class Version:
    """This is an attribute of type version, in strict semantic versioning, such as 535.104.5."""

    text: str

    def __str__(self) -> str:
        return self.text


Scalar = bool | int | str | Version
Attribute = Scalar | tuple[Scalar, ...]
"""A tuple is a list attribute, whose elements all have one type."""


def elements_of(value: Attribute) -> tuple[Scalar, ...]:
    """Return an attribute's elements. A constraint treats a single value as a list of one."""
    return value if isinstance(value, tuple) else (value,)


@dataclass(frozen=True)
class RequestPolicy:
    """A request policy says how much of a shareable device's capacity one claim takes."""

    default: Fraction | None
    minimum: Fraction | None = None
    maximum: Fraction | None = None
    step: Fraction | None = None
    valid_values: tuple[Fraction, ...] = ()
    """They are in ascending order. A policy has these or a range, never both."""


@dataclass(frozen=True)
class Taint:
    key: str
    value: str = ""
    effect: str = "NoSchedule"

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"

    @property
    def blocks_scheduling(self) -> bool:
        return self.effect in ("NoSchedule", "NoExecute")


@dataclass(frozen=True)
class TaintRule:
    """This is a DeviceTaintRule that has a selector. A part of the selector that is None matches anything."""

    name: str
    taint: Taint
    driver: str | None = None
    pool: str | None = None
    device: str | None = None
    unsupported: tuple[str, ...] = ()
    """gpudra does not support these fields of the rule, such as the CEL selectors of 1.33 and 1.34."""

    def selects(self, device: DeviceId) -> bool:
        pairs = zip((self.driver, self.pool, self.device), device, strict=True)
        return all(mine in (None, theirs) for mine, theirs in pairs)


@dataclass(frozen=True)
class Toleration:
    """A toleration lets a claim use a device with a taint. A field that is None matches anything."""

    key: str | None = None
    value: str | None = None
    effect: str | None = None

    def covers(self, taint: Taint) -> bool:
        pairs = (self.key, taint.key), (self.value, taint.value), (self.effect, taint.effect)
        return all(mine in (None, theirs) for mine, theirs in pairs)


@dataclass(frozen=True)
class Device:
    """A device is one entry of a ResourceSlice.

    An attribute or capacity whose name has no `domain/` belongs to the domain of its pool's driver.
    """

    name: str
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    capacity: Mapping[str, Fraction] = field(default_factory=dict)
    shareable: bool = False
    """Several claims may have it at once, each consuming some of its capacity."""
    policies: Mapping[str, RequestPolicy] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    counters: Mapping[CounterId, Fraction] = field(default_factory=dict)
    """The device consumes this much of its pool's counters while any claim has it."""
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
    unsupported: tuple[str, ...] = ()
    """gpudra does not support these fields, which bear on the device. With any, it is never allocated."""


@dataclass(frozen=True)
class Pool:
    """A pool is the devices and shared counters of all the ResourceSlices that name it."""

    driver: str
    name: str
    devices: tuple[Device, ...]
    complete: bool = True
    """It is False while some of its slices are missing."""
    counters: Mapping[CounterId, Fraction] = field(default_factory=dict)

    def with_taint_rules(self, rules: Sequence[TaintRule]) -> "Pool":
        """Return the pool as the scheduler sees it, with each rule's taint on the devices that it selects."""

        def tainted(device: Device) -> Device:
            for rule in (rule for rule in rules if rule.selects((self.driver, self.name, device.name))):
                if not rule.unsupported:
                    device = replace(device, taints=(*device.taints, rule.taint))
                elif rule.taint.blocks_scheduling:  # Whether it selects this device is not known.
                    fields = (f"{name} of DeviceTaintRule {rule.name}" for name in rule.unsupported)
                    device = replace(device, unsupported=(*device.unsupported, *fields))
            return device

        return replace(self, devices=tuple(map(tainted, self.devices))) if rules else self
