"""Runs a table of loops on the caller's thread, one step at a time, so that a run can be repeated.

Each step has a stack of its own. It can therefore be stalled in the middle of any call, or wait for a lock,
while the others go on.
"""

import random
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import inf

from greenlet import GreenletExit, getcurrent, greenlet

from core.concurrency import Triggers, cooperative_wait
from core.ports.clock import Clock
from gpudra.runner.loop import GpuLoop, Loop, Runner, RunningLoop, Table

_MAX_STEPS_AT_ONE_MOMENT = 20_000


class SteppedRunner(Runner):
    """Runs the due steps on request: in the order of the table or, with a seed, in a random order."""

    def __init__(self, clock: Clock, triggers: Triggers, seed: int | None = None) -> None:
        self._is_seeded = seed is not None
        self._unstarted = deque[Loop | GpuLoop]()
        self._awaited: list[RunningLoop] = []
        self._awaited_until = -inf
        self._suspended: dict[greenlet, Callable[[], bool]] = {}
        """This maps each stalled step or call to the condition on which it can resume."""
        self._spare_worker: greenlet | None = None
        """The stack of a step that has ended is used again, since a new one costs more than most steps."""
        self._is_fast_forwarding = False
        super().__init__(clock, triggers, random.Random(seed or 0))

    @property
    def is_stalled(self) -> bool:
        return bool(self._suspended)

    def start(self, table: Table) -> None:
        """Queue the rows. Nothing runs until it is stepped."""
        self._unstarted.extend(table)

    def stop(self) -> None:
        """Stop as a kill would, which ends the stalled steps where they are."""
        super().stop()
        self._spare_worker = None
        while self._suspended:
            with suppress(GreenletExit):
                self._suspended.popitem()[0].throw()

    def call(self, work: Callable[[], object]) -> None:
        """Run a call from outside, such as the kubelet's, beside the loops until it ends or is stalled."""
        worker, self._spare_worker = self._spare_worker or greenlet(self._work), None
        worker.parent = getcurrent()
        worker.switch(work)

    def stall(self, until: Callable[[], bool]) -> None:
        """Suspend the step or the call that is running. The others go on meanwhile."""
        while not until():
            self._suspended[getcurrent()] = until
            _caller().switch()

    def step(self) -> bool:
        """Take one step, or resume a stalled one. Return False if none can run until time has passed."""
        self._start_rows()
        moves = [partial(self._resume, it) for it, can_resume in self._suspended.items() if can_resume()]
        moves += [partial(self._begin, task) for task in self.tasks if self._is_due(task)]
        if moves:
            (self._rng.choice(moves) if self._is_seeded else moves[0])()
        return bool(moves)

    def settle(self) -> None:
        """Step until nothing can go on without time passing."""
        for _ in range(_MAX_STEPS_AT_ONE_MOMENT):
            if not (self.step() if self._is_seeded else self._run_in_table_order()):
                self._spare_worker = None  # Or each node of a large fleet would keep a stack.
                return
        busy = ", ".join(task.loop.name for task in self.tasks if self._is_due(task))
        raise RuntimeError(f"the loops keep waking each other: {busy}")

    def fast_forward(self) -> None:
        """Settle as if every interval, back-off and delay had run out. A loop with no timer stays asleep."""
        for task in (task for task in self.tasks if task.timer_at < inf):
            task.timer_at = -inf
        self._is_fast_forwarding = True
        try:
            self.settle()
        finally:
            self._is_fast_forwarding = False

    def _run_in_table_order(self) -> bool:
        has_moved, position = False, 0
        while position < len(self.tasks) or self._start_rows():
            if self._is_due(task := self.tasks[position]):
                self._begin(task)
                has_moved = True
            position += 1
        return has_moved or self.step()

    def _start_rows(self) -> bool:
        """Start the rows whose turn has come, and return whether that has made a task."""
        before = len(self.tasks)
        while self._unstarted and not self._is_stopped and not self._is_awaiting():
            row = self._unstarted.popleft()
            self._awaited = self._start_row(row)
            self._awaited_until = self._clock.seconds() + row.start_wait_seconds
        return len(self.tasks) > before

    def _is_awaiting(self) -> bool:
        return self._clock.seconds() < self._awaited_until and not all(it.has_run for it in self._awaited)

    def _is_due(self, task: RunningLoop) -> bool:
        if task.busy_since is not None or self._is_stopped:
            return False
        return task.due_at <= self._clock.seconds() or (self._is_fast_forwarding and task.woken_at < inf)

    def _begin(self, task: RunningLoop) -> None:
        def run() -> None:
            if unexpected := task.run():
                raise unexpected

        self.call(run)

    def _resume(self, suspended: greenlet) -> None:
        del self._suspended[suspended]
        suspended.parent = getcurrent()
        suspended.switch()

    def _work(self, work: Callable[[], object]) -> None:
        cooperative_wait.set(self.stall)
        while True:
            work()
            if self._is_stopped:
                return
            self._spare_worker = getcurrent()
            work = _caller().switch()


def _caller() -> greenlet:
    parent = getcurrent().parent
    assert parent is not None, "only a step or a call can be stalled"
    return parent
