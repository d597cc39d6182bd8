"""Real time for a live agent, and time that passes when told to for an embedded one."""

import atexit
import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager

# MERGED: Real time for a live agent, and time that passes when told to for an embedded one.


class SystemClock:
    def seconds(self) -> float:
        return time.monotonic()


class VirtualClock:
    def __init__(self) -> None:
        self._seconds = 1.0

    def seconds(self) -> float:
        return self._seconds

    def advance(self, seconds: float) -> None:
        self._seconds += seconds


# MERGED: For work that makes many objects and keeps them all: importing libraries, or building a whole fleet.


@contextmanager
def in_bulk() -> Iterator[None]:
    """Pauses the cycle collector, which would walk millions of live objects again and again to free none."""
    gc.disable()
    try:
        yield
    finally:
        # Among the oldest, they are not walked at once, and frozen at exit they are not walked then.
        gc.freeze()
        gc.unfreeze()
        atexit.register(gc.freeze)
        gc.enable()
