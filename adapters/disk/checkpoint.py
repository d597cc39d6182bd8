"""Stores each claim's checkpoint in claims/<boot id>/<claim UID>.json. See docs/reference/state.md.

With a directory for each boot, what a power cut left half written is never trusted, so no write has to wait
for the disk. Pydantic models read a checkpoint. Plain functions write it, because that is faster and every
prepare does it.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import ValidateAs

from adapters.disk.directory import (
    DAMAGE,
    Directory,
    Document,
    StoredModel,
    StoredRef,
    StoredSlices,
    decode,
    delete_drafts,
    encode,
    encode_ref,
    file_name,
    key,
    named_in,
    set_aside,
    unknown_keys,
    with_keys,
)
from core.errors import Unreachable
from core.model.checkpoint import (
    ClaimCheckpoint,
    DeviceHold,
    MigMode,
    MpsDaemonConfig,
    MpsLimits,
    Setting,
    SettingChange,
)
from core.model.gpu import ComputeMode, TimeSlice

FORMAT_VERSION = 1
_SETTINGS: dict[str, type[Setting]] = {"timeSlice": TimeSlice, "computeMode": ComputeMode, "migMode": MigMode}
_SETTING_NAMES = {kind: name for name, kind in _SETTINGS.items()}

_SUFFIX = ".json"


class FileCheckpointStore:
    """Keeps one file for each prepared claim, and preserves the keys that a newer release added to it."""

    def __init__(self, state: Directory, boot_id: str) -> None:
        self._boots = state.child("claims")
        self._boot = file_name(boot_id)
        self._directory = self._boots.child(self._boot)
        self._newer: dict[str, Document] = {}
        """This holds by UID the keys that a newer release wrote."""
        self._earlier: dict[str, Directory] = {}
        """This holds by boot the directories of earlier boots that could not be deleted."""

    def load(self) -> tuple[Sequence[ClaimCheckpoint], Sequence[str]]:
        delete_drafts(self._directory)
        checkpoints, damaged = {}, []
        for uid in named_in(self._directory, "", _SUFFIX):
            try:
                checkpoints[uid] = self._read(self._directory, uid)
            except (Unreachable, *DAMAGE):
                set_aside(self._directory, _file_of(uid))
                damaged.append(uid)
        for boot in set(self._boots.names()) - {self._boot}:
            with suppress(Unreachable):
                self._carry_over(boot, checkpoints)
        return list(checkpoints.values()), damaged

    def write(self, checkpoint: ClaimCheckpoint) -> None:
        document = encode_checkpoint(checkpoint)
        if newer := self._newer.get(checkpoint.claim.uid):
            document = _with_newer_keys(document, newer)
        self._directory.write(_file_of(checkpoint.claim.uid), encode(document))

    def delete(self, uid: str) -> None:
        for directory in *self._earlier.values(), self._directory:
            directory.delete(_file_of(uid))
        self._newer.pop(uid, None)

    def _read(self, directory: Directory, uid: str) -> ClaimCheckpoint:
        stored = decode(directory.read(_file_of(uid)) or b"")
        checkpoint = decode_checkpoint(stored, uid)
        if stored != (known := encode_checkpoint(checkpoint)):
            self._newer[uid] = _newer_keys(stored, known)
        return checkpoint

    def _carry_over(self, boot: str, checkpoints: dict[str, ClaimCheckpoint]) -> None:
        """Move what outlasts a reboot from an earlier boot's directory to this boot's.

        On a full disk it is still loaded, and its files stay for the next agent.
        """
        self._earlier[boot] = directory = self._boots.child(boot)
        carried = []
        # If the directory was not deleted last time, a GPU may have gone to another holder since.
        held = {hold for checkpoint in checkpoints.values() for hold in checkpoint.holds}
        for uid in sorted(set(named_in(directory, "", _SUFFIX)) - set(checkpoints)):
            with suppress(Unreachable, *DAMAGE):
                stored = decode(directory.read(_file_of(uid)) or b"")
                checkpoint = decode_checkpoint(stored, uid).after_reboot()
                clashes = any(it.clashes_with(other) for it in checkpoint.holds for other in held)
                if checkpoint.holds and not clashes:
                    carried.append(checkpoints.setdefault(uid, checkpoint))
        for checkpoint in carried:
            self.write(checkpoint)
        self._boots.delete(boot)
        del self._earlier[boot]


def checkpoint_path(state: Path, boot_id: str) -> Path:
    return state / "claims" / file_name(boot_id)


def stored_checkpoints(state: Directory) -> list[ClaimCheckpoint]:
    """Return the checkpoints of every boot, without changing anything."""
    boots = [state.child("claims").child(boot) for boot in state.child("claims").names()]
    contents = [(uid, boot.read(_file_of(uid))) for boot in boots for uid in named_in(boot, "", _SUFFIX)]
    return [decode_checkpoint(decode(content), uid) for uid, content in contents if content is not None]


def _file_of(uid: str) -> str:
    return f"{file_name(uid)}{_SUFFIX}"


def _newer_keys(stored: Document, known: Document) -> Document:
    """Return the keys that this release does not know, with those of the holds listed by device."""
    pairs = zip(stored["holds"], known["holds"], strict=True)
    holds = {hold["device"]: unknown_keys(hold, known_hold) for hold, known_hold in pairs}
    return unknown_keys(stored, known) | {"holds": holds}


def _with_newer_keys(document: Document, newer: Document) -> Document:
    holds = [with_keys(hold, newer["holds"].get(hold["device"], {})) for hold in document["holds"]]
    return with_keys(document, newer) | {"holds": holds}


def encode_checkpoint(checkpoint: ClaimCheckpoint) -> Document:
    return {
        "version": FORMAT_VERSION,
        "claim": encode_ref(checkpoint.claim),
        "pods": [encode_ref(pod) for pod in checkpoint.pods],
        "holds": [_encode_hold(hold) for hold in checkpoint.holds],
    }


def _encode_hold(hold: DeviceHold) -> Document:
    return {
        "device": hold.device,
        "uuid": hold.uuid,
        "adminAccess": hold.admin_access,
        "released": hold.released,
        "shared": hold.shared,
        **({"allocated": hold.allocated, "shares": hold.shares} if hold.allocated else {}),
        "resource": hold.resource,
        "slices": {"start": hold.memory_slices.start, "size": len(hold.memory_slices)}
        if hold.memory_slices
        else None,
        "made": hold.created_on_demand,
        "mps": _encode_mps(hold.mps) if hold.mps else None,
        "ownLimits": _encode_limits(hold.own_limits),
        "changes": {
            _SETTING_NAMES[type(change.wanted)]: {
                "wanted": change.wanted.value,
                "original": change.original.value,
            }
            for change in hold.changes
        },
    }


def _encode_mps(mps: MpsDaemonConfig) -> Document:
    return {"daemon": mps.daemon, "multiUser": mps.multi_user, "limits": _encode_limits(mps.limits)}


def _encode_limits(limits: MpsLimits) -> Document:
    return {"threadPercentage": limits.thread_percentage, "memoryBytes": limits.memory_bytes}


def decode_checkpoint(document: Document, uid: str) -> ClaimCheckpoint:
    """Return the checkpoint of the claim with this UID, or raise one of DAMAGE."""
    checkpoint = _Checkpoint.read(document).to_checkpoint()
    if checkpoint.claim.uid != uid or not checkpoint.holds:
        raise ValueError("the checkpoint is of another claim, or has no holds")
    return checkpoint


class _Limits(StoredModel):
    thread_percentage: Annotated[int | None, key("threadPercentage")]
    memory_bytes: Annotated[int | None, key("memoryBytes")]

    def to_limits(self) -> MpsLimits:
        return MpsLimits(self.thread_percentage, self.memory_bytes)


class _Mps(StoredModel):
    daemon: Annotated[str, key("daemon")]
    multi_user: Annotated[bool, key("multiUser")]
    limits: Annotated[_Limits, key("limits")]

    def to_use(self) -> MpsDaemonConfig:
        return MpsDaemonConfig(self.daemon, self.multi_user, self.limits.to_limits())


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
    memory_slices: Annotated[StoredSlices | None, key("slices")]
    created_on_demand: Annotated[bool, key("made")]
    mps: Annotated[_Mps | None, key("mps")]
    own_limits: Annotated[_Limits, key("ownLimits")]
    changes: Annotated[dict[str, Any], key("changes")]
    """A setting that only a newer release knows may have any shape."""

    def to_hold(self) -> DeviceHold:
        changes = (
            SettingChange(kind(change["wanted"]), kind(change["original"]))
            for name, change in self.changes.items()
            if (kind := _SETTINGS.get(name))
        )
        return DeviceHold(
            device=self.device,
            uuid=self.uuid,
            admin_access=self.admin_access,
            changes=tuple(changes),
            released=self.released,
            shared=self.shared,
            resource=self.resource,
            memory_slices=self.memory_slices.to_range() if self.memory_slices else None,
            created_on_demand=self.created_on_demand,
            mps=self.mps.to_use() if self.mps else None,
            own_limits=self.own_limits.to_limits(),
            allocated=self.allocated,
            shares=self.shares,
        )


class _Checkpoint(StoredModel):
    claim: Annotated[StoredRef, key("claim")]
    pods: Annotated[list[StoredRef], key("pods")]
    holds: Annotated[list[_Hold], key("holds")]

    def to_checkpoint(self) -> ClaimCheckpoint:
        holds = tuple(hold.to_hold() for hold in self.holds)
        return ClaimCheckpoint(self.claim.to_ref(), holds, tuple(pod.to_ref() for pod in self.pods))
