"""A record as JSON. docs/reference/state.md gives the format."""

from adapters.disk.fields import Document, decode_slices, encode_slices, typed
from core.cards import ComputeMode, TimeSlice
from core.claims import Ref
from core.records import Change, Hold, Limits, MigMode, MpsUse, Record, Setting

FORMAT_VERSION = 1
_SETTINGS: dict[str, type[Setting]] = {"timeSlice": TimeSlice, "computeMode": ComputeMode, "migMode": MigMode}
_SETTING_NAMES = {kind: name for name, kind in _SETTINGS.items()}


def encode_record(record: Record) -> Document:
    return {
        "version": FORMAT_VERSION,
        "claim": vars(record.claim),
        "pods": [vars(pod) for pod in record.pods],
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
        "slices": encode_slices(hold.slices),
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
    record = Record(
        _decode_ref(document["claim"]),
        tuple(map(_decode_hold, typed(document["holds"], list))),
        tuple(map(_decode_ref, typed(document["pods"], list))),
    )
    if record.claim.uid != uid or not record.holds:
        raise ValueError("the record is of another claim, or of nothing")
    return record


def _decode_ref(ref: Document) -> Ref:
    return Ref(typed(ref["namespace"], str), typed(ref["name"], str), typed(ref["uid"], str))


def _decode_hold(hold: Document) -> Hold:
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
        slices=decode_slices(hold["slices"]),
        made=typed(hold["made"], bool),
        mps=None if hold["mps"] is None else _decode_mps(hold["mps"]),
        own_limits=_decode_limits(hold["ownLimits"]),
        allocated=typed(hold["allocated"], str) if "allocated" in hold else None,
        shares=None if hold.get("shares") is None else typed(hold["shares"], int),
    )


def _decode_mps(mps: Document) -> MpsUse:
    return MpsUse(typed(mps["daemon"], str), typed(mps["multiUser"], bool), _decode_limits(mps["limits"]))


def _decode_limits(limits: Document) -> Limits:
    values = limits["threadPercentage"], limits["memoryBytes"]
    return Limits(*(None if value is None else typed(value, int) for value in values))
