"""The kubelet's calls to prepare and unprepare, on their way to the preparer."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from core.agent.preparer import Preparer
from core.claims import PreparedDevice, Ref
from core.triggers import Trigger, Triggers


class ClaimCalls:
    """Passes the kubelet's calls on, and knows which are under way, since their records are only intents."""

    def __init__(self, preparer: Preparer, triggers: Triggers) -> None:
        self._preparer = preparer
        self._triggers = triggers
        self._lock = threading.Lock()
        self._under_way = Counter[str]()
        self.begun = 0
        """How many calls there have been."""

    def prepare(self, ref: Ref) -> list[PreparedDevice]:
        with self._call(ref.uid):
            return self._preparer.prepare(ref)

    def unprepare(self, uid: str) -> None:
        with self._call(uid):
            self._preparer.unprepare(uid)

    def is_under_way(self, uid: str) -> bool:
        return uid in self._under_way

    @contextmanager
    def _call(self, uid: str) -> Iterator[None]:
        with self._lock:
            self._under_way[uid] += 1
            self.begun += 1
        try:
            yield
        finally:
            with self._lock:
                self._under_way[uid] -= 1
                if not self._under_way[uid]:
                    del self._under_way[uid]
            self._triggers.fire(Trigger.CLAIMS)
