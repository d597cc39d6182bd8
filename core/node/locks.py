"""Locks by name, so that work on one card or claim never waits for another."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from weakref import WeakValueDictionary


class NamedLocks:
    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._locks: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()

    @contextmanager
    def hold(self, names: Iterable[str]) -> Iterator[None]:
        """Always in the same order, so that two holders cannot wait for each other."""
        with self._guard:
            locks = [self._locks.setdefault(name, threading.Lock()) for name in sorted(set(names))]
        with ExitStack() as held:
            for lock in locks:
                held.enter_context(lock)
            yield
