"""Runs the MPS supervisor, a process that outlives the agent and keeps the requested daemons running."""

import fcntl
import logging
import os
import select
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import IO

from adapters.mps.process import ControlProgram, DaemonProcess
from adapters.mps.protocol import (
    FORMAT_VERSION,
    ControlDir,
    DaemonFiles,
    DaemonRequest,
    DaemonSpec,
    DaemonStatus,
    DriverLocation,
    as_mps_failure,
)
from core.errors import GpudraError, Problem
from core.model.mps import MpsFailed, apply_limits

_DAEMON_CHECK_SECONDS = 0.25
_START_POLL_SECONDS = 0.05
_START_SECONDS = 20
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 30
# The back-off starts again from the first pause once a daemon has run for this long.
_STEADY_SECONDS = 60
_TOO_OLD = MpsFailed(
    "The MPS supervisor is too old for this agent",
    "Once no pod on this node uses MPS, delete the supervisor's pod so that it is replaced",
).problem

# The agent wakes the supervisor for every change. A rescan covers an agent that died before it could.
_RESCAN_SECONDS = 60
_RETRY_SECONDS = 1
_LOCK_POLL_SECONDS = 0.2

_log = logging.getLogger(__name__)


class DaemonRunner:
    """Keeps one daemon running as requested, on a thread of its own."""

    def __init__(
        self,
        files: DaemonFiles,
        programs: Callable[[DriverLocation | None], ControlProgram],
        boot_id: Callable[[], str],
    ) -> None:
        self._files = files
        self._programs = programs
        self._boot_id = boot_id
        self._woken = threading.Event()
        self._stopping = False
        self._request: DaemonRequest | None = None
        self._reported: DaemonStatus | None = None

    def wanted(self) -> DaemonRequest | None:
        """Return the request to fulfil, if any.

        If it cannot be read the last one holds, since ending a daemon ends its clients too.
        """
        with suppress(GpudraError):
            request = self._files.request()
            self._request = request if request and self._is_current(request.spec) else None
        return None if self._stopping else self._request

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopping = True
        self.wake()

    def run(self) -> None:
        """Run the daemon, and restart it with back-off, until it is not wanted."""
        pause = _FIRST_PAUSE_SECONDS
        with self._files.locked():
            while request := self.wanted():
                began = time.monotonic()
                if failed := self._attempt(request):
                    pause = _FIRST_PAUSE_SECONDS if time.monotonic() - began > _STEADY_SECONDS else pause
                    self._back_off(failed, pause)
                    pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            if not self._files.request():
                self._files.remove_shm()

    def _is_current(self, spec: DaemonSpec) -> bool:
        return spec.is_current(self._boot_id(), self._programs(spec.driver_location).epoch())

    def _attempt(self, request: DaemonRequest) -> DaemonRequest | None:
        """Run the daemon once. Return the request if it failed, or None if it stopped being wanted."""
        process = None
        try:
            with as_mps_failure():
                process = self._launch(request.spec)
                if not self._await_answer(process, request.spec):
                    return None
                apply_limits(request.spec.daemon, process.control.ask)
                while (latest := self.wanted()) and latest.spec == request.spec:
                    process.require_alive()
                    request = latest
                    self._report(request, None)
                    process.require_responsive()
                    process.trim_logs()
                    self._wait(_DAEMON_CHECK_SECONDS)
            return None
        except GpudraError as error:
            self._report(request, error.problem)
            return request
        finally:
            if process:
                process.end()

    def _launch(self, spec: DaemonSpec) -> DaemonProcess:
        if spec.version > FORMAT_VERSION:
            raise MpsFailed(_TOO_OLD.cause, _TOO_OLD.remedy)
        self._files.open_to_clients()
        return DaemonProcess(
            spec.daemon, self._programs(spec.driver_location).command(self._files.shm), self._files
        )

    def _await_answer(self, process: DaemonProcess, spec: DaemonSpec) -> bool:
        """Wait until the daemon answers. Return False if it stops being wanted first."""
        deadline = time.monotonic() + _START_SECONDS
        while (latest := self.wanted()) and latest.spec == spec:
            process.require_alive()
            try:
                process.control.ask("get_server_list")
            except MpsFailed:
                if time.monotonic() > deadline:
                    raise
                time.sleep(_START_POLL_SECONDS)
            else:
                return True
        return False

    def _back_off(self, failed: DaemonRequest, seconds: float) -> None:
        until = time.monotonic() + seconds
        while self.wanted() == failed and (left := until - time.monotonic()) > 0:
            self._wait(min(left, _DAEMON_CHECK_SECONDS))

    def _wait(self, seconds: float) -> None:
        self._woken.wait(seconds)
        self._woken.clear()

    def _report(self, request: DaemonRequest, problem: Problem | None) -> None:
        if (status := DaemonStatus(request.token, problem)) == self._reported:
            return
        with suppress(OSError):  # A full disk is no reason to end a daemon. The next check tries again.
            self._files.report(status)
            self._reported = status
            level = logging.WARNING if problem else logging.INFO
            _log.log(
                level, "MPS daemon %s: %s", request.spec.daemon.name, problem.cause if problem else "ready"
            )


class MpsSupervisor:
    """Gives each requested daemon a `DaemonRunner`, and otherwise sleeps."""

    def __init__(
        self,
        control_dir: ControlDir,
        programs: Callable[[DriverLocation | None], ControlProgram],
        boot_id: Callable[[], str],
    ) -> None:
        self._control_dir = control_dir
        self._programs = programs
        self._boot_id = boot_id
        self._runners: dict[str, tuple[DaemonRunner, threading.Thread]] = {}
        self._seen: dict[str, DaemonFiles] = {}
        self._stopping = False

    def run(self, until_idle: bool = False) -> None:
        """Supervise the daemons, once any other supervisor of the node has ended.

        The daemons end with this call, but their requests stay.
        """
        with as_mps_failure():
            self._control_dir.directory.mkdir(parents=True, exist_ok=True)
            with (self._control_dir.directory / "supervisor.lock").open("a") as lock:
                if self._await_lock(lock):
                    self._serve(until_idle)

    def stop(self) -> None:
        """Make `run` return. Any thread may call this, and so may a signal handler."""
        self._stopping = True
        self._control_dir.wake_supervisor()

    def _await_lock(self, lock: IO[str]) -> bool:
        while not self._stopping:
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True
            time.sleep(_LOCK_POLL_SECONDS)
        return False

    def _serve(self, until_idle: bool) -> None:
        with suppress(FileExistsError):
            os.mkfifo(self._control_dir.bell, 0o600)
        # The FIFO is opened for writing too, or it would reach end of file whenever the agent closes it.
        with self._control_dir.bell.open("r+b", buffering=0) as bell:
            _log.info("Supervising the MPS daemons in %s", self._control_dir.directory)
            try:
                while not self._stopping and (self._start_runners() or not until_idle):
                    if select.select([bell], [], [], _RESCAN_SECONDS)[0]:
                        bell.read(65536)
            finally:
                self._stop_runners()
        if until_idle:
            with suppress(OSError):
                self._control_dir.shm.rmdir()

    def _start_runners(self) -> bool:
        """Start a runner for each new request and wake the others. Return whether there are any."""
        with suppress(GpudraError):
            for files in self._control_dir.all_files():
                self._seen[files.key] = files
                runner = DaemonRunner(files, self._programs, self._boot_id)
                if files.key not in self._runners and runner.wanted():
                    thread = threading.Thread(
                        target=self._run_runner, args=(files.key, runner), name=files.key
                    )
                    self._runners[files.key] = runner, thread
                    thread.start()
            self._sweep()
        for runner, _ in list(self._runners.values()):
            runner.wake()
        return bool(self._runners)

    def _sweep(self) -> None:
        """Remove the shared memory of stopped daemons, which an agent in a pod cannot reach."""
        for key, files in list(self._seen.items()):
            if key not in self._runners and not files.request():
                self._seen.pop(key).remove_shm()

    def _run_runner(self, key: str, runner: DaemonRunner) -> None:
        try:
            with suppress(FileNotFoundError):  # The daemon was stopped before its runner began.
                runner.run()
        except Exception:
            _log.exception("Supervising the MPS daemon in %s has failed", self._control_dir.directory / key)
            time.sleep(_RETRY_SECONDS)
        del self._runners[key]
        self._control_dir.wake_supervisor()

    def _stop_runners(self) -> None:
        runners = list(self._runners.values())
        for runner, _ in runners:
            runner.stop()
        for _, thread in runners:
            thread.join()
