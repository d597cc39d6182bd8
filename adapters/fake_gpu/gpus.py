"""The GPU port, on a simulated machine."""

import threading
from collections.abc import Callable
from contextlib import suppress

from adapters.fake_gpu.container_files import ContainerFiles
from adapters.fake_gpu.machine import Machine, require_driver, require_present
from adapters.fake_gpu.state import SimulatedCard
from core.cards import Card, ComputeMode, Driver, FaultyCard, Survey, TimeSlice, Usage
from core.edits import ContainerEdits
from core.problems import GpudraError, GpuLost

_MIB = 1024**2
_MEMORY_PER_PROCESS_BYTES = 300 * _MIB


class FakeGpus:
    needs_nvidia_runtime = False

    def __init__(self, machine: Machine, files: ContainerFiles) -> None:
        self._machine = machine
        self._files = files
        self._lock = threading.Lock()
        self._detach: dict[str, Callable[[], None]] = {}

    def survey(self) -> Survey:
        state = self._machine.state()
        require_driver(state)
        cards, faulty = [], []
        for card in state.cards:
            hardware = card.hardware
            try:
                require_present(card)
                self._attach(hardware.uuid)
                cards.append(_describe(card))
            except GpuLost as error:
                self._let_go(hardware.uuid)
                faulty.append(FaultyCard(hardware.index, hardware.uuid, error.problem))
        driver = Driver(state.driver_version, state.cuda_version, epoch=str(state.driver_loads))
        return Survey(driver, tuple(cards), tuple(faulty))

    def any_installed(self) -> bool:
        with suppress(GpudraError):
            return bool(self._machine.state().cards)
        return True

    def usage(self, uuid: str) -> Usage:
        card = self._machine.card(uuid)
        used = None if card.hardware.model.memory_mib is None else card.processes * _MEMORY_PER_PROCESS_BYTES
        busy = None if card.mig_enabled else 100 * bool(card.processes)
        return Usage(used, busy, card.processes)

    def time_slice(self, uuid: str) -> TimeSlice:
        return self._machine.time_slice(uuid)

    def set_time_slice(self, uuid: str, value: TimeSlice) -> None:
        self._machine.set_time_slice(uuid, value)

    def compute_mode(self, uuid: str) -> ComputeMode:
        return self._machine.card(uuid).settings.compute_mode

    def set_compute_mode(self, uuid: str, value: ComputeMode) -> None:
        self._machine.set_compute_mode(uuid, value)

    def driver_edits(self, driver: Driver) -> ContainerEdits:
        return self._files.driver_edits(driver)

    def card_edits(self, card: Card) -> ContainerEdits:
        return self._files.card_edits(card)

    def close(self) -> None:
        for uuid in list(self._detach):
            self._let_go(uuid)

    def _attach(self, uuid: str) -> None:
        with self._lock:
            if uuid not in self._detach:
                self._detach[uuid] = self._machine.attach(uuid)

    def _let_go(self, uuid: str) -> None:
        with self._lock:
            if detach := self._detach.pop(uuid, None):
                detach()


def _describe(card: SimulatedCard) -> Card:
    hardware, model = card.hardware, card.hardware.model
    return Card(
        uuid=hardware.uuid,
        index=hardware.index,
        minor=hardware.minor,
        product_name=model.product_name,
        brand=model.brand,
        architecture=model.architecture,
        compute_capability=model.compute_capability,
        memory_bytes=None if model.memory_mib is None else model.memory_mib * _MIB,
        addressing_mode=model.addressing_mode,
        pci_bus_id=hardware.pci_bus_id,
        pci_path=hardware.pci_path,
        numa_node=hardware.numa_node,
        nvlinks=hardware.nvlinks,
        mig_capable=bool(model.mig_profiles),
        mig_enabled=card.mig_enabled,
    )
