"""The agent's end of the pipes to one child process. worker.py is the other end, and has the protocol."""

import itertools
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import IO, Any, cast

from adapters.nvml.errors import Crashed, Hung, from_nvml
from core.problems import DriverUnavailable

# -P keeps the worker's folder off its import path.
WORKER_COMMAND = (sys.executable, "-P", str(Path(__file__).with_name("worker.py")))

# Closing a card takes a moment. A process that is stuck in the kernel outlasts any wait.
_EXIT_SECONDS = 2


class Child:
    """Any number of threads may call at once."""

    def __init__(self, command: Sequence[str]) -> None:
        self._process = _spawn(command)
        self._requests = cast(IO[bytes], self._process.stdin)
        self._ids = itertools.count()
        self._lock = threading.Lock()
        self._unanswered: dict[int, SimpleQueue[dict[str, Any] | None]] = {}
        self._listener = threading.Thread(target=self._listen, name="nvml-replies", daemon=True)
        self._listener.start()

    @property
    def alive(self) -> bool:
        return not self._requests.closed

    @property
    def exited(self) -> bool:
        return self._process.returncode is not None

    def call(self, function: str, *args: object, about: str, seconds: float) -> Any:
        """`about` begins the cause of any error, as in "GPU 0"."""
        inbox = self._send(function, args)
        try:
            reply = inbox.get(timeout=max(seconds, 0))
        except Empty:
            raise Hung(f"{about} did not answer {function} in time") from None
        if reply is None:
            raise Crashed(f"{about} did not answer {function}: the NVML process {self._fate()}")
        if "code" in reply:
            raise from_nvml(reply["code"], f"{about} failed {function}: {reply['error']}")
        return reply["result"]

    def kill(self) -> None:
        """The kernel closes whatever the process and its programs held. This does not wait for that."""
        if not self.exited:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def end(self) -> None:
        self.kill()
        self._listener.join(_EXIT_SECONDS)
        self._hang_up()

    def _send(self, function: str, args: Sequence[object]) -> SimpleQueue[dict[str, Any] | None]:
        inbox: SimpleQueue[dict[str, Any] | None] = SimpleQueue()
        with self._lock:
            number = next(self._ids)
            self._unanswered[number] = inbox
            try:
                line = json.dumps({"id": number, "call": function, "args": args}) + "\n"
                self._requests.write(line.encode())
                self._requests.flush()
            except (OSError, ValueError):
                inbox.put(None)
        return inbox

    def _listen(self) -> None:
        with cast(IO[bytes], self._process.stdout) as replies, suppress(ValueError, LookupError, TypeError):
            for reply in map(json.loads, replies):
                with self._lock:
                    self._unanswered.pop(reply["id"]).put(reply)
        self.kill()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        self._hang_up()
        self._process.wait()

    def _hang_up(self) -> None:
        with self._lock:
            with suppress(OSError):
                self._requests.close()
            while self._unanswered:
                self._unanswered.popitem()[1].put(None)

    def _fate(self) -> str:
        status = self._process.returncode
        if status is None:
            return "ended"
        return f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"


def _spawn(command: Sequence[str]) -> subprocess.Popen[bytes]:
    try:
        # A session of its own spares the child the Ctrl-C that asks the agent to wind down.
        return subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )
    except OSError as error:
        raise DriverUnavailable(f"The NVML process cannot be started: {error}") from error
