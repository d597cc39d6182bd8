"""Who holds what on this node: the journal, indexed in memory."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from itertools import chain

from core.node.locks import NamedLocks
from core.ports.node import Journal
from core.problems import Unreachable
from core.records import Hold, Record


class Ledger:
    """Whoever changes a card's holds or settings does so inside `locking` that card."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._card_locks = NamedLocks()
        self._record_locks = NamedLocks()
        self._index_lock = threading.Lock()
        self._records: dict[str, Record] = {}
        self._by_card: defaultdict[str, dict[str, list[tuple[Record, Hold]]]] = defaultdict(dict)
        self._witnesses: list[list[Record]] = []
        self._unsaved: dict[str, set[str]] = {}
        """The UIDs whose files are out of date, each with the cards that its file may name."""

    def load(self) -> Sequence[str]:
        """Read the journal. Returns the UIDs of claims whose records were damaged."""
        records, damaged = self._journal.load()
        for record in records:
            self._index(record)
        return damaged

    def locking(self, uuids: Iterable[str]) -> AbstractContextManager[None]:
        return self._card_locks.hold(uuids)

    def get(self, uid: str) -> Record | None:
        return self._records.get(uid)

    def records(self) -> list[Record]:
        with self._index_lock:
            return list(self._records.values())

    def holds_on(self, uuid: str) -> list[tuple[Record, Hold]]:
        with self._index_lock:
            return list(chain.from_iterable(self._by_card[uuid].values()))

    def put(self, record: Record) -> None:
        """An intent, which counts only once it is on disk."""
        # Else the next agent could find two holders of one device, or undo this one's work for the other.
        cards = {hold.uuid for hold in record.holds}
        for uid, its_cards in self._unsaved.copy().items():
            if uid == record.claim.uid or cards & its_cards:
                self.save(uid)
        with self._record_locks.hold([record.claim.uid]):
            if record != self.get(record.claim.uid):
                self._journal.write(record)
            self._index(record)

    def note(self, record: Record) -> None:
        """A fact, which counts even if the disk is full. A record with no holds is deleted."""
        with self._record_locks.hold([record.claim.uid]):
            self._note(record)

    def save(self, uid: str) -> None:
        """Raises unless all that has been noted of the claim is on disk."""
        if uid in self._unsaved:
            with self._record_locks.hold([uid]):
                self._save(uid)

    def unsaved(self) -> list[str]:
        return list(self._unsaved)

    def amend(self, uuid: str, change: Callable[[Hold], Hold | None]) -> None:
        """Replace the card's released holds, or drop those for which `change` gives None."""
        for uid in {record.claim.uid for record, hold in self.holds_on(uuid) if hold.released}:
            # The record may name other cards too, whose locks the caller does not have.
            with self._record_locks.hold([uid]):
                record = self._records[uid]
                holds = (
                    change(hold) if hold.released and hold.uuid == uuid else hold for hold in record.holds
                )
                self._note(replace(record, holds=tuple(filter(None, holds))))

    def cards_owed(self) -> set[str]:
        """Those with released holds."""
        return {hold.uuid for record in self.records() for hold in record.holds if hold.released}

    @contextmanager
    def witnessing(self) -> Iterator[list[Record]]:
        """Gives a list of every record that exists at some moment of the block, complete once it ends."""
        with self._index_lock:
            self._witnesses.append(seen := list(self._records.values()))
        try:
            yield seen
        finally:
            with self._index_lock:
                self._witnesses = [other for other in self._witnesses if other is not seen]

    def _note(self, record: Record) -> None:
        uid, old = record.claim.uid, self.get(record.claim.uid)
        if record != old:
            cards = {hold.uuid for hold in (old or record).holds}
            self._unsaved[uid] = self._unsaved.get(uid, set()) | cards
            self._index(record)
            with suppress(Unreachable):
                self._save(uid)

    def _save(self, uid: str) -> None:
        if record := self.get(uid):
            self._journal.write(record)
        else:
            self._journal.delete(uid)
        self._unsaved.pop(uid, None)

    def _index(self, record: Record) -> None:
        uid = record.claim.uid
        with self._index_lock:
            for seen in self._witnesses:
                seen.append(record)
            if old := self._records.get(uid):
                for hold in old.holds:
                    self._by_card[hold.uuid].pop(uid, None)
            for hold in record.holds:
                self._by_card[hold.uuid].setdefault(uid, []).append((record, hold))
            if record.holds:
                self._records[uid] = record
            else:
                self._records.pop(uid, None)
