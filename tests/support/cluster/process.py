"""A long-running program inside a sandbox, handled from outside."""

import os
import signal
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from .commands import Argv
from .waiting import Hopeless, wait_for

# Holds the program back until its pid is known, since it might exit before it could be found.
GATE = ("/bin/sh", "-c", 'read -r _; exec "$@" </dev/null', "gate")


class Process:
    """`pid` is the program itself. Its parent, nsenter, passes on the exit status but no signals."""

    def __init__(self, enter: Argv, argv: Argv, env: Mapping[str, str], log_file: Path) -> None:
        self.name = log_file.stem
        self._log_file = log_file
        with log_file.open("ab") as log:
            self._log_start = log.tell()
            self._parent = subprocess.Popen(
                [*enter, *GATE, *argv],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=env,
                start_new_session=True,
            )
        assert self._parent.stdin
        with self._parent.stdin:
            self.pid = wait_for(self._find_pid, f"{self.name} to start", interval=0.005)

    @property
    def alive(self) -> bool:
        return self._parent.poll() is None

    def log(self) -> str:
        """Output since this process started. The file also has that of earlier ones of the same name."""
        return self._log_file.read_bytes()[self._log_start :].decode(errors="replace")

    def send_signal(self, number: int) -> None:
        if self.alive:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def wait(self, timeout: float = 30) -> int:
        """Return the exit status, which is minus the signal's number if one ended the program."""
        self._parent.send_signal(signal.SIGCONT)  # nsenter stops itself when its child is stopped.
        return self._parent.wait(timeout)

    def terminate(self, timeout: float = 30) -> int:
        self.send_signal(signal.SIGTERM)
        return self.wait(timeout)

    def kill(self) -> int:
        self.send_signal(signal.SIGKILL)
        return self.wait()

    def require_alive(self) -> None:
        """For use in a `wait_for` condition, to stop waiting for a program that has exited."""
        if not self.alive:
            raise Hopeless(f"{self.name} exited with {self._parent.returncode}:\n{self.log()[-2000:]}")

    def _find_pid(self) -> int | None:
        self.require_alive()
        return child_of(self._parent.pid)


def child_of(parent: int) -> int | None:
    return next(children_of(parent), None)


def children_of(parent: int) -> Iterator[int]:
    """Newest first."""
    for pid in sorted((int(entry.name) for entry in Path("/proc").glob("[0-9]*")), reverse=True):
        with suppress(OSError):
            after_name = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2]
            if int(after_name.split()[1]) == parent:
                yield pid
