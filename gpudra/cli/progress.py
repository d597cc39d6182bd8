"""Shows how far the long lists of a large cluster have come."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console

from adapters.k8s.api import Kind
from adapters.k8s.live import LiveApi


@contextmanager
def progress(api: LiveApi) -> Iterator[None]:
    """On standard error, if that is a terminal. It leaves nothing behind."""
    if not (console := Console(stderr=True)).is_terminal:
        yield
        return
    read, lock = Counter[str](), threading.Lock()

    def count(kind: Kind, objects: int) -> None:
        with lock:
            read[kind.plural] += objects
            status.update("Read " + ", ".join(f"{total:,} {name}" for name, total in read.items() if total))

    with console.status("Connecting", refresh_per_second=4) as status:
        api.on_page = count
        yield
