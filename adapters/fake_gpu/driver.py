"""The driver of a simulated machine: what it answers its clients, refuses and forgets."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from adapters.fake_gpu.faults import Call, Fault
from adapters.fake_gpu.state import Hardware, MachineState, SimulatedCard
from adapters.fake_gpu.store import Store
from core.cards import ComputeMode, TimeSlice
from core.problems import BadInput, DriverUnavailable, NotSupported

# nvidia-smi's exit status for an operation that the card does not have.
UNSUPPORTED_STATUS = 3


def time_slice_refusal(index: int, value: TimeSlice) -> str:
    """What nvidia-smi prints on a Tesla P4."""
    return (
        f"Failed to set timeslice policy with value {value.value} for GPU {index} : Not Supported\n"
        "Failed to set timeslice for requested devices : Not Supported"
    )


class SimulatedDriver:
    """`gpu` arguments are a card's UUID or its index."""

    def __init__(self, store: Store, boot_id: Callable[[], str]) -> None:
        self._store = store
        self._boot_id = boot_id
        self.deadline_seconds = 15.0
        """How long the GPU port waits for a card that stalls or hangs."""
        self.on_change: Callable[[], None] = lambda: None
        """Called by whoever is in `await_state` and finds that the state has been saved."""
        self._revision_seen: object = None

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
        # The state is replaced whole, so only one that must be brought up to date needs the lock.
        if (state := self._store.load()) and self._brought_up_to_date(state) is state:
            return state
        with self._current() as state:
            return state

    def await_state(self, wanted: Callable[[MachineState], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while True:
            if (revision := self._store.revision()) != self._revision_seen:
                self._revision_seen = revision
                self.on_change()
            if (found := wanted(self.state())) or (left := deadline - time.monotonic()) <= 0:
                return found
            self._store.await_change(revision, left)
            if self._store.revision() == revision:
                return False

    # What a client of the driver can do. Faults are for the client to apply, through a Line.

    def card(self, gpu: str) -> SimulatedCard:
        return self.state().reachable(gpu)

    def attach(self, gpu: str) -> Callable[[], None]:
        """Open a card, as an NVML handle does. Returns the function that closes it."""
        with self._current() as state:
            return self._store.attach(state.reachable(gpu).hardware.index)

    def change(self, gpu: str, step: Callable[[SimulatedCard], SimulatedCard]) -> SimulatedCard:
        """Take one step, such as those of the module `mig`. Returns the card as it then is."""
        with self._current() as state:
            self._store.save(state.with_card(card := step(state.reachable(gpu))))
        return card

    def trip(self, gpu: str, call: Call) -> Fault | None:
        """The fault that this call meets, which is then counted. The one set last wins."""
        if not ((card := self.state().find(gpu)) and card.faults):
            return None
        with self._current() as state:
            card = state.find(gpu)
            fault = next((f for f in reversed(card.faults) if f.meets(call)), None) if card else None
            if card and fault and fault.times:
                faults = (replace(f, times=fault.times - 1) if f == fault else f for f in card.faults)
                self._store.save(state.with_card(replace(card, faults=tuple(faults))))
        return fault

    def await_mending(self, gpu: str, fault: Fault, seconds: float) -> bool:
        def mended(state: MachineState) -> bool:
            card = state.find(gpu)
            return not card or not any(other.call is fault.call and other.blocks for other in card.faults)

        return self.await_state(mended, seconds)

    def time_slice(self, gpu: str) -> TimeSlice:
        card = self.card(gpu)
        if not card.hardware.model.time_slice_readable:
            raise NotSupported(f"The time slice of GPU {card.hardware.index} cannot be read: Not Supported")
        return card.settings.time_slice

    def set_time_slice(self, gpu: str, value: TimeSlice) -> None:
        def step(card: SimulatedCard) -> SimulatedCard:
            if not card.hardware.model.time_slice_settable:
                first_line = time_slice_refusal(card.hardware.index, value).splitlines()[0]
                raise NotSupported(f"nvidia-smi exited with status {UNSUPPORTED_STATUS}: {first_line}")
            return replace(card, settings=replace(card.settings, time_slice=value))

        self.change(gpu, step)

    def set_compute_mode(self, gpu: str, value: ComputeMode) -> None:
        def step(card: SimulatedCard) -> SimulatedCard:
            if card.mig_enabled:
                raise NotSupported(f"GPU {card.hardware.index} is in MIG mode, which fixes its compute mode")
            return replace(card, settings=replace(card.settings, compute_mode=value))

        self.change(gpu, step)

    @contextmanager
    def _current(self) -> Iterator[MachineState]:
        """The state, under the lock."""
        with self._store.locked():
            if (stored := self._store.load()) is None:
                raise DriverUnavailable("No simulated cards are installed")
            if (state := self._brought_up_to_date(stored)) is not stored:
                self._store.save(state)
            yield state

    def _brought_up_to_date(self, state: MachineState) -> MachineState:
        """With what happened while nobody looked."""
        if state.boot_id != (boot_id := self._boot_id()):
            state = replace(state.restarted(), boot_id=boot_id)
        for card in filter(self._is_torn_down, state.cards):
            state = state.with_card(card.torn_down())
        return state

    def _is_torn_down(self, card: SimulatedCard) -> bool:
        if card.hardware.persistence_mode or card.all_processes or card == card.torn_down():
            return False
        return not self._store.has_clients(card.hardware.index)
