"""Knows whether a claim's record and CDI spec could be written now."""

import threading
from collections.abc import Callable

from adapters.disk.folder import Folder
from adapters.disk.journal import journal_folder
from core.ports.clock import Clock
from core.problems import Unreachable

ROOM_BYTES = 128 * 1024
"""Several times the spec of a claim for eight real cards."""
_PROBE_SECONDS = 60
# If the agent is killed while the file is there, the next one deletes it with the other drafts.
_TRIAL = "gpudra.dev-claim_trial.draft"


class DiskWatch:
    """Give the journal `state` and the CDI specs `cdi`, so that their failures are seen here."""

    def __init__(
        self, state: Folder, cdi: Folder, boot_id: str, clock: Clock, look: Callable[[], None]
    ) -> None:
        """`look` raises for what can be seen without a write, such as a file system that is full."""
        self._clock = clock
        self._look = look
        self._probed_at: float | None = None
        self._places = _Place(journal_folder(state, boot_id)), _Place(cdi)
        self.state = _WatchedFolder(state, self._places[0])
        self.cdi = _WatchedFolder(cdi, self._places[1])

    def check(self) -> None:
        """Raise while either folder cannot be written. A healthy one is written to only once a minute."""
        self._look()
        for place in self._places:
            place.retry()
        now = self._clock.seconds()
        if self._probed_at is None or now - self._probed_at >= _PROBE_SECONDS:
            for place in self._places:
                place.folder.probe(ROOM_BYTES)
            self._probed_at = now


class _Place:
    """A folder, and the failures in it since a write last worked."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._lock = threading.Lock()
        self._failures = self._mended = 0
        self._needed_bytes = ROOM_BYTES

    def note_failure(self, size_bytes: int) -> None:
        with self._lock:
            self._failures += 1
            self._needed_bytes = max(self._needed_bytes, size_bytes)

    def retry(self) -> None:
        """After a failure, do all that a prepare and an unprepare would do."""
        if (failures := self._failures) != self._mended:
            self.folder.write(_TRIAL, bytes(self._needed_bytes))
            self.folder.delete(_TRIAL)
            self._mended = failures


class _WatchedFolder:
    def __init__(self, folder: Folder, place: _Place) -> None:
        self._folder = folder
        self._place = place

    def names(self) -> list[str]:
        return self._folder.names()

    def read(self, name: str) -> bytes | None:
        return self._folder.read(name)

    def write(self, name: str, content: bytes, durable: bool = False) -> None:
        try:
            self._folder.write(name, content, durable=durable)
        except Unreachable:
            self._place.note_failure(len(content))
            raise

    def delete(self, name: str) -> None:
        try:
            self._folder.delete(name)
        except Unreachable:
            self._place.note_failure(0)
            raise

    def rename(self, name: str, new_name: str) -> None:
        self._folder.rename(name, new_name)

    def probe(self, size_bytes: int) -> None:
        self._folder.probe(size_bytes)

    def child(self, name: str) -> "_WatchedFolder":
        return _WatchedFolder(self._folder.child(name), self._place)
