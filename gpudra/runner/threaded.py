"""Runs each loop on a thread of its own, by the real clock."""

import logging
import random
import threading
from collections.abc import Callable
from math import inf

from core.concurrency import Triggers
from core.errors import GpudraError
from gpudra.runner.loop import Runner, RunningLoop, Table
from gpudra.runtime import SystemClock

_log = logging.getLogger(__name__)


class ThreadedRunner(Runner):
    """Runs the loops of a live program, so that one that hangs delays no other."""

    def __init__(self, triggers: Triggers, stop_wait_seconds: float = 3) -> None:
        self._stop_wait_seconds = stop_wait_seconds
        self._wakeups: dict[RunningLoop, threading.Event] = {}
        self._step_ended = threading.Condition()
        super().__init__(SystemClock(), triggers, random.Random())

    def start(self, table: Table) -> None:
        """Start the rows in order. This blocks for as long as they ask to be waited for."""
        for row in table:
            self._await_first_steps(self._start_row(row), row.start_wait_seconds)

    def stop(self) -> None:
        """Begin no further step, and wait briefly for those under way, except watches."""
        super().stop()
        for wakeup in list(self._wakeups.values()):
            wakeup.set()
        with self._step_ended:
            self._step_ended.wait_for(self._is_idle, self._stop_wait_seconds)

    def _is_idle(self) -> bool:
        return not any(task.is_stalled(0) for task in self.tasks)

    def _await_first_steps(self, tasks: list[RunningLoop], timeout_seconds: float) -> None:
        with self._step_ended:
            self._step_ended.wait_for(lambda: all(task.has_run for task in tasks), timeout_seconds)

    def _launch(self, task: RunningLoop) -> None:
        self._wakeups[task] = threading.Event()
        super()._launch(task)
        # A daemon, so that a step which is blocked on the outside world cannot keep the process alive.
        threading.Thread(target=self._run, args=(task,), name=task.loop.name, daemon=True).start()

    def _wake(self, task: RunningLoop) -> None:
        if task.wake():
            self._wakeups[task].set()

    def _run(self, task: RunningLoop) -> None:
        wakeup = self._wakeups[task]
        while not self._is_stopped:
            if (seconds := task.due_at - self._clock.seconds()) > 0:
                wakeup.wait(None if seconds == inf else seconds)
                wakeup.clear()
                continue
            task.run()
            with self._step_ended:
                self._step_ended.notify_all()


def clean_up_within(timeout_seconds: float, cleanup: Callable[[], object]) -> None:
    """Try a cleanup during shutdown, without letting it fail the exit or delay it beyond the timeout."""

    def attempt() -> None:
        try:
            cleanup()
        except GpudraError as error:
            _log.info("Could not clean up: %s", error)

    thread = threading.Thread(target=attempt, daemon=True)
    thread.start()
    thread.join(timeout_seconds)
