"""What the two runners share: making tasks of a table's rows, and waking them."""

import random
import threading
from abc import ABC, abstractmethod
from collections import defaultdict

from core.ports.clock import Clock
from core.triggers import Cards, Trigger, Triggers
from gpudra.runner.loop import CardLoop, Loop, Table, Task


class Runner(ABC):
    def __init__(self, clock: Clock, triggers: Triggers, chance: random.Random) -> None:
        self._clock = clock
        self._triggers = triggers
        self._chance = chance
        self._lock = threading.Lock()
        self._rows: list[tuple[Loop | CardLoop, dict[str, Task]]] = []
        """Each row that has started, with its tasks by card."""
        self._by_trigger = defaultdict[Trigger, tuple[Task, ...]](tuple)
        self._is_stopped = False
        self.tasks: tuple[Task, ...] = ()
        """Those that have started, in the order of the table."""
        triggers.subscribe(self._on_trigger)

    @abstractmethod
    def start(self, table: Table) -> None:
        """Start the rows in order."""

    def stop(self) -> None:
        """Begin no further step."""
        self._is_stopped = True
        self._triggers.unsubscribe(self._on_trigger)

    def task_of(self, loop: Loop) -> Task | None:
        """Return None until the loop has started."""
        return next((task for task in self.tasks if task.loop is loop), None)

    def _start_row(self, row: Loop | CardLoop) -> list[Task]:
        tasks: dict[str, Task] = {}
        with self._lock:
            self._rows.append((row, tasks))
            self._fill(row, tasks)
            return list(tasks.values())

    def _fill(self, row: Loop | CardLoop, tasks: dict[str, Task]) -> None:
        cards = row.cards() if isinstance(row, CardLoop) else {"": ""}
        if new := [uuid for uuid in cards if uuid not in tasks]:
            for uuid in new:
                loop = row.of(uuid, cards[uuid]) if isinstance(row, CardLoop) else row
                tasks[uuid] = Task(loop, self._clock, self._triggers, self._chance)
            self.tasks = tuple(it for _, its in self._rows for it in its.values())
            for uuid in new:
                self._launch(tasks[uuid])

    def _launch(self, task: Task) -> None:
        for trigger in task.loop.triggers:
            self._by_trigger[trigger] += (task,)

    def _on_trigger(self, trigger: Trigger, cards: Cards) -> None:
        if trigger is Trigger.INVENTORY:
            with self._lock:
                for row, tasks in self._rows:
                    self._fill(row, tasks)
        for task in self._by_trigger.get(trigger, ()):
            if cards is None or task.loop.card is None or task.loop.card in cards:
                self._wake(task)

    def _wake(self, task: Task) -> None:
        task.wake()
