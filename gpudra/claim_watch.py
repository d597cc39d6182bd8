"""The loops of a running agent that follow its prepared claims. Readiness depends on neither."""

import threading
from collections.abc import Callable

from gpudra.graph import NodeGraph
from gpudra.loop import Loop

# Pods start in bursts, which go first. And most claims are deallocated this soon after their unprepare, which
# saves a write.
_DELAY_SECONDS = 1


class ClaimWatch:
    def __init__(self, graph: NodeGraph, has_surveyed: Callable[[], bool]) -> None:
        self._statuses = graph.status_reporter()
        groups = graph.group_pods()
        self._has_surveyed = has_surveyed
        self._stopped = threading.Event()
        self._report = Loop("write the status of claims", self._write_statuses, self._report_interval)
        self._look = Loop("find the pods of PodGroups", groups.refresh, groups.seconds_until_due)
        graph.claim_calls().on_done = self._report.wake

    def start(self) -> None:
        self._report.start()
        self._look.start()

    def stop(self) -> None:
        self._stopped.set()
        self._report.stop()
        self._look.stop()

    def on_new_inventory(self) -> None:
        self._report.wake()

    def _report_interval(self) -> float | None:
        return self._statuses.seconds_until_due() if self._has_surveyed() else _DELAY_SECONDS

    def _write_statuses(self) -> None:
        # Before the first survey every card would pass for a faulty one.
        if not self._stopped.wait(_DELAY_SECONDS) and self._has_surveyed():
            self._look.wake()
            self._statuses.reconcile()
