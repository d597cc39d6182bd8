"""Declares the MPS control daemons of one machine."""

from collections.abc import Mapping
from typing import Protocol

from core.errors import Problem
from core.model.container_edits import ContainerEdits
from core.model.mps import MpsDaemon


class MpsDaemons(Protocol):
    """Starts and stops MPS control daemons.

    It is safe to call from any thread. Every call has a deadline, and one daemon never delays another.

    A daemon runs until `stop` or a reboot. It outlives the agent, and is started again if it dies.
    """

    def start(self, daemon: MpsDaemon) -> ContainerEdits:
        """Start a daemon, and return what its clients need once it answers and its limits are read back.

        A repeat is quick, and one with other values replaces the daemon. Raises Unreachable (MpsFailed) with
        the daemon's own error; the caller then calls `stop`.
        """

    def require_available(self) -> None:
        """Raise Unreachable (MpsFailed) if no daemon could start now. This is cheap, and starts nothing."""

    def stop(self, name: str) -> None:
        """End a daemon and remove its files. It needs no GPU driver, and a missing daemon is no error."""

    def daemons(self) -> Mapping[str, Problem | None]:
        """Return every daemon that was started and not stopped, by name, with why it is down if it is."""

    def close(self) -> None:
        """Tell the adapter that the agent is ending. The daemons keep running."""
