"""Runs a simulated MPS control daemon as a process. mps-control.sh starts it, and is its client.

Usage: python -m adapters.fake_gpu.mps_daemon MACHINE_DIRECTORY -f [-multiuser-server]
"""

import errno
import os
import re
import signal
import stat
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from adapters.fake_gpu.mps import NO_DAEMON, ControlDaemon, MpsFault
from adapters.fake_gpu.mps_program import KILL, read_fault
from adapters.fake_gpu.store import DiskStore
from core.errors import GpudraError

_MULTI_USER = {"-multiuser-server"}
_REQUEST = re.compile(r"(answer\.\w+) (.*)\n")
_PATIENCE_SECONDS = 5
_POLL_SECONDS = 0.1


def main(directory: Path, flags: set[str]) -> None:
    if flags - _MULTI_USER != {"-f"}:
        sys.exit(NO_DAEMON)
    if not (state := DiskStore(directory).load()):
        sys.exit("Failed to start: no simulated GPUs are installed")
    while read_fault(directory) is MpsFault.HANGS:
        time.sleep(_POLL_SECONDS)
    uuids = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
    multi_user = bool(flags & _MULTI_USER)
    daemon = ControlDaemon(state, uuids, multi_user, read_fault(directory), server_pid=os.getpid() + 1)
    _serve(daemon, Path(os.environ["CUDA_MPS_PIPE_DIRECTORY"]))


def _serve(daemon: ControlDaemon, pipe: Path) -> None:
    control = pipe / "control"
    if control.exists():
        sys.exit("An instance of this daemon is already running")
    (pipe / "nvidia-cuda-mps-control.pid").write_text(f"{os.getpid()}\n")
    os.umask(0)
    os.mkfifo(control, 0o666)
    print(f"Starting control daemon using socket {control}", flush=True)
    # The FIFO is opened for writing too, or it would reach end of file after each client.
    with os.fdopen(os.open(control, os.O_RDWR), errors="replace") as lines:
        for request in filter(None, map(_REQUEST.fullmatch, lines)):
            fifo, command = pipe / request[1], request[2]
            if command.split()[:1] in (["quit"], [KILL]):
                break
            threading.Thread(target=_send, args=(fifo, daemon.answer(command)), daemon=True).start()
        control.unlink()
        _send(fifo, "")
    if command == KILL:
        signal.raise_signal(signal.SIGKILL)


def _send(fifo: Path, answer: str) -> None:
    """Write an answer, but only to a FIFO: any client may put anything into the pipe directory."""
    with suppress(OSError), os.fdopen(_await_reader(fifo), "w") as writer:
        if answer and stat.S_ISFIFO(os.fstat(writer.fileno()).st_mode):
            print(answer, file=writer)


def _await_reader(fifo: Path) -> int:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return os.open(fifo, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        except OSError as error:
            if error.errno != errno.ENXIO or time.monotonic() > deadline:
                raise
        time.sleep(0.002)


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), set(sys.argv[2:]))
    except GpudraError as error:
        sys.exit(error.problem.cause)
