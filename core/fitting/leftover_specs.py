"""Deletes the CDI specs of claims that have ended, and keeps trying those that the disk will not let go."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from core.node.locks import NamedLocks
from core.ports.node import CdiSpecs
from core.problems import Unreachable
from core.records import Record


class LeftoverSpecs:
    """Any thread may call it."""

    def __init__(self, cdi: CdiSpecs) -> None:
        self._cdi = cdi
        self._locks = NamedLocks()
        self._cards: dict[str, set[str]] = {}
        """By UID, the cards that the next agent might take each leftover spec to hold."""

    def delete(self, uid: str, cards: set[str]) -> None:
        with self._locks.hold([uid]):
            try:
                self._cdi.delete(uid)
            except Unreachable:
                self._cards[uid] = self._cards.get(uid, set()) | cards
            else:
                self._cards.pop(uid, None)

    def retry(self) -> None:
        for uid in self._cards.copy():
            with suppress(Unreachable):
                self._retry(uid)

    def require_none_in_the_way(self, record: Record) -> None:
        """Raise while a spec remains by which the next agent could find two holders of one device."""
        for uid, cards in self._cards.copy().items():
            if cards and (uid == record.claim.uid or any(hold.uuid in cards for hold in record.live_holds)):
                self._retry(uid)

    @contextmanager
    def replacing(self, uid: str) -> Iterator[None]:
        """Write a claim's spec inside this block, so that it is not deleted in place of a leftover one."""
        with self._locks.hold([uid]):
            yield
            self._cards.pop(uid, None)

    def _retry(self, uid: str) -> None:
        with self._locks.hold([uid]):
            if uid in self._cards:
                self._cdi.delete(uid)
                del self._cards[uid]
