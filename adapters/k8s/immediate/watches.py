"""Lists kinds page by page, and then follows each from where its list ended."""

import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress

from adapters.k8s.api import Json, Kind
from adapters.k8s.live import LiveApi
from adapters.k8s.selection import Selection
from core.problems import Unreachable

# Beyond this the API server is left to hold the news, which bounds our memory.
_MOST_QUEUED = 1000
_PAUSE_SECONDS = 1

_News = tuple[Kind, Json, bool]


class FellBehind(Exception):
    """The server no longer has the changes that a watch asked for. Everything must be listed again."""


class Watches:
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
        """Each thread ends at its next event. The server sends a bookmark every minute."""
        self._closed.set()

    def _pump(self, kind: Kind, selection: Selection, version: str) -> None:
        try:
            while not self._closed.is_set():
                for event in self._until_cut(self._api.changes(kind, selection, version)):
                    if event["type"] == "ERROR":
                        raise FellBehind(event["object"].get("message"))
                    version = event["object"]["metadata"]["resourceVersion"]
                    if event["type"] != "BOOKMARK":
                        self._put((kind, event["object"], event["type"] == "DELETED"))
                self._closed.wait(_PAUSE_SECONDS)
        except Exception as error:
            self._put(error)

    def _until_cut(self, events: Iterator[Json]) -> Iterator[Json]:
        """A watch that breaks is taken up again. Only one that cannot be opened is a failure."""
        with suppress(Unreachable):
            for event in events:
                if self._closed.is_set():
                    return
                yield event

    def _put(self, news: _News | Exception) -> None:
        while not self._closed.is_set():
            with suppress(queue.Full):
                self._queue.put(news, timeout=_PAUSE_SECONDS)
                return
