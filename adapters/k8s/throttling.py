"""Repeats a request that the API server has turned away with 429, Too Many Requests.

The server has done nothing with such a request, so a write is as safe to repeat as a read. urllib3's retries
are not used for this: they have no deadline, and they fail on a garbled header.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import urllib3

from adapters.k8s.failures import Throttled

PATIENCE_SECONDS = 10
"""No try begins later than this after the first."""
_MOST_RETRIES = 10
_DEFAULT_PAUSE_SECONDS = 1

_T = TypeVar("_T")


def patiently(request: Callable[[], _T], patience_seconds: float) -> _T:
    """Wait as long as each 429 asks. Raise the one that asks for more time than is left."""
    deadline = time.monotonic() + patience_seconds
    for _ in range(_MOST_RETRIES):
        try:
            return request()
        except Throttled as error:
            pause_seconds = _pause_seconds(error.retry_after)
            if time.monotonic() + pause_seconds > deadline:
                raise
        time.sleep(pause_seconds)
    return request()


def _pause_seconds(retry_after: str) -> float:
    with suppress(urllib3.exceptions.InvalidHeader, ValueError, OverflowError):
        return urllib3.Retry().parse_retry_after(retry_after)
    return _DEFAULT_PAUSE_SECONDS
