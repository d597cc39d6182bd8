"""Implements the MPS port for a live agent. It only asks for daemons, which are the supervisor's children."""

import secrets
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Protocol

from adapters.mps.process import ControlProgram, describe_exit
from adapters.mps.protocol import (
    ControlDir,
    DaemonFiles,
    DaemonRequest,
    DaemonSpec,
    DaemonStatus,
    DriverLocation,
    as_mps_failure,
)
from core.concurrency import NamedLocks
from core.errors import Problem
from core.model.container_edits import ContainerEdits
from core.model.mps import MpsDaemon, MpsFailed, client_edits

_POLL_SECONDS = 0.02
_STUCK = "Look for a stuck nvidia-cuda-mps-control or supervisor on this node"
_STARTING = MpsFailed("The MPS daemon is starting", "Wait a moment").problem


class Supervision(Protocol):
    """Says how the agent gets a supervisor when none answers."""

    starts_on_demand: bool
    """If true, `require_supervisor` starts a supervisor, and so is called only when a daemon is wanted."""

    def require_supervisor(self, since: float) -> None:
        """Act on a supervisor's silence since this monotonic time. Raises MpsFailed if none is coming."""


class SwitchedOff:
    """The chart was installed without a supervisor."""

    starts_on_demand = False

    def require_supervisor(self, since: float) -> None:
        raise MpsFailed(
            "MPS is switched off: the chart was installed with mpsSupervisor.enabled=false",
            "Set that value to true, or share the GPU by time-slicing",
        )


class OwnPod:
    """The supervisor runs in a pod of its own, so the agent can only wait for it."""

    starts_on_demand = False

    def __init__(self, patience_seconds: float = 3) -> None:
        self._patience_seconds = patience_seconds

    def require_supervisor(self, since: float) -> None:
        if time.monotonic() - since >= self._patience_seconds:
            raise MpsFailed(
                "No MPS supervisor is running on this node",
                "Check this node's pod with the label app.kubernetes.io/component=mps-supervisor",
            )


class Detached:
    """An agent outside a pod starts the supervisor in a new session. It ends with its last daemon."""

    starts_on_demand = True

    def __init__(self, control_dir: ControlDir, command: Sequence[str]) -> None:
        self._log = control_dir.directory / "supervisor.log"
        self._command = command
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._spawned_at = 0.0

    def require_supervisor(self, since: float) -> None:
        with self._lock:
            status = self._process.poll() if self._process else 0
            if status is None:
                return
            failure = describe_exit(status, self._log) if status and self._spawned_at >= since else None
            self._spawn()
        if failure:
            raise MpsFailed(f"The MPS supervisor {failure}", f"See {self._log}")

    def _spawn(self) -> None:
        with as_mps_failure(), self._log.open("wb") as log:
            self._process = subprocess.Popen(
                self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        self._spawned_at = time.monotonic()
        threading.Thread(target=self._process.wait, name="reaper", daemon=True).start()


class SupervisedDaemons:
    """Asks the supervisor for daemons through the control directory, and waits for their status."""

    def __init__(
        self,
        control_dir: ControlDir,
        driver_location: DriverLocation | None,
        program: ControlProgram,
        supervision: Supervision,
        boot_id: Callable[[], str],
        deadline_seconds: float = 30,
    ) -> None:
        self._control_dir = control_dir
        self._driver_location = driver_location
        self._program = program
        self._supervision = supervision
        self._boot_id = boot_id
        self._deadline_seconds = deadline_seconds
        self._locks = NamedLocks()
        self._awaited: set[str] = set()
        self._answered_at = time.monotonic()
        with suppress(MpsFailed):  # A failure here must not stop a node that never uses MPS.
            self._sweep()

    def start(self, daemon: MpsDaemon) -> ContainerEdits:
        files = self._control_dir.files_of(daemon.name)
        daemon = daemon.for_driver(self._program.driver_version())
        spec = DaemonSpec(daemon, self._driver_location, boot_id=self._boot_id(), epoch=self._program.epoch())
        with self._locks.hold([files.key]):
            request = files.request()
            is_running = (
                request
                and request.spec.is_like(spec)
                and files.status() == DaemonStatus(request.token, problem=None)
            )
            if not is_running:
                self._submit(files, DaemonRequest(spec, secrets.token_hex(8)))
        return client_edits(str(files.pipe), str(files.shm)) + self._program.client_edits()

    def require_available(self) -> None:
        self._program.require_installed()
        if self._control_dir.wake_supervisor():
            self._answered_at = time.monotonic()
        elif not self._supervision.starts_on_demand:
            self._supervision.require_supervisor(since=self._answered_at)

    def stop(self, name: str) -> None:
        files = self._control_dir.files_of(name)
        with self._locks.hold([files.key]):
            files.withdraw()
            self._control_dir.wake_supervisor()
            deadline = time.monotonic() + self._deadline_seconds
            while files.is_supervised():
                self._pause(deadline, "end")
            files.remove()
            files.remove_shm()

    def daemons(self) -> Mapping[str, Problem | None]:
        return {
            request.spec.daemon.name: self._why_down(files)
            for files in self._control_dir.all_files()
            if (request := files.request()) and self._is_current(request.spec)
        }

    def close(self) -> None:
        """Do nothing, since the daemons outlive the agent."""

    def _is_current(self, spec: DaemonSpec) -> bool:
        return spec.is_current(self._boot_id(), self._program.epoch())

    def _submit(self, files: DaemonFiles, request: DaemonRequest) -> None:
        self._awaited.add(files.key)
        try:
            files.post(request)
            if problem := self._await_status(files, request.token).problem:
                raise MpsFailed(problem.cause, problem.remedy)
        finally:
            self._awaited.discard(files.key)

    def _why_down(self, files: DaemonFiles) -> Problem | None:
        if files.key in self._awaited:
            return None  # A start is no problem of the node, and one that fails is reported by its claim.
        if (status := files.status()) or self._control_dir.wake_supervisor():
            self._answered_at = time.monotonic()
            return status.problem if status else _STARTING
        try:
            self._supervision.require_supervisor(since=self._answered_at)
        except MpsFailed as error:
            return error.problem
        return _STARTING

    def _await_status(self, files: DaemonFiles, token: str) -> DaemonStatus:
        answered_at = time.monotonic()
        deadline = answered_at + self._deadline_seconds
        while not (status := files.status()) or status.token != token:
            if self._control_dir.wake_supervisor():
                answered_at = time.monotonic()
            else:
                self._supervision.require_supervisor(since=answered_at)
            self._pause(deadline, "start")
        self._answered_at = time.monotonic()
        return status

    def _pause(self, deadline: float, verb: str) -> None:
        if time.monotonic() > deadline:
            raise MpsFailed(f"The MPS daemon did not {verb} within {self._deadline_seconds:g} s", _STUCK)
        time.sleep(_POLL_SECONDS)

    def _sweep(self) -> None:
        """Remove the files of an earlier boot. Those of an earlier driver may be mounted, so they stay."""
        for files in self._control_dir.all_files():
            request = files.request()
            if not files.is_supervised() and (not request or request.spec.boot_id != self._boot_id()):
                files.remove()
