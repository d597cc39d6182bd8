"""A thread that keeps one thing converged."""

import logging
import random
import threading
import time
from collections.abc import Callable

from core.problems import GpudraError, Problem, bug

_log = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS = 0.25
_LONGEST_RETRY_SECONDS = 15


class Loop:
    """Runs `step` when woken, and at an interval. A failure is logged once, and retried with back-off."""

    def __init__(
        self,
        name: str,
        step: Callable[[], object],
        interval_seconds: float | Callable[[], float | None] | None = None,
        on_change: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_change` is called when `problem` has changed."""
        self._name = name
        self._step = step
        self._interval_seconds = interval_seconds
        self._on_change = on_change
        self._woken = threading.Event()
        self._stopping = False
        self._busy_since: float | None = None
        # A daemon, so that a step which is blocked on the outside world cannot keep the process alive.
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self.has_run = threading.Event()
        self.problem: Problem | None = None

    def start(self, wait_seconds: float = 0) -> None:
        """Waits at most that long for the first step to end."""
        self._thread.start()
        self.has_run.wait(wait_seconds)

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        """No further step begins."""
        self._stopping = True
        self._woken.set()

    def join(self, timeout_seconds: float) -> None:
        if self._thread.is_alive():
            self._thread.join(timeout_seconds)

    def stuck(self, longest_seconds: float) -> Problem | None:
        if (since := self._busy_since) is None or time.monotonic() - since < longest_seconds:
            return None
        return bug(TimeoutError(f"it has been trying to {self._name} for over {longest_seconds} s"))

    def _run(self) -> None:
        retry_seconds = _FIRST_RETRY_SECONDS
        while not self._stopping:
            self._busy_since = time.monotonic()
            self._try_step()
            self._busy_since = None
            self.has_run.set()
            if self.problem:
                # Jitter keeps a fleet from returning to a recovering API server all at once.
                self._woken.wait(retry_seconds * random.uniform(0.75, 1))
                retry_seconds = min(2 * retry_seconds, _LONGEST_RETRY_SECONDS)
            else:
                retry_seconds = _FIRST_RETRY_SECONDS
                interval = self._interval_seconds
                self._woken.wait(interval() if callable(interval) else interval)
            self._woken.clear()

    def _try_step(self) -> None:
        before, trace = self.problem, None
        try:
            self._step()
            self.problem = None
        except GpudraError as error:
            self.problem = error.problem
        except Exception as error:
            self.problem, trace = bug(error), error
        if self.problem and self.problem != before:
            _log.warning(
                "Cannot %s, and will keep trying. %s",
                self._name,
                self.problem,
                exc_info=trace,
                extra={"code": self.problem.code},
            )
        elif before and not self.problem:
            _log.info("Able to %s again", self._name)
        if self.problem != before:
            self._on_change()


def within(timeout_seconds: float, last_step: Callable[[], object]) -> None:
    """Try something on the way out, without letting it hold up or fail the exit."""

    def attempt() -> None:
        try:
            last_step()
        except GpudraError as error:
            _log.info("Could not tidy up: %s", error)

    thread = threading.Thread(target=attempt, daemon=True)
    thread.start()
    thread.join(timeout_seconds)
