"""Lists kinds page by page, and then follows each from where its list ended."""

import queue
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

from adapters.k8s.api import Json, Kind
from adapters.k8s.client.http import Selection
from adapters.k8s.client.live import LiveApi, resumed

# Beyond this the API server is left to hold the news, which bounds our memory.
_MOST_QUEUED = 1000
_PAUSE_SECONDS = 1

_News = tuple[Kind, Json, bool]


class Informer:
    """`see` is given a kind, an object, and whether it has gone: always on the caller's own thread."""

    def __init__(self, api: LiveApi, see: Callable[[Kind, Json, bool], None]) -> None:
        self._api = api
        self._see = see
        self._queue: queue.Queue[_News | Exception] = queue.Queue(_MOST_QUEUED)
        self._closed = threading.Event()
        self.kinds: set[Kind] = set()

    def add(self, kind: Kind, selection: Selection) -> None:
        """Returns once all that exists now has been seen."""
        for page in self._api.pages(kind, selection):
            version = page["metadata"]["resourceVersion"]
            for body in page.get("items") or ():
                self._see(kind, body, False)
        self.kinds.add(kind)
        arguments = kind, selection, version
        threading.Thread(target=self._pump, args=arguments, name=kind.plural, daemon=True).start()

    def deliver(self, wait_seconds: float) -> None:
        """Raises what ended a watch, after which nothing that was seen can be trusted."""
        with suppress(queue.Empty):
            for number in range(_MOST_QUEUED):
                news = self._queue.get(timeout=0 if number else wait_seconds)
                if isinstance(news, Exception):
                    raise news
                self._see(*news)

    def close(self) -> None:
        """Each thread ends at its next event, or with its present short watch: within a minute."""
        self._closed.set()

    def _pump(self, kind: Kind, selection: Selection, version: str) -> None:
        try:
            open_watch = partial(self._api.changes, kind, selection)
            with closing(resumed(kind, open_watch, version, self._closed.is_set)) as events:
                for event in events:
                    if self._closed.is_set():
                        return
                    self._put((kind, event["object"], event["type"] == "DELETED"))
        except Exception as error:
            self._put(error)

    def _put(self, news: _News | Exception) -> None:
        while not self._closed.is_set():
            with suppress(queue.Full):
                self._queue.put(news, timeout=_PAUSE_SECONDS)
                return
