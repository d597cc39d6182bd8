"""The journal: claims/<boot id>/<claim UID>.json. docs/state.md gives the format.

A folder for each boot means that what a power cut left half written is never trusted, so no write has to
wait for the disk.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from adapters.disk.fields import DAMAGE, decode, encode, typed
from adapters.disk.folder import Folder, file_name, set_aside
from core.cards import ComputeMode, TimeSlice
from core.claims import Ref
from core.records import Change, Hold, Limits, MigMode, MpsUse, Record, Setting

FORMAT_VERSION = 1
_MOST_SLICES = 64
_SETTINGS: dict[str, type[Setting]] = {"timeSlice": TimeSlice, "computeMode": ComputeMode, "migMode": MigMode}
_SETTING_NAMES = {kind: name for name, kind in _SETTINGS.items()}


class FileJournal:
    def __init__(self, state: Folder, boot_id: str) -> None:
        self._boots = state.child("claims")
        self._boot = file_name(boot_id)
        self._folder = self._boots.child(self._boot)

    def load(self) -> tuple[Sequence[Record], Sequence[str]]:
        for boot in set(self._boots.names()) - {self._boot}:
            self._carry_leases_over(self._boots.child(boot))
            self._boots.delete(boot)
        records, damaged = [], []
        for uid, name in _files(self._folder).items():
            try:
                records.append(_decode_record(self._folder.read(name) or b"", uid))
            except DAMAGE:
                set_aside(self._folder, name)
                damaged.append(uid)
        return records, damaged

    def write(self, record: Record) -> None:
        self._folder.write(f"{file_name(record.claim.uid)}.json", _encode_record(record))

    def delete(self, uid: str) -> None:
        self._folder.delete(f"{file_name(uid)}.json")

    def _carry_leases_over(self, boot: Folder) -> None:
        for uid, name in _files(boot).items():
            with suppress(*DAMAGE):
                if (record := _decode_record(boot.read(name) or b"", uid).after_reboot()).holds:
                    self.write(record)


def stored_records(state: Folder) -> list[Record]:
    """The records of every boot, read without changing anything."""
    boots = [state.child("claims").child(boot) for boot in state.child("claims").names()]
    return [
        _decode_record(boot.read(name) or b"", uid) for boot in boots for uid, name in _files(boot).items()
    ]


def _files(folder: Folder) -> dict[str, str]:
    return {unquote(name.removesuffix(".json")): name for name in folder.names() if name.endswith(".json")}


def _encode_record(record: Record) -> bytes:
    return encode(
        {
            "version": FORMAT_VERSION,
            "claim": vars(record.claim),
            "pods": [vars(pod) for pod in record.pods],
            "holds": [_encode_hold(hold) for hold in record.holds],
        }
    )


def _encode_hold(hold: Hold) -> dict[str, Any]:
    return {
        "device": hold.device,
        "uuid": hold.uuid,
        "adminAccess": hold.admin_access,
        "released": hold.released,
        "shared": hold.shared,
        "resource": hold.resource,
        "slices": hold.slices and {"start": hold.slices.start, "size": len(hold.slices)},
        "made": hold.made,
        "mps": hold.mps
        and {
            "daemon": hold.mps.daemon,
            "multiUser": hold.mps.multi_user,
            "limits": _encode_limits(hold.mps.limits),
        },
        "ownLimits": _encode_limits(hold.own_limits),
        "changes": {
            _SETTING_NAMES[type(change.wanted)]: {
                "wanted": change.wanted.value,
                "original": change.original.value,
            }
            for change in hold.changes
        },
    }


def _encode_limits(limits: Limits) -> dict[str, Any]:
    return {"threadPercentage": limits.thread_percentage, "memoryBytes": limits.memory_bytes}


def _decode_record(content: bytes, uid: str) -> Record:
    document = decode(content)
    record = Record(
        _decode_ref(document["claim"]),
        tuple(map(_decode_hold, typed(document["holds"], list))),
        tuple(map(_decode_ref, typed(document["pods"], list))),
    )
    if record.claim.uid != uid:
        raise ValueError("the record is of another claim")
    return record


def _decode_ref(ref: dict[str, Any]) -> Ref:
    return Ref(typed(ref["namespace"], str), typed(ref["name"], str), typed(ref["uid"], str))


def _decode_hold(hold: dict[str, Any]) -> Hold:
    changes = (
        Change(kind(change["wanted"]), kind(change["original"]))
        for name, change in hold["changes"].items()
        if (kind := _SETTINGS.get(name))
    )
    return Hold(
        device=typed(hold["device"], str),
        uuid=typed(hold["uuid"], str),
        admin_access=typed(hold["adminAccess"], bool),
        changes=tuple(changes),
        released=typed(hold["released"], bool),
        shared=typed(hold["shared"], bool),
        resource=None if hold["resource"] is None else typed(hold["resource"], str),
        slices=None if hold["slices"] is None else _decode_slices(hold["slices"]),
        made=typed(hold["made"], bool),
        mps=None if hold["mps"] is None else _decode_mps(hold["mps"]),
        own_limits=_decode_limits(hold["ownLimits"]),
    )


def _decode_slices(slices: dict[str, Any]) -> range:
    start, size = typed(slices["start"], int), typed(slices["size"], int)
    if not (0 <= start < start + size <= _MOST_SLICES):
        raise ValueError("no card has such slices")
    return range(start, start + size)


def _decode_mps(mps: dict[str, Any]) -> MpsUse:
    return MpsUse(typed(mps["daemon"], str), typed(mps["multiUser"], bool), _decode_limits(mps["limits"]))


def _decode_limits(limits: dict[str, Any]) -> Limits:
    values = limits["threadPercentage"], limits["memoryBytes"]
    return Limits(*(None if value is None else typed(value, int) for value in values))
