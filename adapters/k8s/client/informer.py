"""Lists kinds page by page, and then watches each from the resourceVersion of its list."""

import queue
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

from adapters.k8s.api import Json, Kind
from adapters.k8s.client.http import Selection
from adapters.k8s.client.live import LiveApi, resume_watch

# Beyond this the watches are not read, which bounds our memory.
_MAX_QUEUED = 1000
_PUT_TIMEOUT_SECONDS = 1

_Delta = tuple[Kind, Json, bool]
"""A delta is a kind, an object of it, and whether the object was deleted."""


class Informer:
    """Passes each listed object, and each later change, to a handler. It keeps no cache.

    The handler gets a kind, an object, and whether that was deleted. It runs only inside `add` and
    `deliver`, on their caller's thread.
    """

    def __init__(self, api: LiveApi, handler: Callable[[Kind, Json, bool], None]) -> None:
        self._api = api
        self._handler = handler
        self._queue: queue.Queue[_Delta | Exception] = queue.Queue(_MAX_QUEUED)
        self._closed = threading.Event()
        self.kinds: set[Kind] = set()

    def add(self, kind: Kind, selection: Selection) -> None:
        """Pass every existing object of the kind to the handler, and then start to watch the kind."""
        for page in self._api.pages(kind, selection):
            version = page["metadata"]["resourceVersion"]
            for body in page.get("items") or ():
                self._handler(kind, body, False)
        self.kinds.add(kind)
        arguments = kind, selection, version
        threading.Thread(target=self._watch, args=arguments, name=kind.plural, daemon=True).start()

    def deliver(self, wait_seconds: float) -> None:
        """Pass the queued changes to the handler, and wait that long at most for the first.

        Raises the error that ended a watch, after which everything must be listed again.
        """
        with suppress(queue.Empty):
            for number in range(_MAX_QUEUED):
                delta = self._queue.get(timeout=0 if number else wait_seconds)
                if isinstance(delta, Exception):
                    raise delta
                self._handler(*delta)

    def close(self) -> None:
        """Stop the watches. Each thread ends at its next event or with its short watch, within a minute."""
        self._closed.set()

    def _watch(self, kind: Kind, selection: Selection, version: str) -> None:
        try:
            open_watch = partial(self._api.changes, kind, selection)
            with closing(resume_watch(kind, open_watch, version, self._closed.is_set)) as events:
                for event in events:
                    if self._closed.is_set():
                        return
                    self._put((kind, event["object"], event["type"] == "DELETED"))
        except Exception as error:
            self._put(error)

    def _put(self, delta: _Delta | Exception) -> None:
        while not self._closed.is_set():
            with suppress(queue.Full):
                self._queue.put(delta, timeout=_PUT_TIMEOUT_SECONDS)
                return
