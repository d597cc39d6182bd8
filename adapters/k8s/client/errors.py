"""What a real API server's refusals, and its silence, mean for the caller."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeVar

import urllib3

from adapters.k8s.api import Conflict, Json, NotFound, Rejected
from core.errors import Code, GpudraError, Unreachable

# MERGED: What a real API server's refusals, and its silence, mean for the caller.


class Throttled(Unreachable):
    """The server is too busy for the request. `retry_after` is its header of that name, or empty."""

    def __init__(self, cause: str, retry_after: str) -> None:
        remedy = "Try again, and if this lasts, check the API server's load and its Priority and Fairness"
        super().__init__(Code.API_UNREACHABLE, cause, remedy)
        self.retry_after = retry_after


class ListExpired(Unreachable):
    """The server no longer has the moment at which a list began. Its pages so far must be thrown away."""

    def __init__(self, cause: str) -> None:
        super().__init__(Code.API_UNREACHABLE, cause, "Try again, which starts a new list")


def status_object(content: bytes) -> Json:
    """Empty if the answer is not one, as when a proxy has given it."""
    with suppress(ValueError, TypeError):
        return dict(json.loads(content))
    return {}


def answered(address: str, status: int, details: Json, retry_after: str) -> GpudraError:
    message = str(details.get("message") or f"HTTP {status}").rstrip(".")
    if status in (404, 409):
        return NotFound(message) if status == 404 else Conflict(message)
    cause = f"The API server at {address} answered: {message}"
    if status == 401:
        return Unreachable(Code.API_FORBIDDEN, cause, "Check that the credentials are valid and current")
    if status == 403:
        return Unreachable(Code.API_FORBIDDEN, cause, "Grant that permission")
    if status == 410:
        return ListExpired(cause)
    if status == 429:
        return Throttled(cause, retry_after)
    if status >= 500:
        return Unreachable(Code.API_UNREACHABLE, cause, "Check the API server's health")
    return Rejected(cause, message)


def unreachable(address: str, error: BaseException) -> Unreachable:
    cause = f"The API server at {address} cannot be reached: {_root_cause(error)}"
    return Unreachable(Code.API_UNREACHABLE, cause, "Check the address and the network")


def causes(error: BaseException) -> Iterator[BaseException]:
    """Yield an error, and then each that it wraps. urllib3 passes some of them only as an argument."""
    yield error
    wrapped = (argument for argument in error.args if isinstance(argument, BaseException))
    if cause := error.__cause__ or next(wrapped, None):
        yield from causes(cause)


def _root_cause(error: BaseException) -> str:
    *_, error = causes(error)
    if isinstance(error, json.JSONDecodeError):
        return "its answer is not JSON"
    return getattr(error, "strerror", None) or str(error)


# MERGED: Repeats a request that the API server has turned away with 429, Too Many Requests.
# MERGED: The server has done nothing with such a request, so a write is as safe to repeat as a read. urllib3's retries
# MERGED: are not used for this: they have no deadline, and they fail on a garbled header.


PATIENCE_SECONDS = 10
"""No try begins later than this after the first."""
_MOST_RETRIES = 10
_DEFAULT_PAUSE_SECONDS = 1

_T = TypeVar("_T")


def retry_throttled(request: Callable[[], _T], patience_seconds: float) -> _T:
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
