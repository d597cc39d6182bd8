"""One try of a demand on one node, which pauses when its turn is over."""

from collections.abc import Callable

from core.allocation.budget import Effort, Quota
from core.allocation.requests import Demand
from core.immediate.floor import Fit, Floor
from core.ports.tasks import NewTask


class Attempt:
    def __init__(
        self,
        floor: Floor,
        demand: Demand,
        node: str,
        quota: Quota | None,
        new_task: NewTask,
        is_turn_over: Callable[[], bool],
    ) -> None:
        outcome: list[Fit] = []

        # It does not refer to the Attempt: a paused task in a cycle would never be collected.
        def work(pause: Callable[[], None]) -> None:
            outcome.append(
                floor.fit(demand, node, Effort(quota, lambda: pause() if is_turn_over() else None))
            )

        self.node = node
        self._floor, self._version = floor, floor.version(node)
        self._task, self._outcome = new_task(work), outcome

    @property
    def is_stale(self) -> bool:
        """The node has changed since the try began, so it must be cancelled."""
        return self._floor.version(self.node) is not self._version

    def resume(self) -> Fit | None:
        """Return None if it has paused. Raises Refusal if no other node should be tried."""
        return self._outcome[0] if self._task.resume() else None

    def cancel(self) -> None:
        self._task.cancel()
