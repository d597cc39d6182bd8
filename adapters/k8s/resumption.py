"""Makes one unbroken watch out of short ones, each resumed at the last resourceVersion seen.

Only a watch's end shows that its connection is alive. Bookmarks cannot: they come once a minute at best,
never without the server's watch cache, and never while that cache is at the version where the watch began.
"""

import logging
import time
from collections.abc import Callable, Generator
from contextlib import closing

from adapters.k8s.api import Json, Kind
from core.problems import Code, Unreachable

_log = logging.getLogger(__name__)

# A server that ends each watch at once is not asked more often than this.
_PAUSE_SECONDS = 1
_MOST_FRUITLESS_TRIES = 3


Events = Generator[Json, None, None]


class FellBehind(Exception):
    """The server no longer has the changes that a watch asked for. Everything must be listed again."""


def resumed(
    kind: Kind, open_watch: Callable[[str], Events], version: str, is_over: Callable[[], bool]
) -> Events:
    """Yield each change after `version`, until `is_over` says so at the end of a short watch.

    Raises FellBehind, or Unreachable if the watch cannot be opened or keeps breaking at once.
    """
    fruitless_tries = 0
    while not is_over():
        opened_at, before = time.monotonic(), version
        is_open, broken, status = False, None, None
        try:
            with closing(open_watch(version)) as events:
                is_open = True
                for event in events:
                    if event["type"] == "ERROR":
                        status = event["object"]
                        break
                    version = event["object"]["metadata"]["resourceVersion"]
                    if event["type"] != "BOOKMARK":
                        yield event
        except Unreachable as error:
            broken = error
        if status is not None:
            raise _failure(kind, status)
        pause_seconds = max(0, opened_at + _PAUSE_SECONDS - time.monotonic())
        fruitless_tries = fruitless_tries + 1 if broken and pause_seconds and version == before else 0
        if broken:
            # A new list is costly, so a brief outage is sat out. A long one is the caller's to report.
            is_brief = is_open or (pause_seconds and broken.problem.code is Code.API_UNREACHABLE)
            if not is_brief or fruitless_tries == _MOST_FRUITLESS_TRIES:
                raise broken
            _log.info("The watch of %s broke, and is resumed. %s", kind.plural, broken.problem.cause)
        time.sleep(pause_seconds)


def _failure(kind: Kind, status: Json) -> Exception:
    message = str(status.get("message") or "no reason was given").rstrip(".")
    if status.get("code") == 410:
        return FellBehind(message)
    cause = f"The API server ended the watch of {kind.plural}: {message}"
    return Unreachable(Code.API_UNREACHABLE, cause, "Check the API server's health")
