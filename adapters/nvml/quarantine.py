"""The cards that are being left alone, and when each gets another try."""

import threading
import time
from dataclasses import dataclass

from adapters.nvml.child import Child
from adapters.nvml.errors import Hung
from adapters.nvml.session import Session
from core.cards import FaultyCard
from core.problems import Code, GpuCallFailed, GpudraError, GpuLost

# The wait doubles up to this multiple of the first, which bounds how long a mended card stays unused.
_LONGEST_WAIT = 8


@dataclass(frozen=True)
class _Case:
    card: FaultyCard
    wait_seconds: float
    since: float
    hung: Child | None

    def due(self, now: float) -> bool:
        """While the last process to ask is stuck in the kernel, another would only join it."""
        return now > self.since + self.wait_seconds and (not self.hung or self.hung.exited)


class Quarantine:
    """Cards are known by index, since a faulty one may never have told its UUID."""

    def __init__(self, first_wait_seconds: float) -> None:
        self._first_wait_seconds = first_wait_seconds
        self.longest_wait_seconds = first_wait_seconds * _LONGEST_WAIT
        self._lock = threading.Lock()
        self._cases: dict[int, _Case] = {}

    def admit(
        self, session: Session, index: int, error: GpudraError, known_as: str | None = None
    ) -> FaultyCard:
        """`known_as` is the UUID that the card told an earlier session."""
        with self._lock:
            before = self._cases.get(index)
            uuid = session.give_up(index) or known_as or (before.card.uuid if before else None)
            wait_seconds = before.wait_seconds * 2 if before else self._first_wait_seconds
            case = self._cases[index] = _Case(
                FaultyCard(index, uuid, error.problem),
                min(wait_seconds, self.longest_wait_seconds),
                since=time.monotonic(),
                hung=session.child if isinstance(error, Hung) else None,
            )
        return case.card

    def cards(self) -> dict[int, FaultyCard]:
        with self._lock:
            return {index: case.card for index, case in self._cases.items()}

    def due(self, now: float) -> set[int]:
        with self._lock:
            return {index for index, case in self._cases.items() if case.due(now)}

    def keep_only(self, indexes: set[int]) -> None:
        with self._lock:
            self._cases = {index: case for index, case in self._cases.items() if index in indexes}

    def clear(self) -> None:
        self.keep_only(set())

    def refuse(self, uuid: str) -> None:
        """Raises what the card last did, if it is here."""
        for problem in (card.problem for card in self.cards().values() if card.uuid == uuid):
            if problem.code is Code.GPU_LOST:
                raise GpuLost(problem.cause)
            raise GpuCallFailed(problem.cause, problem.remedy)
