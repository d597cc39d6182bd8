"""Devices, as the scheduler sees them in ResourceSlices."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction

DRIVER_NAME = "gpu.nvidia.com"
SHARES = "shares"
"""The capacity that counts a card's replicas, where the cluster has consumable capacity."""

_REPLICA_MARK = "-replica-"


def replica_name(card_name: str, number: int) -> str:
    return f"{card_name}{_REPLICA_MARK}{number}"


def card_name_of(device_name: str) -> str:
    return device_name.partition(_REPLICA_MARK)[0]


@dataclass(frozen=True)
class Version:
    """An attribute of type version: strict semantic versioning, such as 535.104.5."""

    text: str

    def __str__(self) -> str:
        return self.text


Attribute = bool | int | str | Version


@dataclass(frozen=True)
class RequestPolicy:
    """How much of a shareable device's capacity one claim takes."""

    default: Fraction | None
    minimum: Fraction | None = None
    maximum: Fraction | None = None
    step: Fraction | None = None


@dataclass(frozen=True)
class Device:
    """An attribute or capacity whose name has no `domain/` belongs to the domain of its pool's driver."""

    name: str
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    capacity: Mapping[str, Fraction] = field(default_factory=dict)
    shareable: bool = False
    """Several claims may have it at once, each consuming some of its capacity."""
    policies: Mapping[str, RequestPolicy] = field(default_factory=dict)


@dataclass(frozen=True)
class Pool:
    driver: str
    name: str
    devices: tuple[Device, ...]
