"""A record as JSON. docs/reference/state.md gives the format.

Models read it. It is written by hand, because that is faster and every prepare does it.
"""

from typing import Annotated, Any

from pydantic import ValidateAs

from adapters.disk.fields import Document, StoredModel, StoredRef, StoredSlices, encode_ref, key
from core.cards import ComputeMode, TimeSlice
from core.records import Change, Hold, Limits, MigMode, MpsUse, Record, Setting

FORMAT_VERSION = 1
_SETTINGS: dict[str, type[Setting]] = {"timeSlice": TimeSlice, "computeMode": ComputeMode, "migMode": MigMode}
_SETTING_NAMES = {kind: name for name, kind in _SETTINGS.items()}


def encode_record(record: Record) -> Document:
    return {
        "version": FORMAT_VERSION,
        "claim": encode_ref(record.claim),
        "pods": [encode_ref(pod) for pod in record.pods],
        "holds": [_encode_hold(hold) for hold in record.holds],
    }


def _encode_hold(hold: Hold) -> Document:
    return {
        "device": hold.device,
        "uuid": hold.uuid,
        "adminAccess": hold.admin_access,
        "released": hold.released,
        "shared": hold.shared,
        **({"allocated": hold.allocated, "shares": hold.shares} if hold.allocated else {}),
        "resource": hold.resource,
        "slices": {"start": hold.slices.start, "size": len(hold.slices)} if hold.slices else None,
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


def _encode_limits(limits: Limits) -> Document:
    return {"threadPercentage": limits.thread_percentage, "memoryBytes": limits.memory_bytes}


def decode_record(document: Document, uid: str) -> Record:
    """Raises one of DAMAGE."""
    record = _Record.read(document).to_record()
    if record.claim.uid != uid or not record.holds:
        raise ValueError("the record is of another claim, or of nothing")
    return record


class _Limits(StoredModel):
    thread_percentage: Annotated[int | None, key("threadPercentage")]
    memory_bytes: Annotated[int | None, key("memoryBytes")]

    def to_limits(self) -> Limits:
        return Limits(self.thread_percentage, self.memory_bytes)


class _Mps(StoredModel):
    daemon: Annotated[str, key("daemon")]
    multi_user: Annotated[bool, key("multiUser")]
    limits: Annotated[_Limits, key("limits")]

    def to_use(self) -> MpsUse:
        return MpsUse(self.daemon, self.multi_user, self.limits.to_limits())


class _Hold(StoredModel):
    device: Annotated[str, key("device")]
    uuid: Annotated[str, key("uuid")]
    admin_access: Annotated[bool, key("adminAccess")]
    released: Annotated[bool, key("released")]
    shared: Annotated[bool, key("shared")]
    allocated: Annotated[str | None, ValidateAs(str, str), key("allocated")] = None
    """It may be left out, but is never null."""
    shares: Annotated[int | None, key("shares")] = None
    resource: Annotated[str | None, key("resource")]
    slices: Annotated[StoredSlices | None, key("slices")]
    made: Annotated[bool, key("made")]
    mps: Annotated[_Mps | None, key("mps")]
    own_limits: Annotated[_Limits, key("ownLimits")]
    changes: Annotated[dict[str, Any], key("changes")]
    """A setting that only a newer release knows may have any shape."""

    def to_hold(self) -> Hold:
        changes = (
            Change(kind(change["wanted"]), kind(change["original"]))
            for name, change in self.changes.items()
            if (kind := _SETTINGS.get(name))
        )
        return Hold(
            device=self.device,
            uuid=self.uuid,
            admin_access=self.admin_access,
            changes=tuple(changes),
            released=self.released,
            shared=self.shared,
            resource=self.resource,
            slices=self.slices.to_range() if self.slices else None,
            made=self.made,
            mps=self.mps.to_use() if self.mps else None,
            own_limits=self.own_limits.to_limits(),
            allocated=self.allocated,
            shares=self.shares,
        )


class _Record(StoredModel):
    claim: Annotated[StoredRef, key("claim")]
    pods: Annotated[list[StoredRef], key("pods")]
    holds: Annotated[list[_Hold], key("holds")]

    def to_record(self) -> Record:
        holds = tuple(hold.to_hold() for hold in self.holds)
        return Record(self.claim.to_ref(), holds, tuple(pod.to_ref() for pod in self.pods))
