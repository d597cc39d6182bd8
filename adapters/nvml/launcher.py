"""Starts every child process, and so can end them all."""

import threading
from collections.abc import Sequence

from adapters.nvml.child import Child
from core.problems import DriverClosed


class Launcher:
    def __init__(self, command: Sequence[str]) -> None:
        self._command = command
        self._lock = threading.Lock()
        self._children: list[Child] = []
        self._stopped = False

    def start(self) -> Child:
        """Raises DriverUnavailable."""
        with self._lock:
            self.require_running()
            child = Child(self._command)
            self._children = [*(other for other in self._children if not other.exited), child]
        return child

    def require_running(self) -> None:
        if self._stopped:
            raise DriverClosed

    def stop(self) -> bool:
        """End every child, and start none until `resume`. Returns whether they are all gone."""
        with self._lock:
            self._stopped, children = True, self._children
        Child.end_all(children)
        return all(child.exited for child in children)

    def resume(self) -> None:
        self._stopped = False
