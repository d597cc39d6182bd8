"""The process that outlives the agent: it gives each wanted daemon a keeper, and otherwise sleeps."""

import fcntl
import logging
import os
import select
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import IO

from adapters.mps.board import Board, Slot, explained
from adapters.mps.keeper import Keeper
from adapters.mps.messages import Site
from adapters.mps.program import Program
from core.problems import GpudraError

_log = logging.getLogger(__name__)

# The agent rings for every change. This is for one that died between writing and ringing.
_LOOK_SECONDS = 60
_RETRY_SECONDS = 1
_TURN_SECONDS = 0.2


class Supervisor:
    def __init__(
        self, board: Board, programs: Callable[[Site | None], Program], boot_id: Callable[[], str]
    ) -> None:
        self._board = board
        self._programs = programs
        self._boot_id = boot_id
        self._keepers: dict[str, tuple[Keeper, threading.Thread]] = {}
        self._seen: dict[str, Slot] = {}
        self._stopping = False

    def run(self, until_idle: bool = False) -> None:
        """Waits for any other supervisor of the node to end. Its daemons end with it, and stay wanted."""
        with explained():
            self._board.folder.mkdir(parents=True, exist_ok=True)
            with (self._board.folder / "supervisor.lock").open("a") as lock:
                if self._await_turn(lock):
                    self._serve(until_idle)

    def stop(self) -> None:
        """From any thread, or a signal handler."""
        self._stopping = True
        self._board.ring()

    def _await_turn(self, lock: IO[str]) -> bool:
        while not self._stopping:
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True
            time.sleep(_TURN_SECONDS)
        return False

    def _serve(self, until_idle: bool) -> None:
        with suppress(FileExistsError):
            os.mkfifo(self._board.bell, 0o600)
        # As a writer too, or it would read as ended whenever the agent closes it.
        with self._board.bell.open("r+b", buffering=0) as bell:
            _log.info("Supervising the MPS daemons in %s", self._board.folder)
            try:
                while not self._stopping and (self._assign() or not until_idle):
                    if select.select([bell], [], [], _LOOK_SECONDS)[0]:
                        bell.read(65536)
            finally:
                self._dismiss_keepers()
        if until_idle:
            with suppress(OSError):
                self._board.shm.rmdir()

    def _assign(self) -> bool:
        """Whether any daemon is being kept."""
        with suppress(GpudraError):
            for slot in self._board.slots():
                self._seen[slot.key] = slot
                keeper = Keeper(slot, self._programs, self._boot_id)
                if slot.key not in self._keepers and keeper.wanted():
                    thread = threading.Thread(target=self._keep, args=(slot.key, keeper), name=slot.key)
                    self._keepers[slot.key] = keeper, thread
                    thread.start()
            self._sweep()
        for keeper, _ in list(self._keepers.values()):
            keeper.wake()
        return bool(self._keepers)

    def _sweep(self) -> None:
        """An agent in a pod cannot reach the shared memory of the daemons that it stops."""
        for key, slot in list(self._seen.items()):
            if key not in self._keepers and not slot.request():
                self._seen.pop(key).remove_shm()

    def _keep(self, key: str, keeper: Keeper) -> None:
        try:
            with suppress(FileNotFoundError):  # The daemon was stopped before its keeper began.
                keeper.run()
        except Exception:
            _log.exception("The keeper of %s has failed", self._board.folder / key)
            time.sleep(_RETRY_SECONDS)
        del self._keepers[key]
        self._board.ring()

    def _dismiss_keepers(self) -> None:
        keepers = list(self._keepers.values())
        for keeper, _ in keepers:
            keeper.dismiss()
        for _, thread in keepers:
            thread.join()
