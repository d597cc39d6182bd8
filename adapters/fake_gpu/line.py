"""A client's calls to one simulated card, with the faults that have been set on it."""

import time
from collections.abc import Callable
from typing import TypeVar

from adapters.fake_gpu.driver import SimulatedDriver
from adapters.fake_gpu.faults import Call, Denied, Failure, Fault, Status
from adapters.fake_gpu.health import has_recovery_action
from adapters.fake_gpu.state import SimulatedCard
from core.driver_versions import PROFILES_WITH_MIG_OFF, is_older
from core.problems import GpuCallFailed, GpuLost, NotSupported

_STATUSES = {
    Failure.ERROR: Status.UNKNOWN,
    Failure.NO_PERMISSION: Status.NO_PERMISSION,
    Failure.IN_USE: Status.IN_USE,
}

_Value = TypeVar("_Value")


class Hung(GpuCallFailed):
    def __init__(self, index: int, call: Call) -> None:
        remedy = "Look for an Xid in the kernel log, then reset the card or reboot"
        super().__init__(f"GPU {index} did not answer {call} in time", remedy)


class Line:
    """Made for one operation, whose calls share a deadline."""

    def __init__(self, machine: SimulatedDriver, card: SimulatedCard, seconds: float) -> None:
        self.card = card
        """As it was after the last change."""
        self.uuid, self.index = card.hardware.uuid, card.hardware.index
        self._machine = machine
        self._deadline = time.monotonic() + seconds

    def call(self, call: Call) -> None:
        """Raises, or takes its time, if the call has a fault."""
        if call is Call.MIG_PROFILES:
            self._require_profiles()
        if call is Call.RECOVERY_ACTION and not has_recovery_action(self._machine.state().driver_version):
            raise Denied(self.index, call, Status.INVALID_ARGUMENT)
        if not self.card.faults or not (fault := self._machine.trip(self.uuid, call)):
            return
        if fault.blocks:
            self._wait(call, fault)
        elif fault.failure is Failure.NOT_SUPPORTED:
            raise NotSupported(f"GPU {self.index} failed {call}: Not Supported")
        else:
            raise Denied(self.index, call, _STATUSES[fault.failure])

    def open(self) -> None:
        try:
            self.call(Call.OPEN)
        except (Denied, NotSupported):
            where = f"GPU {self.index} at {self.card.hardware.pci_bus_id}"
            raise GpuLost(f"{where} is known to the kernel, but will not open") from None

    def ask(self, call: Call, answer: _Value) -> _Value | None:
        """`answer`, or None if the card will not give it."""
        try:
            self.call(call)
        except (Denied, NotSupported):
            return None
        return answer

    def change(self, call: Call, step: Callable[[SimulatedCard], SimulatedCard]) -> None:
        self.call(call)
        self.card = self._machine.change(self.uuid, step)

    def _require_profiles(self) -> None:
        if not self.card.mig_enabled and is_older(
            self._machine.state().driver_version, PROFILES_WITH_MIG_OFF
        ):
            raise NotSupported(f"GPU {self.index} lists no MIG profile")
        self.call(Call.MEMORY)  # NVML names profiles by their share of it.

    def _wait(self, call: Call, fault: Fault) -> None:
        patience = self._deadline - time.monotonic()
        ends = fault.failure is Failure.STALL and fault.seconds <= patience
        if (
            not self._machine.await_mending(self.uuid, fault, fault.seconds if ends else patience)
            and not ends
        ):
            raise Hung(self.index, call)
