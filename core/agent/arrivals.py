"""The prepares that are under way, so that an unprepare can call off those that came before it.

The kubelet gives up on a slow prepare, and unprepares only once. Work that ended later would stay for good.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from core.claims import Ref
from core.problems import Code, Refusal


@dataclass(eq=False)
class Arrival:
    claim: Ref
    overtaken: bool = False

    def require_wanted(self) -> None:
        if self.overtaken:
            cause = f"Claim {self.claim} was unprepared while this prepare was waiting"
            raise Refusal(Code.PREPARE_OVERTAKEN, cause, "Nothing is needed: a new pod prepares it again")


class Arrivals:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._under_way: set[Arrival] = set()

    @contextmanager
    def of(self, claim: Ref) -> Iterator[Arrival]:
        with self._lock:
            self._under_way.add(arrival := Arrival(claim))
        try:
            yield arrival
        finally:
            with self._lock:
                self._under_way.remove(arrival)

    def overtake(self, uid: str) -> None:
        with self._lock:
            for arrival in self._under_way:
                arrival.overtaken |= arrival.claim.uid == uid
