"""Runs one MPS control daemon as a process, and sends commands to it."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from adapters.mps.protocol import DaemonFiles
from core.model.container_edits import ContainerEdits
from core.model.mps import MpsDaemon, MpsFailed

_PDEATHSIG_EXEC = (sys.executable, "-I", "-S", str(Path(__file__).with_name("pdeathsig_exec.py")))
_ANSWER_SECONDS = 10
_EXIT_SECONDS = 2
_PROBE_SECONDS = 15
# A restart ends the daemon's clients, so one that is only slow must not be taken for hung.
_MAX_MISSED_PROBES = 4
_MAX_QUOTED_CHARACTERS = 300
_MAX_LOG_BYTES = 1024**2


class ControlProgram(Protocol):
    """Stands for a driver's `nvidia-cuda-mps-control`. Only this differs between real and simulated GPUs."""

    def epoch(self) -> str:
        """Return a value that changes when the driver goes or is replaced. Every process sees the same."""

    def driver_version(self) -> str:
        """Return the version of the driver that is loaded, which may be empty if none is."""

    def require_installed(self) -> None:
        """Raise MpsFailed if the program is not installed."""

    def command(self, shm: Path) -> Sequence[str]:
        """Return the command that runs the program with `shm` as its /dev/shm. Raises GpudraError.

        The caller adds arguments and CUDA's environment variables.
        """

    def client_edits(self) -> ContainerEdits:
        """Return what a container needs in order to run the program, beyond the driver's own edits."""


class ControlClient:
    """Sends commands to one daemon, by running the control program as a client."""

    def __init__(self, command: Sequence[str], files: DaemonFiles) -> None:
        self.command = command
        # A CUDA variable that was meant for something else would become a default of the daemon.
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("CUDA_")} | {
            "LC_ALL": "C",
            "CUDA_MPS_PIPE_DIRECTORY": str(files.pipe),
            "CUDA_MPS_LOG_DIRECTORY": str(files.logs),
        }

    def ask(self, line: str, seconds: float = _ANSWER_SECONDS) -> str:
        """Send one command, and return the daemon's answer. Raises MpsFailed."""
        pipes = subprocess.PIPE
        client = subprocess.Popen(
            self.command, stdin=pipes, stdout=pipes, stderr=subprocess.STDOUT, env=self.env, process_group=0
        )
        try:
            output, _ = client.communicate(f"{line}\n".encode(), seconds)
        except subprocess.TimeoutExpired:
            _kill_group(client)
            threading.Thread(target=client.communicate, name="reaper", daemon=True).start()
            raise MpsFailed(f"The MPS daemon did not answer {line} within {seconds:g} s") from None
        answer = output.decode(errors="replace").strip()
        if client.returncode:
            raise MpsFailed(f"The MPS daemon did not answer {line}: {_last_line(answer)}")
        return answer


class DaemonProcess:
    """Starts, watches and ends one run of a daemon. The process dies with the thread that starts it."""

    def __init__(self, daemon: MpsDaemon, command: Sequence[str], files: DaemonFiles) -> None:
        self.control = ControlClient(command, files)
        self._files = files
        self._logs = files.output, files.logs / "control.log", files.logs / "server.log"
        self._probed_at = time.monotonic()
        self._missed_probes = 0
        files.clear_pipe()
        for log in self._logs:
            log.unlink(missing_ok=True)
        flags = ("-f", "-multiuser-server") if daemon.multi_user else ("-f",)
        with files.output.open("ab") as output:
            self._process = subprocess.Popen(
                (*_PDEATHSIG_EXEC, str(os.getpid()), *command, *flags),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=self.control.env | {"CUDA_VISIBLE_DEVICES": ",".join(daemon.uuids)},
                process_group=0,
            )

    def require_alive(self) -> None:
        if (status := self._process.poll()) is not None:
            raise MpsFailed(f"The MPS daemon {describe_exit(status, *self._logs[:2])}")

    def require_responsive(self) -> None:
        """Probe the daemon when that is due. Raises MpsFailed if it hangs, as its new clients would too."""
        if time.monotonic() - self._probed_at < _PROBE_SECONDS:
            return
        try:
            with suppress(OSError):  # A probe that cannot be started says nothing of the daemon.
                self.control.ask("get_server_list", _ANSWER_SECONDS)
                self._missed_probes = 0
        except MpsFailed as error:
            self._missed_probes += 1
            if self._missed_probes == _MAX_MISSED_PROBES:
                cause = f"{error.problem.cause}, {_MAX_MISSED_PROBES} times in a row, and was ended as hung"
                raise MpsFailed(cause) from error
        self._probed_at = time.monotonic()

    def trim_logs(self) -> None:
        """Empty each log that is too big. Every client adds lines, and a shared daemon may run for months."""
        for log in self._logs:
            with suppress(OSError):
                if log.stat().st_size > _MAX_LOG_BYTES:
                    os.truncate(log, 0)

    def end(self) -> None:
        """End the daemon and its servers. `quit` waits for clients, so whatever remains is soon killed."""
        if self._process.poll() is None:
            with suppress(MpsFailed, OSError, subprocess.TimeoutExpired):
                self.control.ask("quit", _EXIT_SECONDS)
                self._process.wait(_EXIT_SECONDS)
        _kill_group(self._process)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        self._files.clear_pipe()


def describe_exit(status: int, *logs: Path) -> str:
    """Say how a process ended, with the last line of the first log that has any."""
    if status < 0:
        return f"was ended by signal {-status}"
    words = next(filter(None, (_last_line(_text(log)) for log in logs)), None)
    return f"exited with status {status}" + (f": {words}" if words else "")


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2][:_MAX_QUOTED_CHARACTERS].rstrip(". ")


def _text(log: Path) -> str:
    with suppress(OSError):
        return log.read_text(errors="replace")
    return ""


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
