"""Devices, as the scheduler sees them in ResourceSlices."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction

DRIVER_NAME = "gpu.nvidia.com"


@dataclass(frozen=True)
class Version:
    """An attribute of type version: strict semantic versioning, such as 535.104.5."""

    text: str

    def __str__(self) -> str:
        return self.text


Attribute = bool | int | str | Version


@dataclass(frozen=True)
class Device:
    """An attribute or capacity whose name has no `domain/` belongs to the domain of its pool's driver."""

    name: str
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    capacity: Mapping[str, Fraction] = field(default_factory=dict)


@dataclass(frozen=True)
class Pool:
    driver: str
    name: str
    devices: tuple[Device, ...]
