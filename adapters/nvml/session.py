"""One child process, and the cards that it holds."""

from typing import Any

from adapters.nvml.child import Child
from adapters.nvml.deadlines import Deadlines
from adapters.nvml.device import Device
from adapters.nvml.errors import Interrupted
from adapters.nvml.events import EventSet
from adapters.nvml.installation import Installation
from core.problems import DriverUnavailable, GpudraError

_START_EVEN_WITHOUT_CARDS = 1


class Session:
    def __init__(self, child: Child, installation: Installation, deadlines: Deadlines) -> None:
        self.child = child
        self.installation = installation
        self.events = EventSet(child, deadlines.card_seconds)
        self.count = 0
        self.version: str | None = None
        self.cuda_version: tuple[int, int] | None = None
        self._deadlines = deadlines
        self._started = False
        self._holds_unwanted_card = False
        self._handles: dict[int, int] = {}
        self._uuids: dict[int, str] = {}

    @property
    def spoiled(self) -> bool:
        """NVML can neither cancel a call nor close one card, so only ending the process cures this."""
        return self._holds_unwanted_card or self.child.missed_deadline or not self.child.alive

    def refresh(self) -> None:
        """Count the cards. While there are none NVML is restarted each time, so that it looks again."""
        if self.count:
            self.count = self._essential("nvmlDeviceGetCount", seconds=self._deadlines.card_seconds)
            return
        try:
            self._start()
        except Interrupted as error:
            raise DriverUnavailable(error.problem.cause) from error

    def attach(self, index: int) -> tuple[Device, str]:
        """Also checks that a card attached before is still there. Returns its UUID too."""
        if not (device := self._device(index)) or not device.check():
            device = self._open(index)
        if index not in self._uuids:
            self._uuids[index] = device.call("nvmlDeviceGetUUID")
        return device, self._uuids[index]

    def device(self, uuid: str) -> Device | None:
        indexes = (index for index, known in list(self._uuids.items()) if known == uuid)
        return next(filter(None, map(self._device, indexes)), None)

    def give_up(self, index: int) -> str | None:
        """Stop using a card. Returns its UUID, if it ever told."""
        if self._handles.pop(index, None) is not None:
            self._holds_unwanted_card = True
        return self._uuids.get(index)

    def _device(self, index: int) -> Device | None:
        handle = self._handles.get(index)
        return None if handle is None else Device(self.child, index, handle, self._deadlines.card_seconds)

    def _open(self, index: int) -> Device:
        """Unlike a query, this has no harmless way to fail."""
        seconds = self._deadlines.card_seconds if index in self._handles else self._deadlines.attach_seconds
        reply = self.child.call("nvmlDeviceGetHandleByIndex", index, about=f"GPU {index}", seconds=seconds)
        self._handles[index] = reply["handle"]
        device = Device(self.child, index, reply["handle"], self._deadlines.card_seconds)
        device.check()
        return device

    def _start(self) -> None:
        if self._started:
            self._started = False
            self._optional("nvmlShutdown")
        seconds = self._deadlines.start_seconds
        self._essential("load", str(self.installation.library), seconds=seconds)
        self._essential("nvmlInitWithFlags", _START_EVEN_WITHOUT_CARDS, seconds=seconds)
        self._started = True
        self.version = self._optional("nvmlSystemGetDriverVersion") or None
        cuda = self._optional("nvmlSystemGetCudaDriverVersion")
        self.cuda_version = (cuda // 1000, cuda % 1000 // 10) if cuda else None
        self.count = self._essential("nvmlDeviceGetCount", seconds=seconds)

    def _essential(self, function: str, *args: object, seconds: float) -> Any:
        try:
            return self.child.call(function, *args, about="NVML", seconds=seconds)
        except (Interrupted, DriverUnavailable):
            raise
        except GpudraError as error:
            raise DriverUnavailable(error.problem.cause) from error

    def _optional(self, function: str) -> Any:
        try:
            return self._essential(function, seconds=self._deadlines.card_seconds)
        except DriverUnavailable:
            return None
