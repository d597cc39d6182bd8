"""What the kubelet and the API server say of a node's GPU pods, for all of its cards' workers."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from math import inf
from typing import Generic, TypeVar

from core.claims import Claim
from core.node.locks import NamedLocks
from core.ports.clock import Clock
from core.ports.cluster import GpuPod, NodeView, Slices
from core.ports.kubelet import Assignments
from core.problems import GpudraError, Unreachable
from core.units import Assignment

_FRESH_SECONDS = 1

_Answer = TypeVar("_Answer")


class _SharedRead(Generic[_Answer]):
    """Asks once for all who want to know at about the same time. They share a failure too."""

    def __init__(self, read: Callable[[], _Answer], clock: Clock) -> None:
        self._read = read
        self._clock = clock
        self._turns = NamedLocks()
        self._asked_at = -inf
        self._answer: _Answer | GpudraError

    def __call__(self, not_before: float = -inf) -> _Answer:
        now = self._clock.seconds()
        with self._turns.hold(["read"]):
            if self._asked_at < not_before or now - self._asked_at >= _FRESH_SECONDS:
                asked_at = self._clock.seconds()
                try:
                    self._answer = self._read()
                except GpudraError as error:
                    self._answer = error
                self._asked_at = asked_at
            if isinstance(self._answer, GpudraError):
                raise self._answer.with_traceback(None)
            return self._answer


class Witnesses:
    """Each read of the API server may be given the time before which an answer is too old to count."""

    def __init__(self, kubelet: Assignments, node: NodeView, slices: Slices, clock: Clock) -> None:
        self._kubelet = kubelet
        self.pods = _SharedRead[Sequence[GpuPod]](node.gpu_pods, clock)
        self.claims = _SharedRead[Sequence[Claim]](node.claims, clock)
        self.cards_in_slices = _SharedRead(slices.cards, clock)

    def assignments(self) -> Sequence[Assignment] | None:
        with suppress(Unreachable):
            return self._kubelet.assignments()
        return None
