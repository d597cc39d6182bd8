"""The rules of a simulated machine: what its driver answers, refuses and forgets."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from adapters.fake_gpu.carving import recarve
from adapters.fake_gpu.faults import Call, Failure, Fault, call_named
from adapters.fake_gpu.health import struck
from adapters.fake_gpu.state import Hardware, MachineState, MigInstance, Settings, SimulatedCard
from adapters.fake_gpu.store import Store
from core.cards import ComputeMode, TimeSlice, Xid
from core.problems import BadInput, Code, DriverUnavailable, NotSupported, Refusal

_XIDS_KEPT = 256
_HIGHEST_XID = 999
_CLIENT_POLL_SECONDS = 0.05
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
        self.deadline_seconds = 15.0
        """How long the GPU port waits for a card that stalls or hangs."""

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

    def await_state(self, wanted: Callable[[MachineState], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while True:
            revision = self._store.revision()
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

    # What can happen to one card.

    def partition(self, gpu: str, profiles: Sequence[str] | None) -> None:
        """An administrator gives it just these partitions, keeping those that stay. None switches MIG off."""
        self._alter(gpu, lambda card: recarve(card, profiles))

    def set_processes(self, gpu: str, count: int, instance_id: int | None = None) -> None:
        def step(card: SimulatedCard) -> SimulatedCard:
            if instance_id is None:
                return replace(card, processes=count)
            return card.with_instance(replace(_instance(card, instance_id), processes=count))

        self._alter(gpu, step)

    def xid(self, gpu: str, number: int, instance_id: int | None = None) -> None:
        """The driver reports an error, and the card suffers what a real one would."""
        if not 0 < number <= _HIGHEST_XID:
            raise BadInput(
                Code.BAD_FLAG, f"{number} is not an Xid", f"Give a number from 1 to {_HIGHEST_XID}"
            )
        with self._current() as state:
            card = state.named(gpu)
            state.require_driver()
            xid = Xid(
                card.hardware.uuid, number, None if instance_id is None else _instance(card, instance_id).id
            )
            state = replace(state, xids=(*state.xids, xid)[-_XIDS_KEPT:], xid_count=state.xid_count + 1)
            self._store.save(state.with_card(struck(card, number, confined=instance_id is not None)))

    def lose(self, gpu: str) -> None:
        """The card falls off the bus without an Xid, until a reset, a reboot or a driver reload."""
        self._alter(gpu, lambda card: replace(card, lost=True))

    def wear_out(self, gpu: str) -> None:
        """The card runs out of spare memory rows, until `mend`."""
        self._alter(gpu, lambda card: replace(card, worn_out=True))

    def reset(self, gpu: str, wait_seconds: float = 0) -> None:
        """Refused if the card is still in use after the wait. A lost card's users cannot hold it up."""
        deadline = time.monotonic() + wait_seconds
        while True:
            with self._current() as state:
                card, overdue = state.named(gpu), time.monotonic() >= deadline
                in_use = card.all_processes or self._store.has_clients(card.hardware.index)
                if not in_use or (overdue and card.lost):
                    self._store.save(replace(state.with_card(card.reset()), resets=state.resets + 1))
                    return
            if overdue:
                raise _not_reset(card)
            time.sleep(_CLIENT_POLL_SECONDS)

    def fail(
        self, gpu: str, call: str, failure: str = Failure.ERROR, times: int | None = None, seconds: float = 0
    ) -> None:
        """Make a call go wrong, `times` times or until `mend`. `seconds` is the length of a stall."""
        fault = Fault.checked(call, failure, times, seconds)
        self._alter(gpu, lambda card: replace(card, faults=(*_others(card, fault.call), fault)))

    def mend(self, gpu: str, call: str | None = None) -> None:
        """Clear one call's fault, or all the card's faults and its worn memory. A blocked call goes on."""
        if call is None:
            self._alter(gpu, lambda card: replace(card, faults=(), worn_out=False))
        else:
            self._alter(gpu, lambda card: replace(card, faults=_others(card, call_named(call))))

    def _alter(self, gpu: str, step: Callable[[SimulatedCard], SimulatedCard]) -> None:
        with self._current() as state:
            self._store.save(state.with_card(step(state.named(gpu))))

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
        if card.hardware.persistence_mode or card.all_processes or card.settings == Settings():
            return False
        return not self._store.has_clients(card.hardware.index)


def _others(card: SimulatedCard, call: Call) -> tuple[Fault, ...]:
    return tuple(fault for fault in card.faults if fault.call is not call)


def _instance(card: SimulatedCard, instance_id: int) -> MigInstance:
    if instance := card.instance(instance_id):
        return instance
    known = ", ".join(f"{instance.id} ({instance.profile})" for instance in card.mig_instances)
    cause = f"GPU {card.hardware.index} has no GPU instance {instance_id}"
    raise BadInput(Code.BAD_FLAG, cause, f"It has {known or 'none'}")


def _not_reset(card: SimulatedCard) -> Refusal:
    cause = f"GPU {card.hardware.index} cannot be reset: In use by another client"
    if card.all_processes:
        return Refusal(Code.GPU_IN_USE, cause, "End its processes first")
    return Refusal(
        Code.GPU_IN_USE, cause, "The agent holds every card that it offers, so cordon this one first"
    )
