"""Cards and their driver, as the hardware describes them."""

from dataclasses import dataclass
from enum import Enum

from core.mig import Partition, Profile
from core.problems import Problem

# Stands for the far end of any NVLink that goes to a switch; a node's switches form one fabric.
NVSWITCH = "nvswitch"


def dotted(version: tuple[int, ...] | None) -> str | None:
    return ".".join(map(str, version)) if version else None


class TimeSlice(Enum):
    """How long one process runs before the card turns to the next, in nvidia-smi's order (0 to 3)."""

    DEFAULT = "Default"
    SHORT = "Short"
    MEDIUM = "Medium"
    LONG = "Long"


class ComputeMode(Enum):
    DEFAULT = "Default"
    PROHIBITED = "Prohibited"
    EXCLUSIVE_PROCESS = "ExclusiveProcess"


class FabricState(Enum):
    """How far the fabric manager has come with a card. CUDA cannot start on it until it is registered."""

    IN_PROGRESS = "in-progress"
    FAILED = "failed"
    REGISTERED = "registered"


@dataclass(frozen=True)
class Fabric:
    """A card's place in an NVSwitch fabric."""

    state: FabricState
    clique: str | None = None
    """As <cluster UUID>.<clique id>, if the fabric reaches beyond this machine."""


@dataclass(frozen=True)
class Card:
    """One physical GPU. None means that the card would not say."""

    uuid: str
    index: int
    minor: int
    """The number in /dev/nvidia<minor>, which need not equal the index."""
    product_name: str | None = None
    brand: str | None = None
    architecture: str | None = None
    compute_capability: tuple[int, int] | None = None
    memory_bytes: int | None = None
    addressing_mode: str | None = None
    pci_bus_id: str | None = None
    """In the kernel's form, such as 0000:65:00.0."""
    pci_path: tuple[str, ...] = ()
    """The PCIe root (pci0000:64) and then each bridge down to the card."""
    numa_node: int | None = None
    nvlinks: tuple[str, ...] = ()
    """For each active link, the PCI bus id of the card at its far end, or NVSWITCH."""
    fabric: Fabric | None = None
    """None for a card that is in no fabric, or is too old to say."""
    compute_mode: ComputeMode | None = None
    mig_capable: bool = False
    mig_enabled: bool = False
    mig_profiles: tuple[Profile, ...] = ()
    partitions: tuple[Partition, ...] = ()
    mig_fault: str | None = None
    """Why the partitions of a card in MIG mode could not be listed."""
    monitored: bool = True
    """False if the card refuses to report its Xids."""

    def __str__(self) -> str:
        return f"GPU {self.index} ({self.product_name or self.uuid})"


@dataclass(frozen=True)
class Driver:
    version: str | None
    """As NVML spells it, such as 535.104.05."""
    cuda_version: tuple[int, int] | None
    epoch: str
    """Changes whenever the cards may have forgotten their settings, as when the driver is reloaded."""


@dataclass(frozen=True)
class FaultyCard:
    """A card that the driver counts but that cannot be used."""

    index: int
    uuid: str | None
    problem: Problem
    last_seen: Card | None = None
    """As it was described while it still answered, if it ever did."""
    is_opening: bool = False
    """Nothing is known against it: it is only late so far, or the process that opens it was disrupted."""


@dataclass(frozen=True)
class Survey:
    driver: Driver
    cards: tuple[Card, ...]
    faulty: tuple[FaultyCard, ...] = ()
    warnings: tuple[Problem, ...] = ()
    """What is amiss with the installation, though it keeps no card from use."""


@dataclass(frozen=True)
class Usage:
    """What a card is doing at this moment. None means that it would not say."""

    memory_used_bytes: int | None = None
    utilization_percent: int | None = None
    processes: int | None = None
    """Those that compute. It is 0 only if that is known to hold for the whole host."""
    graphics_processes: int = 0


@dataclass(frozen=True)
class Xid:
    """An error that the driver has reported."""

    uuid: str
    number: int
    instance_id: int | None = None
    """The GPU instance that it was confined to, if any."""


@dataclass(frozen=True)
class Vitals:
    """What a card says of its own health. None means that it would not say."""

    needs_reset: bool | None = None
    """Whether the driver asks for a reset or a reboot."""
    uncorrected_errors: int | None = None
    """Since the card was last reset."""
    remap_failed: bool | None = None
    """It has run out of spare memory rows, which no reset mends."""
    odometer: int | None = None
    """A count that a reset or a driver reload turns back."""
    persistent: bool | None = None
    """Whether it is in persistence mode. If not, its counts also go back when its last client leaves."""
