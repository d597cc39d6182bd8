"""A simulated machine at one moment. These classes are also the format of its state file."""

from dataclasses import dataclass, replace

from adapters.fake_gpu.models import Model
from core.cards import ComputeMode, TimeSlice

FORMAT_VERSION = 1


@dataclass(frozen=True)
class MigInstance:
    profile: str
    start: int
    uuid: str


@dataclass(frozen=True)
class Settings:
    """What a card forgets when it is torn down."""

    time_slice: TimeSlice = TimeSlice.DEFAULT
    compute_mode: ComputeMode = ComputeMode.DEFAULT


@dataclass(frozen=True)
class Hardware:
    """One card as it was installed: all that follows from the SPEC."""

    model: Model
    index: int
    minor: int
    uuid: str
    pci_bus_id: str
    pci_path: tuple[str, ...]
    numa_node: int
    nvlinks: tuple[str, ...]
    persistence_mode: bool
    mig_enabled: bool
    mig_instances: tuple[MigInstance, ...]


@dataclass(frozen=True)
class SimulatedCard:
    hardware: Hardware
    settings: Settings = Settings()
    mig_enabled: bool = False
    mig_instances: tuple[MigInstance, ...] = ()
    processes: int = 0
    lost: bool = False

    @classmethod
    def installed(cls, hardware: Hardware) -> "SimulatedCard":
        return cls(hardware, mig_enabled=hardware.mig_enabled, mig_instances=hardware.mig_instances)

    def restarted(self) -> "SimulatedCard":
        """After a reboot or a driver reload. Only Ampere stores its MIG mode on the card."""
        keeps_mig_mode = self.hardware.model.architecture == "Ampere"
        return SimulatedCard(self.hardware, mig_enabled=self.mig_enabled and keeps_mig_mode)


@dataclass(frozen=True)
class MachineState:
    cards: tuple[SimulatedCard, ...]
    boot_id: str
    driver_version: str = "580.95.05"
    cuda_version: tuple[int, int] = (13, 0)
    driver_loaded: bool = True
    driver_loads: int = 1
    version: int = FORMAT_VERSION

    def with_card(self, card: SimulatedCard) -> "MachineState":
        cards = (card if old.hardware.uuid == card.hardware.uuid else old for old in self.cards)
        return replace(self, cards=tuple(cards))

    def restarted(self) -> "MachineState":
        cards = tuple(card.restarted() for card in self.cards)
        return replace(self, cards=cards, driver_loads=self.driver_loads + 1)
