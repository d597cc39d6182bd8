"""Who runs the supervisor, as the agent sees it."""

import subprocess
import threading
import time
from collections.abc import Sequence
from typing import Protocol

from adapters.mps.board import Board, explained
from adapters.mps.process import ending
from core.mps import MpsFailed


class Supervision(Protocol):
    starts_on_demand: bool
    """Whether `summon` starts a supervisor, and so is only for when a daemon is wanted."""

    def summon(self, since: float) -> None:
        """No supervisor has answered since this monotonic time. Raises MpsFailed if none is coming."""


class SwitchedOff:
    starts_on_demand = False

    def summon(self, since: float) -> None:
        raise MpsFailed(
            "MPS is switched off: the chart was installed with mpsSupervisor.enabled=false",
            "Set that value to true, or share the card by time-slicing",
        )


class OwnPod:
    starts_on_demand = False

    def __init__(self, patience_seconds: float = 3) -> None:
        self._patience_seconds = patience_seconds

    def summon(self, since: float) -> None:
        if time.monotonic() - since >= self._patience_seconds:
            raise MpsFailed(
                "No MPS supervisor is running on this node",
                "Check this node's pod with the label app.kubernetes.io/component=mps-supervisor",
            )


class Detached:
    """For an agent outside a pod. The supervisor has a session of its own, and ends with its last daemon."""

    starts_on_demand = True

    def __init__(self, board: Board, command: Sequence[str]) -> None:
        self._log = board.folder / "supervisor.log"
        self._command = command
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._spawned_at = 0.0

    def summon(self, since: float) -> None:
        with self._lock:
            status = self._process.poll() if self._process else 0
            if status is None:
                return
            failure = ending(status, self._log) if status and self._spawned_at >= since else None
            self._spawn()
        if failure:
            raise MpsFailed(f"The MPS supervisor {failure}", f"See {self._log}")

    def _spawn(self) -> None:
        with explained(), self._log.open("wb") as log:
            self._process = subprocess.Popen(
                self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        self._spawned_at = time.monotonic()
        threading.Thread(target=self._process.wait, name="reaper", daemon=True).start()
