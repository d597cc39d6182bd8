"""The calls that are under way for each claim, so that a later one can call off those that came before it.

The kubelet gives up on a slow prepare, and unprepares only once. Work that ended later would stay for good.
It also gives up on a slow unprepare, which must not undo what has been prepared for a later pod.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from core.claims import Ref
from core.problems import Code, Refusal


@dataclass(eq=False)
class Departure:
    uid: str
    overtaken: bool = False


@dataclass(eq=False)
class Arrival:
    claim: Ref
    earlier_departures: list[Departure]
    overtaken: bool = False

    def note_prepared(self) -> None:
        for departure in self.earlier_departures:
            departure.overtaken = True

    def require_wanted(self) -> None:
        if self.overtaken:
            cause = f"Claim {self.claim} was unprepared while this prepare was waiting"
            raise Refusal(Code.PREPARE_OVERTAKEN, cause, "Nothing is needed: a new pod prepares it again")


class Arrivals:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._under_way: set[Arrival] = set()
        self._departures: set[Departure] = set()

    @contextmanager
    def of(self, claim: Ref) -> Iterator[Arrival]:
        with self._lock:
            earlier = [departure for departure in self._departures if departure.uid == claim.uid]
            self._under_way.add(arrival := Arrival(claim, earlier))
        try:
            yield arrival
        finally:
            with self._lock:
                self._under_way.remove(arrival)

    @contextmanager
    def overtaking(self, uid: str) -> Iterator[Departure]:
        with self._lock:
            for arrival in self._under_way:
                arrival.overtaken |= arrival.claim.uid == uid
            self._departures.add(departure := Departure(uid))
        try:
            yield departure
        finally:
            with self._lock:
                self._departures.remove(departure)
