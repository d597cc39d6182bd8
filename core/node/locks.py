"""Locks by name, so that work on one card or claim never waits for another."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class NamedLocks:
    def __init__(self) -> None:
        self._freed = threading.Condition(threading.Lock())
        self._held: set[str] = set()

    @contextmanager
    def hold(self, names: Iterable[str]) -> Iterator[None]:
        """All at once, so that whoever waits for one name keeps nobody from the others."""
        wanted = set(names)
        with self._freed:
            self._freed.wait_for(lambda: self._held.isdisjoint(wanted))
            self._held |= wanted
        try:
            yield
        finally:
            with self._freed:
                self._held -= wanted
                self._freed.notify_all()
