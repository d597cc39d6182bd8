"""The MPS control daemons of one machine."""

from collections.abc import Mapping
from typing import Protocol

from core.errors import Problem
from core.model.container_edits import ContainerEdits
from core.model.mps import MpsDaemon


class MpsDaemons(Protocol):
    """Safe to call from any thread. Every call has a deadline, and one daemon never delays another.

    A daemon runs until `stop` or a reboot. It outlives the agent, and is started again if it dies.
    """

    def start(self, daemon: MpsDaemon) -> ContainerEdits:
        """Returns what its clients need, once it answers and its limits have been read back.

        A repeat is quick, and one with other values replaces the daemon. Raises Unreachable (MpsFailed) with
        the daemon's own error; the caller then calls `stop`.
        """

    def require_available(self) -> None:
        """Raises Unreachable (MpsFailed) if no daemon at all could start now. Cheap, and starts nothing."""

    def stop(self, name: str) -> None:
        """Ends it and removes its files. One that is not there is no error. Needs no GPU driver."""

    def daemons(self) -> Mapping[str, Problem | None]:
        """Every daemon that was started and not stopped, by name, with why it is down if it is."""

    def close(self) -> None:
        """For an agent that is ending."""
