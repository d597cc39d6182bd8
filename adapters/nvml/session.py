"""One child process, in which NVML sees and holds one card."""

from typing import Any

from adapters.nvml.child import Child
from adapters.nvml.deadlines import Deadlines
from adapters.nvml.device import Device
from adapters.nvml.errors import Absent
from adapters.nvml.events import EventSet
from adapters.nvml.installation import Installation
from adapters.nvml.kernel import CardInformation, Kernel
from core.problems import Code, GpuLost, Unreachable

_START_EVEN_WITHOUT_CARDS = 1

Address = str | int
"""A card's PCI address, or its index in NVML if the kernel lists no cards."""


class Hidden(Unreachable):
    """The card is not meant for this container, as when several test nodes share a machine's cards."""


class Excluded(Hidden):
    """The kernel module has been told to leave the card alone."""


def start_nvml(child: Child, installation: Installation, about: str, seconds: float) -> None:
    """This opens every card that the process can see, and leaves out those that will not open."""
    child.call("load", str(installation.library), about=about, seconds=seconds)
    child.call("nvmlInitWithFlags", _START_EVEN_WITHOUT_CARDS, about=about, seconds=seconds)


class Session:
    def __init__(
        self, child: Child, address: Address, index: int, installation: Installation, deadlines: Deadlines
    ) -> None:
        self.child = child
        self.index = index
        self.installation = installation
        self.information = CardInformation()
        self.events = EventSet(child, deadlines)
        self._address = address
        self._deadlines = deadlines
        self._handle = 0

    @property
    def _about(self) -> str:
        return describe_address(self._address, self.index)

    def isolate(self, kernel: Kernel) -> None:
        """Learn from the kernel which node is the card's, and hide the others if that is allowed."""
        if not isinstance(self._address, str):
            return
        self._call("ping")  # A process that is slow to start must not pass for a card that blocks the read.
        if not (text := self._call("read", str(kernel.information_file(self._address)))):
            raise GpuLost(f"{self._about} has left the bus, or has been taken from the driver")
        self.information = CardInformation.parse(text)
        if self.information.excluded:
            raise Excluded(Code.GPU_HIDDEN, f"{self._about} is excluded", "Nothing is needed")
        if self.information.minor is not None:
            self._call("isolate", self.information.minor, str(kernel.parameters_file))

    def open(self) -> None:
        start_nvml(self.child, self.installation, self._about, self._deadlines.start_seconds)
        self.look_up(self._deadlines.start_seconds)

    def look_up(self, seconds: float) -> None:
        """Unlike a query, this has no harmless way to fail."""
        by = "PciBusId" if isinstance(self._address, str) else "Index"
        try:
            reply = self.child.call(
                f"nvmlDeviceGetHandleBy{by}", self._address, about=self._about, seconds=seconds
            )
        except Absent:
            raise self._why_left_out() from None
        self._handle = reply["handle"]

    def device(self) -> Device:
        return Device(self.child, self.index, self._handle, self._deadlines.card_seconds)

    def _why_left_out(self) -> Unreachable:
        node = f"/dev/nvidia{self.information.minor}"
        if self.information.minor is None or self._call("may_open", node):
            return GpuLost(f"{self._about} is known to the kernel, but will not open")
        cause = f"The GPU at {self._address} is left out, since gpudra may not open {node}"
        return Hidden(Code.GPU_HIDDEN, cause, "If this node should offer it, give gpudra that device")

    def _call(self, function: str, *args: object) -> Any:
        return self.child.call(function, *args, about=self._about, seconds=self._deadlines.start_seconds)


def describe_address(address: Address, index: int) -> str:
    return f"GPU {index} at {address}" if isinstance(address, str) else f"GPU {index}"
