"""Finds and runs the programs that come with the driver."""

import os
import signal
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from adapters.nvml.root import File, Root
from core.problems import GpuCallFailed

_FOLDERS = (
    *("/", "/usr/bin", "/usr/sbin", "/bin", "/sbin", "/usr/local/bin", "/usr/local/sbin"),
    "/opt/bin",  # Flatcar
    "/usr/libexec/nvidia/tesla/bin",  # Bottlerocket
    "/usr/lib/nvidia/current",  # Debian
    "/usr/lib/nvidia/tesla*",
    "/run/current-system/sw/bin",  # NixOS
    "/home/kubernetes/bin/nvidia/bin",  # GKE
    "/var/lib/nvidia/bin",  # Container-Optimized OS
)
_MOST_QUOTED_CHARACTERS = 200


@dataclass(frozen=True)
class Outcome:
    status: int
    output: str
    """Both streams, since NVIDIA's programs report errors on either."""

    def __str__(self) -> str:
        ending = (
            f"was ended by signal {-self.status}" if self.status < 0 else f"exited with status {self.status}"
        )
        first_line = self.output.strip().partition("\n")[0][:_MOST_QUOTED_CHARACTERS].rstrip(". ")
        return f"{ending}: {first_line}" if first_line else ending


class NotStarted(GpuCallFailed):
    def __init__(self, program: str | Path, reason: str | None) -> None:
        super().__init__(
            f"{program} cannot be run: {reason}",
            "Check that it is executable, on a mount without noexec, and that its ELF interpreter is here",
        )


class TimedOut(GpuCallFailed):
    def __init__(self, program: str | Path, seconds: float) -> None:
        super().__init__(f"{Path(program).name} did not finish within {seconds:g} s")


def find_program(root: Root, name: str) -> File | None:
    return root.first(root.directories(_FOLDERS), name)


def in_root(root: Path, *argv: str) -> tuple[str, ...]:
    """Return a command that runs this one with `root` as its `/`."""
    return argv if root == Path("/") else ("chroot", str(root), *argv)


def run(argv: Sequence[str | Path], seconds: float) -> Outcome:
    """Raises GpuCallFailed if the program cannot be started or does not end in time."""
    process = _start(argv)
    try:
        output, _ = process.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        # Not waited for here, because a process that is stuck in the driver cannot die.
        threading.Thread(target=process.communicate, name="reaper", daemon=True).start()
        raise TimedOut(argv[0], seconds) from None
    return Outcome(process.returncode, output.decode(errors="replace"))


def _start(argv: Sequence[str | Path]) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**os.environ, "LC_ALL": "C"},
            start_new_session=True,
        )
    except OSError as error:
        raise NotStarted(argv[0], error.strerror) from error
