"""A problem that lasts is told when it begins, not each time that a loop finds it."""

from collections.abc import Collection, Iterable, Sequence
from typing import Protocol

from core.errors import Problem
from core.model.claim import ObjectRef


class EventRecorder(Protocol):
    """Puts a problem where its reader looks. Never blocks or raises. A repeat is counted, not listed."""

    def warn_claim(self, claim: ObjectRef, pods: Sequence[ObjectRef], problem: Problem) -> None:
        """On these pods. With none, on those here of its PodGroup, or else on the claim itself."""

    def warn_pod(self, pod: ObjectRef, problem: Problem) -> None: ...

    def warn_node(self, problem: Problem) -> None: ...


def warn_of_new(recorder: EventRecorder, now: Iterable[Problem], before: Collection[Problem]) -> None:
    for problem in now:
        if problem not in before:
            recorder.warn_node(problem)
