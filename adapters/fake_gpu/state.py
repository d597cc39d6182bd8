"""A simulated machine at one moment. These classes are also the format of its state file."""

from dataclasses import dataclass, replace
from uuid import NAMESPACE_DNS, uuid5

from adapters.fake_gpu.faults import Fault
from adapters.fake_gpu.models import Model
from core.cards import ComputeMode, Fabric, FabricState, TimeSlice, Xid
from core.mig import Partition, Placement
from core.problems import BadInput, Code, DriverUnavailable, GpuLost

FORMAT_VERSION = 1

_UUID_NAMESPACE = uuid5(NAMESPACE_DNS, "gpudra.dev")


def uuid_for(kind: str, place: str) -> str:
    return f"{kind}-{uuid5(_UUID_NAMESPACE, place)}"


@dataclass(frozen=True)
class ComputeInstance:
    id: int
    slices: int


@dataclass(frozen=True)
class MigInstance:
    """A GPU instance. As on real cards, one made again in the same place has the same ID and UUID."""

    placement: Placement
    id: int
    uuid: str
    computes: tuple[ComputeInstance, ...] = ()
    processes: int = 0

    @classmethod
    def empty(cls, model: Model, parent_uuid: str, placement: Placement) -> "MigInstance":
        """IDs number a binary tree of the memory slices: the whole card is 0, its halves 1 and 2."""
        name, size = placement.profile.name, placement.profile.memory_slices
        number = (model.mig_profiles[-1].memory_slices + placement.start) // size - 1
        return cls(placement, number, uuid_for("MIG", f"{parent_uuid}/{name}/{placement.start}"))

    @property
    def profile(self) -> str:
        return self.placement.profile.name

    @property
    def partition(self) -> Partition:
        sizes = tuple(sorted(compute.slices for compute in self.computes))
        if sizes == (self.placement.profile.compute_slices,):
            return Partition(self.placement, self.id, self.computes[0].id, self.uuid, sizes)
        return Partition(self.placement, self.id, compute_sizes=sizes)


@dataclass(frozen=True)
class Settings:
    """What a card forgets when it is torn down."""

    time_slice: TimeSlice = TimeSlice.DEFAULT
    compute_mode: ComputeMode = ComputeMode.DEFAULT


@dataclass(frozen=True)
class Wear:
    """What a card has been through since it was last reset."""

    needs_reset: bool = False
    uncorrected_errors: int = 0
    millijoules: int = 0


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
    clique: str | None = None


@dataclass(frozen=True)
class SimulatedCard:
    hardware: Hardware
    settings: Settings = Settings()
    mig_enabled: bool = False
    mig_instances: tuple[MigInstance, ...] = ()
    mig_switch_pending: bool = False
    processes: int = 0
    """Beside those in its partitions."""
    lost: bool = False
    wear: Wear = Wear()
    worn_out: bool = False
    """It has no spare memory rows left."""
    faults: tuple[Fault, ...] = ()
    fabric_state: FabricState = FabricState.REGISTERED

    @classmethod
    def installed(cls, hardware: Hardware) -> "SimulatedCard":
        return cls(hardware, mig_enabled=hardware.mig_enabled, mig_instances=hardware.mig_instances)

    @property
    def all_processes(self) -> int:
        return self.processes + sum(instance.processes for instance in self.mig_instances)

    @property
    def fabric(self) -> Fabric | None:
        if not self.hardware.model.reports_fabric:
            return None
        registered = self.fabric_state is FabricState.REGISTERED
        return Fabric(self.fabric_state, self.hardware.clique if registered else None)

    def instance(self, instance_id: int) -> MigInstance | None:
        return next((instance for instance in self.mig_instances if instance.id == instance_id), None)

    def with_instance(self, new: MigInstance) -> "SimulatedCard":
        return replace(
            self, mig_instances=tuple(new if old.id == new.id else old for old in self.mig_instances)
        )

    def require_present(self) -> None:
        if self.lost:
            raise GpuLost(f"GPU {self.hardware.index} has fallen off the bus")

    def torn_down(self) -> "SimulatedCard":
        """Without persistence mode, once its last client has left. That mends nothing."""
        return replace(self, settings=Settings(), wear=Wear(needs_reset=self.wear.needs_reset))

    def reset(self) -> "SimulatedCard":
        """A reset ends a hang, but does not change what a card refuses."""
        return SimulatedCard(
            self.hardware,
            mig_enabled=self.mig_enabled != self.mig_switch_pending,
            worn_out=self.worn_out,
            faults=tuple(fault for fault in self.faults if not fault.blocks),
            fabric_state=self.fabric_state,
        )

    def restarted(self) -> "SimulatedCard":
        """After a reboot or a driver reload."""
        card = self.reset()
        return card if self.hardware.model.stores_mig_mode else replace(card, mig_enabled=False)


@dataclass(frozen=True)
class MachineState:
    cards: tuple[SimulatedCard, ...]
    boot_id: str
    driver_version: str = "580.95.05"
    cuda_version: tuple[int, int] = (13, 0)
    driver_loaded: bool = True
    driver_loads: int = 1
    resets: int = 0
    xids: tuple[Xid, ...] = ()
    """The last few of `xid_count`."""
    xid_count: int = 0
    version: int = FORMAT_VERSION

    def find(self, gpu: str) -> SimulatedCard | None:
        return next(
            (card for card in self.cards if gpu in (card.hardware.uuid, str(card.hardware.index))), None
        )

    def named(self, gpu: str) -> SimulatedCard:
        """For a user, who may name any card that is installed."""
        if card := self.find(gpu):
            return card
        remedy = "Give an index or UUID from `gpudra fake-gpu show`"
        raise BadInput(Code.BAD_FLAG, f"There is no simulated GPU {gpu!r}", remedy)

    def reachable(self, gpu: str) -> SimulatedCard:
        """For a client of the driver."""
        self.require_driver()
        if not (card := self.find(gpu)):
            raise GpuLost(f"The driver knows no GPU {gpu}")
        card.require_present()
        return card

    def require_driver(self) -> None:
        if not self.driver_loaded:
            raise DriverUnavailable("NVML did not start: Driver Not Loaded")

    def with_card(self, card: SimulatedCard) -> "MachineState":
        cards = (card if old.hardware.uuid == card.hardware.uuid else old for old in self.cards)
        return replace(self, cards=tuple(cards))

    def restarted(self) -> "MachineState":
        cards = tuple(card.restarted() for card in self.cards)
        return replace(self, cards=cards, driver_loads=self.driver_loads + 1)
