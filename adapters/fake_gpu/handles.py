"""The simulated cards that one client holds open, and the Xids that it hears from them."""

import threading
from collections.abc import Callable, Collection

from adapters.fake_gpu.driver import SimulatedDriver
from adapters.fake_gpu.state import MachineState
from core.cards import Xid


class Handles:
    def __init__(self, machine: SimulatedDriver) -> None:
        self.reopened = 0
        """How often a card has been opened again, and so may have forgotten its settings meanwhile."""
        self.closings = 0
        """How often it has been told which cards to close."""
        self._machine = machine
        self._lock = threading.Lock()
        self._detach: dict[str, Callable[[], None]] = {}
        self._closed: set[str] = set()
        self._unwanted: frozenset[str] = frozenset()
        self._heard: dict[str, int] = {}
        """By card, how many Xids the machine had had when this client last listened."""
        self._unread: list[Xid] = []

    def open(self, uuid: str, register: Callable[[], bool]) -> bool:
        """Whether its Xids can be heard. `register` is asked until it says yes."""
        if uuid in self._heard:
            return True
        registered = register()
        with self._lock:
            if uuid not in self._unwanted:
                self._attach(uuid)
                if registered:
                    self._heard.setdefault(uuid, self._machine.state().xid_count)
        return registered

    def holds(self, uuid: str) -> bool:
        return uuid in self._detach

    def close(self, uuids: Collection[str]) -> None:
        with self._lock:
            self.closings += 1
            for uuid in self._detach.keys() & uuids:
                self._detach.pop(uuid)()
                self._closed.add(uuid)
                self._heard.pop(uuid, None)

    def close_all(self) -> None:
        self.close(list(self._detach))

    def keep_closed(self, uuids: Collection[str]) -> None:
        self._unwanted = frozenset(uuids)
        self.close(uuids)

    def listen(self, state: MachineState) -> bool:
        """Whether there is anything to read."""
        first = state.xid_count - len(state.xids)
        with self._lock:
            self._unread += (
                xid
                for number, xid in enumerate(state.xids, first)
                if number >= self._heard.get(xid.uuid, state.xid_count)
            )
            self._heard = {uuid: max(count, state.xid_count) for uuid, count in self._heard.items()}
            return bool(self._unread)

    def read(self) -> list[Xid]:
        with self._lock:
            unread, self._unread = self._unread, []
        return unread

    def _attach(self, uuid: str) -> None:
        if uuid not in self._detach:
            self._detach[uuid] = self._machine.attach(uuid)
            self.reopened += uuid in self._closed
