"""The rules of a simulated machine: what its driver answers, refuses and forgets."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from adapters.fake_gpu.state import Hardware, MachineState, Settings, SimulatedCard
from adapters.fake_gpu.store import Store
from core.cards import ComputeMode, TimeSlice
from core.problems import BadInput, Code, DriverUnavailable, GpuLost, NotSupported

# nvidia-smi's exit status for an operation that the card does not have.
UNSUPPORTED_STATUS = 3


def time_slice_refusal(index: int, value: TimeSlice) -> str:
    """What nvidia-smi prints on a Tesla P4."""
    return (
        f"Failed to set timeslice policy with value {value.value} for GPU {index} : Not Supported\n"
        "Failed to set timeslice for requested devices : Not Supported"
    )


class Machine:
    """`gpu` arguments are a card's UUID or its index."""

    def __init__(self, store: Store, boot_id: Callable[[], str]) -> None:
        self._store = store
        self._boot_id = boot_id

    def install(self, cards: tuple[Hardware, ...]) -> None:
        """Put these cards in the machine. If it has the same ones already, they keep their state."""
        with self._store.locked():
            try:
                state = self._store.load()
            except BadInput:
                state = None
            if not state or tuple(card.hardware for card in state.cards) != cards:
                self._store.save(MachineState(tuple(map(SimulatedCard.installed, cards)), self._boot_id()))

    def state(self) -> MachineState:
        """The whole truth, as only a simulation can show it."""
        with self._current() as state:
            return state

    # What a client of the driver can do.

    def card(self, gpu: str) -> SimulatedCard:
        return _reachable(self.state(), gpu)

    def attach(self, gpu: str) -> Callable[[], None]:
        """Open a card, as an NVML handle does. Returns the function that closes it."""
        with self._current() as state:
            return self._store.attach(_reachable(state, gpu).hardware.index)

    def time_slice(self, gpu: str) -> TimeSlice:
        card = self.card(gpu)
        if not card.hardware.model.time_slice_readable:
            raise NotSupported(f"The time slice of GPU {card.hardware.index} cannot be read: Not Supported")
        return card.settings.time_slice

    def set_time_slice(self, gpu: str, value: TimeSlice) -> None:
        with self._current() as state:
            card = _reachable(state, gpu)
            if not card.hardware.model.time_slice_settable:
                first_line = time_slice_refusal(card.hardware.index, value).splitlines()[0]
                raise NotSupported(f"nvidia-smi exited with status {UNSUPPORTED_STATUS}: {first_line}")
            self._store.save(
                state.with_card(replace(card, settings=replace(card.settings, time_slice=value)))
            )

    def set_compute_mode(self, gpu: str, value: ComputeMode) -> None:
        with self._current() as state:
            card = _reachable(state, gpu)
            if card.mig_enabled:
                raise NotSupported(f"GPU {card.hardware.index} is in MIG mode, which fixes its compute mode")
            self._store.save(
                state.with_card(replace(card, settings=replace(card.settings, compute_mode=value)))
            )

    # What can happen to the machine.

    def reboot(self) -> None:
        with self._current() as state:
            self._store.save(state.restarted())

    def unload_driver(self) -> None:
        """It stays unloaded, through reboots too, until `load_driver`."""
        with self._current() as state:
            self._store.save(replace(state.restarted(), driver_loaded=False))

    def load_driver(self, version: str | None = None) -> None:
        if version and not re.fullmatch(r"[0-9]{1,4}(\.[0-9]{1,4}){1,2}", version):
            raise BadInput(Code.BAD_FLAG, f"{version!r} is not a driver version", "Write it like 580.95.05")
        with self._current() as state:
            version = version or state.driver_version
            if not state.driver_loaded or version != state.driver_version:
                self._store.save(replace(state.restarted(), driver_loaded=True, driver_version=version))

    def lose(self, gpu: str) -> None:
        """The card falls off the bus, until a reboot or a driver reload."""
        with self._current() as state:
            self._store.save(state.with_card(replace(_named(state, gpu), lost=True)))

    def set_processes(self, gpu: str, count: int) -> None:
        with self._current() as state:
            self._store.save(state.with_card(replace(_named(state, gpu), processes=count)))

    @contextmanager
    def _current(self) -> Iterator[MachineState]:
        """The state under the lock, brought up to date with what happened while nobody looked."""
        with self._store.locked():
            stored = state = self._store.load()
            if state is None:
                raise DriverUnavailable("No simulated cards are installed")
            if state.boot_id != (boot_id := self._boot_id()):
                state = replace(state.restarted(), boot_id=boot_id)
            for card in state.cards:
                if self._is_torn_down(card):
                    state = state.with_card(replace(card, settings=Settings()))
            if state is not stored:
                self._store.save(state)
            yield state

    def _is_torn_down(self, card: SimulatedCard) -> bool:
        if card.hardware.persistence_mode or card.processes or card.settings == Settings():
            return False
        return not self._store.has_clients(card.hardware.index)


def _find(state: MachineState, gpu: str) -> SimulatedCard | None:
    return next((card for card in state.cards if gpu in (card.hardware.uuid, str(card.hardware.index))), None)


def _named(state: MachineState, gpu: str) -> SimulatedCard:
    if card := _find(state, gpu):
        return card
    raise BadInput(
        Code.BAD_FLAG,
        f"There is no simulated GPU {gpu!r}",
        "Give an index or UUID from `gpudra fake-gpu show`",
    )


def _reachable(state: MachineState, gpu: str) -> SimulatedCard:
    require_driver(state)
    card = _find(state, gpu)
    if card is None:
        raise GpuLost(f"The driver knows no GPU {gpu}")
    require_present(card)
    return card


def require_driver(state: MachineState) -> None:
    if not state.driver_loaded:
        raise DriverUnavailable("NVML did not start: Driver Not Loaded")


def require_present(card: SimulatedCard) -> None:
    if card.lost:
        raise GpuLost(f"GPU {card.hardware.index} has fallen off the bus")
