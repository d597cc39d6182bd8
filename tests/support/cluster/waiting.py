"""Waiting for a condition, so that no test has to sleep and hope."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class Hopeless(Exception):
    """Raised by a condition that can no longer come true; it ends the wait at once."""


def wait_for(condition: Callable[[], T | None], what: str, timeout: float = 60, interval: float = 0.2) -> T:
    """Poll until the condition returns something truthy, and return that. An exception means "not yet"."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while True:
        error = None
        try:
            if value := condition():
                return value
            last = f"last value: {value!r}"
        except Hopeless:
            raise
        except Exception as raised:
            error, last = raised, f"last error: {type(raised).__name__}: {raised}"
        if time.monotonic() >= deadline:
            raise AssertionError(f"waited {timeout:g} s for {what}; {last}") from error
        time.sleep(interval)
