"""Starts sessions, without piling up processes on a machine where NVML will not start."""

from collections.abc import Sequence

from adapters.nvml.child import Child
from adapters.nvml.deadlines import Deadlines
from adapters.nvml.installation import Installation
from adapters.nvml.session import Session
from core.problems import DriverUnavailable


class Launcher:
    def __init__(self, command: Sequence[str], deadlines: Deadlines) -> None:
        self._command = command
        self._deadlines = deadlines
        self._failed: Session | None = None

    def start(self, installation: Installation) -> Session:
        """Raises DriverUnavailable."""
        session = self._reusable(installation) or Session(Child(self._command), installation, self._deadlines)
        self._failed = session
        try:
            session.refresh()
        except DriverUnavailable:
            if session.spoiled:
                session.child.end()
            raise
        self._failed = None
        return session

    def close(self) -> None:
        if self._failed:
            self._failed.child.end()

    def _reusable(self, installation: Installation) -> Session | None:
        """A node can wait days for its driver, and asking again costs far less than a new process."""
        failed = self._failed
        if failed and not failed.spoiled and failed.installation == installation:
            return failed
        self.close()
        if failed and not failed.child.exited:
            raise DriverUnavailable("The last attempt to start NVML is still stuck in the kernel")
        return None
