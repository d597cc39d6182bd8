"""The MPS port for a live agent. It only asks: the daemons are the supervisor's children."""

import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from adapters.mps.board import Board, Slot
from adapters.mps.messages import Order, Request, Site, Status
from adapters.mps.program import Program
from adapters.mps.supervision import Supervision
from core.edits import ContainerEdits
from core.mps import MpsDaemon, MpsFailed, client_edits
from core.node.locks import NamedLocks
from core.problems import Problem

_POLL_SECONDS = 0.02
_STUCK = "Look for a stuck nvidia-cuda-mps-control or supervisor on this node"
_STARTING = MpsFailed("The MPS daemon is starting", "Wait a moment").problem


class SupervisedDaemons:
    def __init__(
        self,
        board: Board,
        site: Site | None,
        program: Program,
        supervision: Supervision,
        boot_id: Callable[[], str],
        deadline_seconds: float = 30,
    ) -> None:
        self._board = board
        self._site = site
        self._program = program
        self._supervision = supervision
        self._boot_id = boot_id
        self._deadline_seconds = deadline_seconds
        self._locks = NamedLocks()
        self._awaited: set[str] = set()
        self._heard_at = time.monotonic()
        with suppress(MpsFailed):  # A node that never uses MPS is not to be stopped by this.
            self._sweep()

    def start(self, daemon: MpsDaemon) -> ContainerEdits:
        slot = self._board.slot(daemon.name)
        daemon = daemon.for_driver(self._program.driver_version())
        order = Order(daemon, self._site, self._boot_id(), self._program.epoch())
        with self._locks.hold([slot.key]):
            request = slot.request()
            if (
                not request
                or not request.order.is_like(order)
                or slot.status() != Status(request.token, None)
            ):
                self._order(slot, Request(order, secrets.token_hex(8)))
        return client_edits(str(slot.pipe), str(slot.shm)) + self._program.client_edits()

    def require_available(self) -> None:
        self._program.require_installed()
        if self._board.ring():
            self._heard_at = time.monotonic()
        elif not self._supervision.starts_on_demand:
            self._supervision.summon(since=self._heard_at)

    def stop(self, name: str) -> None:
        slot = self._board.slot(name)
        with self._locks.hold([slot.key]):
            slot.withdraw()
            self._board.ring()
            deadline = time.monotonic() + self._deadline_seconds
            while slot.kept():
                self._pause(deadline, "end")
            slot.remove()
            slot.remove_shm()

    def daemons(self) -> Mapping[str, Problem | None]:
        return {
            request.order.daemon.name: self._why_down(slot)
            for slot in self._board.slots()
            if (request := slot.request()) and self._stands(request.order)
        }

    def close(self) -> None:
        """The daemons outlive the agent."""

    def _stands(self, order: Order) -> bool:
        return order.stands(self._boot_id(), self._program.epoch())

    def _order(self, slot: Slot, request: Request) -> None:
        self._awaited.add(slot.key)
        try:
            slot.post(request)
            if problem := self._await_status(slot, request.token).problem:
                raise MpsFailed(problem.cause, problem.remedy)
        finally:
            self._awaited.discard(slot.key)

    def _why_down(self, slot: Slot) -> Problem | None:
        if slot.key in self._awaited:
            return None  # An ordinary start is no fault of the node's, and one that fails is its claim's.
        if (status := slot.status()) or self._board.ring():
            self._heard_at = time.monotonic()
            return status.problem if status else _STARTING
        try:
            self._supervision.summon(since=self._heard_at)
        except MpsFailed as error:
            return error.problem
        return _STARTING

    def _await_status(self, slot: Slot, token: str) -> Status:
        heard = time.monotonic()
        deadline = heard + self._deadline_seconds
        while not (status := slot.status()) or status.token != token:
            if self._board.ring():
                heard = time.monotonic()
            else:
                self._supervision.summon(since=heard)
            self._pause(deadline, "start")
        self._heard_at = time.monotonic()
        return status

    def _pause(self, deadline: float, verb: str) -> None:
        if time.monotonic() > deadline:
            raise MpsFailed(f"The MPS daemon did not {verb} within {self._deadline_seconds:g} s", _STUCK)
        time.sleep(_POLL_SECONDS)

    def _sweep(self) -> None:
        """What an earlier boot left. Those of an earlier driver stay: containers may have them mounted."""
        for slot in self._board.slots():
            request = slot.request()
            if not slot.kept() and (not request or request.order.boot_id != self._boot_id()):
                slot.remove()
