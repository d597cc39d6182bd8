"""The driver of a simulated machine: what it answers its clients, refuses and forgets."""

import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

from adapters.fake_gpu.faults import Call, InjectedFault
from adapters.fake_gpu.state import Hardware, MachineState, SimulatedGpu
from adapters.fake_gpu.store import Store
from core.errors import BadInput, DriverUnavailable, NotSupported
from core.model.gpu import ComputeMode, TimeSlice, Xid

# MERGED: The driver of a simulated machine: what it answers its clients, refuses and forgets.


# nvidia-smi's exit status for an operation that the GPU does not have.
UNSUPPORTED_STATUS = 3


def time_slice_refusal(index: int, value: TimeSlice) -> str:
    """What nvidia-smi prints on a Tesla P4."""
    return (
        f"Failed to set timeslice policy with value {value.value} for GPU {index} : Not Supported\n"
        "Failed to set timeslice for requested devices : Not Supported"
    )


class SimulatedDriver:
    """`gpu` arguments are a GPU's UUID or its index."""

    def __init__(self, store: Store, boot_id: Callable[[], str]) -> None:
        self._store = store
        self._boot_id = boot_id
        self.deadline_seconds = 15.0
        """How long the GPU port waits for a GPU that stalls or hangs."""
        self.on_change: Callable[[], None] = lambda: None
        """Called by whoever is in `await_state` and finds that the state has been saved."""
        self._revision_seen: object = None

    def install(self, gpus: tuple[Hardware, ...]) -> None:
        """Put these GPUs in the machine. If it has the same ones already, they keep their state."""
        with self._store.locked():
            try:
                state = self._store.load()
            except BadInput:
                state = None
            if not state or tuple(gpu.hardware for gpu in state.gpus) != gpus:
                self._store.save(MachineState(tuple(map(SimulatedGpu.installed, gpus)), self._boot_id()))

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

    def gpu(self, gpu_id: str) -> SimulatedGpu:
        return self.state().reachable(gpu_id)

    def attach(self, gpu_id: str) -> Callable[[], None]:
        """Open a GPU, as an NVML handle does. Returns the function that closes it."""
        with self._current() as state:
            return self._store.attach(state.reachable(gpu_id).hardware.index)

    def change(self, gpu_id: str, step: Callable[[SimulatedGpu], SimulatedGpu]) -> SimulatedGpu:
        """Take one step, such as those of the module `mig`. Returns the GPU as it then is."""
        with self._current() as state:
            self._store.save(state.with_gpu(gpu := step(state.reachable(gpu_id))))
        return gpu

    def trip(self, gpu_id: str, call: Call) -> InjectedFault | None:
        """The fault that this call meets, which is then counted. The one set last wins."""
        if not ((gpu := self.state().find(gpu_id)) and gpu.faults):
            return None
        with self._current() as state:
            gpu = state.find(gpu_id)
            fault = next((f for f in reversed(gpu.faults) if f.meets(call)), None) if gpu else None
            if gpu and fault and fault.times:
                faults = (replace(f, times=fault.times - 1) if f == fault else f for f in gpu.faults)
                self._store.save(state.with_gpu(replace(gpu, faults=tuple(faults))))
        return fault

    def await_mending(self, gpu_id: str, fault: InjectedFault, seconds: float) -> bool:
        def mended(state: MachineState) -> bool:
            gpu = state.find(gpu_id)
            return not gpu or not any(other.call is fault.call and other.blocks for other in gpu.faults)

        return self.await_state(mended, seconds)

    def time_slice(self, gpu_id: str) -> TimeSlice:
        gpu = self.gpu(gpu_id)
        if not gpu.hardware.model.time_slice_readable:
            raise NotSupported(f"The time slice of GPU {gpu.hardware.index} cannot be read: Not Supported")
        return gpu.settings.time_slice

    def set_time_slice(self, gpu_id: str, value: TimeSlice) -> None:
        def step(gpu: SimulatedGpu) -> SimulatedGpu:
            if not gpu.hardware.model.time_slice_settable:
                first_line = time_slice_refusal(gpu.hardware.index, value).splitlines()[0]
                raise NotSupported(f"nvidia-smi exited with status {UNSUPPORTED_STATUS}: {first_line}")
            return replace(gpu, settings=replace(gpu.settings, time_slice=value))

        self.change(gpu_id, step)

    def set_compute_mode(self, gpu_id: str, value: ComputeMode) -> None:
        def step(gpu: SimulatedGpu) -> SimulatedGpu:
            if gpu.mig_enabled:
                raise NotSupported(f"GPU {gpu.hardware.index} is in MIG mode, which fixes its compute mode")
            return replace(gpu, settings=replace(gpu.settings, compute_mode=value))

        self.change(gpu_id, step)

    @contextmanager
    def _current(self) -> Iterator[MachineState]:
        """The state, under the lock."""
        with self._store.locked():
            if (stored := self._store.load()) is None:
                raise DriverUnavailable("No simulated GPUs are installed")
            if (state := self._brought_up_to_date(stored)) is not stored:
                self._store.save(state)
            yield state

    def _brought_up_to_date(self, state: MachineState) -> MachineState:
        """With what happened while nobody looked."""
        if state.boot_id != (boot_id := self._boot_id()):
            state = replace(state.restarted(), boot_id=boot_id)
        for gpu in filter(self._is_torn_down, state.gpus):
            state = state.with_gpu(gpu.torn_down())
        return state

    def _is_torn_down(self, gpu: SimulatedGpu) -> bool:
        if gpu.hardware.persistence_mode or gpu.all_processes or gpu == gpu.torn_down():
            return False
        return not self._store.has_clients(gpu.hardware.index)


# MERGED: The simulated GPUs that one client holds open, and the Xids that it hears from them.


class Handles:
    def __init__(self, machine: SimulatedDriver) -> None:
        self.reopened = 0
        """How often a GPU has been opened again, and so may have forgotten its settings meanwhile."""
        self.closings = 0
        """How often it has been told which GPUs to close."""
        self._machine = machine
        self._lock = threading.Lock()
        self._detach: dict[str, Callable[[], None]] = {}
        self._closed: set[str] = set()
        self._unwanted: frozenset[str] = frozenset()
        self._heard: dict[str, int] = {}
        """By GPU, how many Xids the machine had had when this client last listened."""
        self._unread: list[Xid] = []

    def open(self, uuid: str, register: Callable[[], bool]) -> bool:
        """Whether its Xids can be heard. `register` is asked until it says yes."""
        if uuid in self._heard:
            return True
        registered = register()
        with self._lock:
            if uuid not in self._unwanted:
                self._attach(uuid)
                if registered:
                    self._heard.setdefault(uuid, self._machine.state().xid_count)
        return registered

    def holds(self, uuid: str) -> bool:
        return uuid in self._detach

    def close(self, uuids: Collection[str]) -> None:
        with self._lock:
            self.closings += 1
            for uuid in self._detach.keys() & uuids:
                self._detach.pop(uuid)()
                self._closed.add(uuid)
                self._heard.pop(uuid, None)

    def close_all(self) -> None:
        self.close(list(self._detach))

    def keep_closed(self, uuids: Collection[str]) -> None:
        self._unwanted = frozenset(uuids)
        self.close(uuids)

    def listen(self, state: MachineState) -> bool:
        """Whether there is anything to read."""
        first = state.xid_count - len(state.xids)
        with self._lock:
            self._unread += (
                xid
                for number, xid in enumerate(state.xids, first)
                if number >= self._heard.get(xid.uuid, state.xid_count)
            )
            self._heard = {uuid: max(count, state.xid_count) for uuid, count in self._heard.items()}
            return bool(self._unread)

    def read(self) -> list[Xid]:
        with self._lock:
            unread, self._unread = self._unread, []
        return unread

    def _attach(self, uuid: str) -> None:
        if uuid not in self._detach:
            self._detach[uuid] = self._machine.attach(uuid)
            self.reopened += uuid in self._closed
