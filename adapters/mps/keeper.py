"""Keeps one daemon running as ordered, on a thread of its own."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from adapters.mps.board import Slot, explained
from adapters.mps.messages import FORMAT_VERSION, Order, Request, Site, Status
from adapters.mps.process import DaemonProcess
from adapters.mps.program import Program
from core.mps import MpsFailed, impose_limits
from core.problems import GpudraError, Problem

_log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.25
_KNOCK_SECONDS = 0.05
_START_SECONDS = 20
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 30
_STEADY_SECONDS = 60
_TOO_OLD = MpsFailed(
    "The MPS supervisor is too old for this agent",
    "Once no pod on this node uses MPS, delete the supervisor's pod so that it is replaced",
).problem


class Keeper:
    def __init__(
        self, slot: Slot, programs: Callable[[Site | None], Program], boot_id: Callable[[], str]
    ) -> None:
        self._slot = slot
        self._programs = programs
        self._boot_id = boot_id
        self._woken = threading.Event()
        self._dismissed = False
        self._request: Request | None = None
        self._reported: Status | None = None

    def wanted(self) -> Request | None:
        """If the request cannot be read, the last one holds: a daemon's end is its clients' too."""
        with suppress(GpudraError):
            request = self._slot.request()
            self._request = request if request and self._stands(request.order) else None
        return None if self._dismissed else self._request

    def wake(self) -> None:
        self._woken.set()

    def dismiss(self) -> None:
        self._dismissed = True
        self.wake()

    def run(self) -> None:
        """Until no daemon is wanted."""
        pause = _FIRST_PAUSE_SECONDS
        with self._slot.keeping():
            while request := self.wanted():
                began = time.monotonic()
                if failed := self._attempt(request):
                    pause = _FIRST_PAUSE_SECONDS if time.monotonic() - began > _STEADY_SECONDS else pause
                    self._back_off(failed, pause)
                    pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            if not self._slot.request():
                self._slot.remove_shm()

    def _stands(self, order: Order) -> bool:
        return order.stands(self._boot_id(), self._programs(order.site).epoch())

    def _attempt(self, request: Request) -> Request | None:
        """Returns the request that failed, if the daemon did not simply cease to be wanted."""
        process = None
        try:
            with explained():
                process = self._launch(request.order)
                if not self._await_answer(process, request.order):
                    return None
                impose_limits(request.order.daemon, process.control.ask)
                while (latest := self.wanted()) and latest.order == request.order:
                    process.require_alive()
                    self._report(request := latest, None)
                    process.require_pulse()
                    process.trim_logs()
                    self._wait(_LOOK_SECONDS)
            return None
        except GpudraError as error:
            self._report(request, error.problem)
            return request
        finally:
            if process:
                process.end()

    def _launch(self, order: Order) -> DaemonProcess:
        if order.version > FORMAT_VERSION:
            raise MpsFailed(_TOO_OLD.cause, _TOO_OLD.remedy)
        self._slot.open_to_clients()
        return DaemonProcess(order.daemon, self._programs(order.site).command(self._slot.shm), self._slot)

    def _await_answer(self, process: DaemonProcess, order: Order) -> bool:
        """False if it ceased to be wanted first."""
        deadline = time.monotonic() + _START_SECONDS
        while (latest := self.wanted()) and latest.order == order:
            process.require_alive()
            try:
                process.control.ask("get_server_list")
            except MpsFailed:
                if time.monotonic() > deadline:
                    raise
                time.sleep(_KNOCK_SECONDS)
            else:
                return True
        return False

    def _back_off(self, failed: Request, seconds: float) -> None:
        until = time.monotonic() + seconds
        while self.wanted() == failed and (left := until - time.monotonic()) > 0:
            self._wait(min(left, _LOOK_SECONDS))

    def _wait(self, seconds: float) -> None:
        self._woken.wait(seconds)
        self._woken.clear()

    def _report(self, request: Request, problem: Problem | None) -> None:
        if (status := Status(request.token, problem)) == self._reported:
            return
        with suppress(OSError):  # A full disk is no reason to end a daemon. The next look tries again.
            self._slot.report(status)
            self._reported = status
            level = logging.WARNING if problem else logging.INFO
            _log.log(
                level, "MPS daemon %s: %s", request.order.daemon.name, problem.cause if problem else "ready"
            )
