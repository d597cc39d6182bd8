"""What an agent says about its node, for `status`, `doctor` and `explain` to read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from core.cards import Usage
from core.holders import Holder, NamespacedName
from core.problems import Problem


class Door(StrEnum):
    """The API through which a card is offered."""

    DRA = "dra"
    DEVICE_PLUGIN = "device-plugin"
    NONE = "none"


class Readiness(StrEnum):
    READY = "Ready"
    IDLE = "Idle"
    """The node has no NVIDIA card, so there is nothing to do."""
    NOT_READY = "NotReady"


@dataclass(frozen=True)
class PartitionReport:
    """One that an administrator made. Its last fields are as a card's."""

    name: str
    profile: str
    slices: range
    uuid: str
    resource: str | None = None
    replicas: int = 1
    sharing: str | None = None
    pods: tuple[NamespacedName, ...] = ()
    problem: Problem | None = None


@dataclass(frozen=True)
class ProfileReport:
    """Enough to tell, from its device's name, what a partition made on demand is."""

    name: str
    id: int
    memory_slices: int
    memory_bytes: int


@dataclass(frozen=True)
class CardReport:
    name: str
    index: int
    uuid: str | None
    product_name: str | None = None
    memory_bytes: int | None = None
    api: Door = Door.DRA
    resource: str | None = None
    """Its extended resource, under the device-plugin API."""
    replicas: int = 1
    pods: tuple[NamespacedName, ...] = ()
    """A pod is named once for each replica that it holds through the device-plugin API."""
    problem: Problem | None = None
    """Why it is withdrawn."""
    sharing: str | None = None
    """time-slicing, mps or memory, if it is shared."""
    on_demand: bool = False
    """Partitions are made as claims ask for them."""
    monitored: bool = True
    partitions: tuple[PartitionReport, ...] = ()
    profiles: tuple[ProfileReport, ...] = ()
    """Only if it offers partitions."""


@dataclass(frozen=True)
class ConfigReport:
    in_force: str | None = None
    """The config's name, or None for the built-in defaults."""
    available: tuple[str, ...] = ()
    outcome: str = ""
    """Such as "nvidia.com/gpu: 1 card x 4 = 4"."""
    api_reason: str = ""
    """Which API serves the cards that have no rule of their own, and why."""


@dataclass(frozen=True)
class RuntimeReport:
    name: str
    """With its version. Empty if not even that is known."""
    list_strategies: tuple[str, ...] = ()
    """Those in force, if any card is served by the device-plugin API."""
    list_reason: str = ""
    unknown: Problem | None = None
    """Why it is not known whether containers get their devices."""


@dataclass(frozen=True)
class NodeReport:
    agent_version: str
    readiness: Readiness
    simulated: bool = False
    driver_version: str | None = None
    cards: tuple[CardReport, ...] = ()
    problems: tuple[Problem, ...] = ()
    """All that is wrong at this moment. If the node is not ready, the first is why."""
    config: ConfigReport = ConfigReport()
    runtime: RuntimeReport | None = None
    """None from an agent that is starting, or that is too old to ask the runtime."""


@dataclass(frozen=True)
class Reading:
    """What changes too often to be written to the Node: how busy a card is, and with whose work."""

    usage: Usage = field(default_factory=Usage)
    holders: tuple[Holder, ...] = ()
    xids: Mapping[int, int] = field(default_factory=dict)
    """How many of each the agent has heard since it started."""
