"""Locks by name, so that work on one card or claim never waits for another."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

cooperative_wait = ContextVar[Callable[[Callable[[], bool]], None] | None]("cooperative_wait", default=None)
"""A runner whose steps share one thread sets this, so that one can wait for a lock while the others go on."""


class NamedLocks:
    """These are the only locks that the core holds across a call to a port. Others guard memory alone."""

    def __init__(self) -> None:
        self._freed = threading.Condition(threading.Lock())
        self._held: set[str] = set()

    @contextmanager
    def hold(self, names: Iterable[str]) -> Iterator[None]:
        """All at once, so that whoever waits for one name keeps nobody from the others."""
        wanted = set(names)
        if wait_until := cooperative_wait.get():
            wait_until(lambda: self._held.isdisjoint(wanted))
        with self._freed:
            self._freed.wait_for(lambda: self._held.isdisjoint(wanted))
            self._held |= wanted
        try:
            yield
        finally:
            with self._freed:
                self._held -= wanted
                self._freed.notify_all()
