"""A loop as data, the rules for when it runs, and the base class of the two runners.

A table has a row for each `Loop` or `GpuLoop`. A runner turns each row into tasks (`RunningLoop`): one for a
`Loop`, and one for each GPU for a `GpuLoop`.
"""

import logging
import random
import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from math import inf

from core.concurrency import GpuUuids, Trigger, Triggers
from core.errors import GpudraError, Problem, bug
from core.ports.clock import Clock

_log = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS = 0.25
_LONGEST_RETRY_SECONDS = 15
_SHORTEST_PAUSE_SECONDS = 0.1


class Impact(Enum):
    """Says what the node loses while a loop fails."""

    READINESS = auto()
    DRA = auto()
    """Readiness is lost too, if the node offers anything through DRA."""


@dataclass(frozen=True)
class Loop:
    """Runs its step at the start, at an interval and on its triggers. A failure is retried with back-off."""

    name: str
    """It completes the sentence "Cannot ..." in the log."""
    step: Callable[[], object]
    interval: float | Callable[[], float | None] | None = None
    """The next step begins this many seconds after the last one ends, unless a trigger comes first."""
    triggers: Collection[Trigger] = ()
    delay_seconds: float = 0
    """A trigger takes effect this much later, so that a burst of them costs one step."""
    start_wait_seconds: float = 0
    """The loops below it in the table start once its first step has ended, or after this long."""
    impact: Impact | None = None
    """Without one, a failure is only a warning."""
    is_watch: bool = False
    """Its step blocks until something changes, so a long step does not count as stalled."""
    is_in_report: bool = True
    """Its failure shows in the node's report, as well as in the log."""
    gpu: str | None = None
    """It is for the GPU of this UUID, so a trigger about other GPUs does not wake it."""


@dataclass(frozen=True)
class GpuLoop:
    """Stands for one loop for each GPU, whose step and interval are given the GPU's UUID."""

    name: str
    """The GPU's name takes the place of `{}`."""
    gpus: Callable[[], Mapping[str, str]]
    """It returns their names by UUID, and is asked again whenever the inventory has changed."""
    step: Callable[[str], object]
    interval: Callable[[str], float | None]
    triggers: Collection[Trigger] = ()
    start_wait_seconds: float = 0

    def of(self, uuid: str, gpu_name: str) -> Loop:
        step, interval = partial(self.step, uuid), partial(self.interval, uuid)
        return Loop(self.name.format(gpu_name), step, interval, self.triggers, gpu=uuid)


Table = Sequence[Loop | GpuLoop]


class RunningLoop:
    """Tracks one loop of a runner: when it is due, and how its last step went."""

    def __init__(self, loop: Loop, clock: Clock, triggers: Triggers, rng: random.Random) -> None:
        self.loop = loop
        self._clock = clock
        self._triggers = triggers
        self._rng = rng
        self._retry_seconds = _FIRST_RETRY_SECONDS
        self.woken_at = inf
        self.timer_at = clock.seconds()
        self.busy_since: float | None = None
        self.has_run = False
        self.problem: Problem | None = None

    @property
    def due_at(self) -> float:
        return min(self.timer_at, self.woken_at + self.loop.delay_seconds)

    def is_stalled(self, longest_seconds: float) -> bool:
        if (since := self.busy_since) is None or self.loop.is_watch:
            return False
        return self._clock.seconds() - since >= longest_seconds

    def wake(self) -> bool:
        """Note a trigger, and return whether it is the first since the last step began."""
        if is_first := self.woken_at == inf:
            self.woken_at = self._clock.seconds()
        return is_first

    def run(self) -> Exception | None:
        """Take one step and set the timer for the next. Return any exception that is a bug."""
        self.woken_at = self.timer_at = inf
        self.busy_since = self._clock.seconds()
        problem, unexpected = None, None
        try:
            self.loop.step()
            pause = self._interval()
            self._retry_seconds = _FIRST_RETRY_SECONDS
        except GpudraError as error:
            problem, pause = error.problem, self._back_off()
        except Exception as error:
            problem, pause, unexpected = bug(error), self._back_off(), error
        self.timer_at = inf if pause is None else self._clock.seconds() + pause
        self.busy_since, self.has_run = None, True
        self._set_problem(problem, unexpected)
        return unexpected

    def _interval(self) -> float | None:
        """Return the pause before the next step. A computed one has a minimum, so that no loop spins."""
        if not callable(self.loop.interval):
            return self.loop.interval
        seconds = self.loop.interval()
        return None if seconds is None else max(seconds, _SHORTEST_PAUSE_SECONDS)

    def _back_off(self) -> float:
        seconds = self._retry_seconds
        self._retry_seconds = min(2 * seconds, _LONGEST_RETRY_SECONDS)
        # Jitter keeps a fleet from returning to a recovering API server all at once.
        return seconds * self._rng.uniform(0.75, 1)

    def _set_problem(self, problem: Problem | None, unexpected: Exception | None) -> None:
        """Store the outcome of a step. A problem is logged once, however long it lasts."""
        if problem == self.problem:
            return
        self.problem = problem
        if problem:
            message = "Cannot %s, and will keep trying. %s"
            _log.warning(message, self.loop.name, problem, exc_info=unexpected, extra={"code": problem.code})
        else:
            _log.info("Able to %s again", self.loop.name)
        self._triggers.fire(Trigger.PROBLEMS)


class Runner(ABC):
    """Creates the tasks of a table's rows, and wakes them on their triggers. A subclass runs them."""

    def __init__(self, clock: Clock, triggers: Triggers, rng: random.Random) -> None:
        self._clock = clock
        self._triggers = triggers
        self._rng = rng
        self._lock = threading.Lock()
        self._rows: list[tuple[Loop | GpuLoop, dict[str, RunningLoop]]] = []
        """This lists each row that has started, with its tasks by GPU UUID."""
        self._by_trigger = defaultdict[Trigger, tuple[RunningLoop, ...]](tuple)
        self._is_stopped = False
        self.tasks: tuple[RunningLoop, ...] = ()
        """These tasks have started. They are in the order of the table."""
        triggers.subscribe(self._on_trigger)

    @abstractmethod
    def start(self, table: Table) -> None:
        """Start the rows in order."""

    def stop(self) -> None:
        """Begin no further step."""
        self._is_stopped = True
        self._triggers.unsubscribe(self._on_trigger)

    def task_of(self, loop: Loop) -> RunningLoop | None:
        """Return a loop's task, or None until the loop has started."""
        return next((task for task in self.tasks if task.loop is loop), None)

    def _start_row(self, row: Loop | GpuLoop) -> list[RunningLoop]:
        tasks: dict[str, RunningLoop] = {}
        with self._lock:
            self._rows.append((row, tasks))
            self._add_missing_tasks(row, tasks)
            return list(tasks.values())

    def _add_missing_tasks(self, row: Loop | GpuLoop, tasks: dict[str, RunningLoop]) -> None:
        """Launch the tasks that a row lacks. A plain `Loop` has one, under the empty UUID."""
        gpus = row.gpus() if isinstance(row, GpuLoop) else {"": ""}
        if new := [uuid for uuid in gpus if uuid not in tasks]:
            for uuid in new:
                loop = row.of(uuid, gpus[uuid]) if isinstance(row, GpuLoop) else row
                tasks[uuid] = RunningLoop(loop, self._clock, self._triggers, self._rng)
            self.tasks = tuple(task for _, of_row in self._rows for task in of_row.values())
            for uuid in new:
                self._launch(tasks[uuid])

    def _launch(self, task: RunningLoop) -> None:
        for trigger in task.loop.triggers:
            self._by_trigger[trigger] += (task,)

    def _on_trigger(self, trigger: Trigger, gpus: GpuUuids) -> None:
        if trigger is Trigger.INVENTORY:
            with self._lock:
                for row, tasks in self._rows:
                    self._add_missing_tasks(row, tasks)
        for task in self._by_trigger.get(trigger, ()):
            if gpus is None or task.loop.gpu is None or task.loop.gpu in gpus:
                self._wake(task)

    def _wake(self, task: RunningLoop) -> None:
        task.wake()
