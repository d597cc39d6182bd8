"""The journal: claims/<boot id>/<claim UID>.json. docs/reference/state.md gives the format.

A folder for each boot means that what a power cut left half written is never trusted, so no write has to
wait for the disk.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from adapters.disk.fields import DAMAGE, Document, decode, encode, unknown_keys, with_keys
from adapters.disk.folder import Folder, delete_drafts, file_name, named_in, set_aside
from adapters.disk.record_format import decode_record, encode_record
from core.problems import Unreachable
from core.records import Record

_SUFFIX = ".json"


class FileJournal:
    def __init__(self, state: Folder, boot_id: str) -> None:
        self._boots = state.child("claims")
        self._boot = file_name(boot_id)
        self._folder = self._boots.child(self._boot)
        self._newer: dict[str, Document] = {}
        """By UID, the keys that a newer release wrote."""
        self._earlier: dict[str, Folder] = {}
        """By boot, the folders of earlier boots that could not be deleted."""

    def load(self) -> tuple[Sequence[Record], Sequence[str]]:
        delete_drafts(self._folder)
        records, damaged = {}, []
        for uid in named_in(self._folder, "", _SUFFIX):
            try:
                records[uid] = self._read(self._folder, uid)
            except (Unreachable, *DAMAGE):
                set_aside(self._folder, _file_of(uid))
                damaged.append(uid)
        for boot in set(self._boots.names()) - {self._boot}:
            with suppress(Unreachable):
                self._carry_over(boot, records)
        return list(records.values()), damaged

    def write(self, record: Record) -> None:
        document = encode_record(record)
        if newer := self._newer.get(record.claim.uid):
            document = _with_newer_keys(document, newer)
        self._folder.write(_file_of(record.claim.uid), encode(document))

    def delete(self, uid: str) -> None:
        for folder in *self._earlier.values(), self._folder:
            folder.delete(_file_of(uid))
        self._newer.pop(uid, None)

    def _read(self, folder: Folder, uid: str) -> Record:
        stored = decode(folder.read(_file_of(uid)) or b"")
        record = decode_record(stored, uid)
        if stored != (known := encode_record(record)):
            self._newer[uid] = _newer_keys(stored, known)
        return record

    def _carry_over(self, boot: str, records: dict[str, Record]) -> None:
        """Move what outlasts a reboot. On a full disk it still counts, and stays for the next agent."""
        self._earlier[boot] = folder = self._boots.child(boot)
        carried = []
        # If the folder was not deleted last time, a card may have gone to another holder since.
        held = {hold for record in records.values() for hold in record.holds}
        for uid in sorted(set(named_in(folder, "", _SUFFIX)) - set(records)):
            with suppress(Unreachable, *DAMAGE):
                record = decode_record(decode(folder.read(_file_of(uid)) or b""), uid).after_reboot()
                if record.holds and not any(it.clashes_with(other) for it in record.holds for other in held):
                    carried.append(records.setdefault(uid, record))
        for record in carried:
            self.write(record)
        self._boots.delete(boot)
        del self._earlier[boot]


def journal_folder(state: Folder, boot_id: str) -> Folder:
    return state.child("claims").child(file_name(boot_id))


def journal_path(state: Path, boot_id: str) -> Path:
    return state / "claims" / file_name(boot_id)


def stored_records(state: Folder) -> list[Record]:
    """The records of every boot, read without changing anything."""
    boots = [state.child("claims").child(boot) for boot in state.child("claims").names()]
    contents = [(uid, boot.read(_file_of(uid))) for boot in boots for uid in named_in(boot, "", _SUFFIX)]
    return [decode_record(decode(content), uid) for uid, content in contents if content is not None]


def _file_of(uid: str) -> str:
    return f"{file_name(uid)}{_SUFFIX}"


def _newer_keys(stored: Document, known: Document) -> Document:
    """Those of the holds are listed by device."""
    pairs = zip(stored["holds"], known["holds"], strict=True)
    holds = {hold["device"]: unknown_keys(hold, known_hold) for hold, known_hold in pairs}
    return unknown_keys(stored, known) | {"holds": holds}


def _with_newer_keys(document: Document, newer: Document) -> Document:
    holds = [with_keys(hold, newer["holds"].get(hold["device"], {})) for hold in document["holds"]]
    return with_keys(document, newer) | {"holds": holds}
