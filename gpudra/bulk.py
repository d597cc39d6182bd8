"""For commands that build a whole fleet in memory."""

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
        gc.enable()
