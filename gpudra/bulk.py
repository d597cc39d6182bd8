"""For work that makes many objects and keeps them all: importing libraries, or building a whole fleet."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager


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
