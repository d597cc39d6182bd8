"""Writes a CDI spec for each claim, in the directory that the container runtime reads.

A spec also carries a copy of its claim's checkpoint, as a device that no container is given. That costs no
write of its own, and this version of CDI has no other place for it.
"""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from adapters.disk.checkpoint import decode_checkpoint, encode_checkpoint
from adapters.disk.directory import (
    DAMAGE,
    Directory,
    MemoryDirectory,
    checkpoint_directory,
    decode,
    delete_drafts,
    encode,
    file_name,
    named_in,
)
from core.errors import Unreachable
from core.model.checkpoint import ClaimCheckpoint
from core.model.container_edits import ContainerEdits, Mount

# The kind and file names are ours alone, so another driver's specs never clash or are mistaken for ours.
_KIND = "gpudra.dev/claim"
_PREFIX, _SUFFIX = "gpudra.dev-claim_", ".json"
# This is the lowest version that has hostPath, so the one that most runtimes accept.
_CDI_VERSION = "0.5.0"
_COPY_DEVICE, _COPY_VARIABLE = "record", "GPUDRA_RECORD="
_ENDED_SUFFIX = ".ended"


class CdiDirectory:
    """Keeps the claims' CDI specs, and recovers a claim's checkpoint from its spec."""

    def __init__(self, directory: Directory, boot_id: str = "", state: Directory | None = None) -> None:
        """A spec that cannot be deleted is marked as ended in `state`. A reader needs no `state`."""
        self._marks = checkpoint_directory(state or MemoryDirectory(), boot_id)
        self._marked: set[str] = set()
        self._directory = directory
        self._boot_id = boot_id

    def write(
        self, checkpoint: ClaimCheckpoint, common: ContainerEdits, devices: Mapping[str, ContainerEdits]
    ) -> Mapping[str, str]:
        uid = checkpoint.claim.uid
        spec = {
            "cdiVersion": _CDI_VERSION,
            "kind": _KIND,
            "containerEdits": _encode_edits(common),
            "devices": [
                {"name": f"{uid}-{name}", "containerEdits": _encode_edits(edits)}
                for name, edits in {**devices, _COPY_DEVICE: self._copy_of(checkpoint)}.items()
            ],
        }
        self._directory.write(_file_of(uid), encode(spec))
        self._unmark(uid)
        return {name: f"{_KIND}={uid}-{name}" for name in devices}

    def delete(self, uid: str) -> None:
        try:
            self._directory.delete(_file_of(uid))
        except Unreachable:
            with suppress(Unreachable):
                if not self._is_ended(uid):
                    self._marks.write(_mark_of(uid), self._digest(uid))
                    self._marked.add(uid)
            raise
        self._unmark(uid)

    def uids(self) -> Sequence[str]:
        return sorted({*named_in(self._directory, _PREFIX, _SUFFIX), *self._marked})

    def checkpoint(self, uid: str) -> ClaimCheckpoint | None:
        if self._is_ended(uid):
            return None
        try:
            (device,) = (it for it in self._read(uid)["devices"] if it["name"] == f"{uid}-{_COPY_DEVICE}")
            copy = decode(device["containerEdits"]["env"][0].removeprefix(_COPY_VARIABLE).encode())
            return decode_checkpoint(copy, uid) if copy["boot"] == self._boot_id else None
        except (IndexError, *DAMAGE):
            return None

    def recover(self) -> None:
        self._marked = set(named_in(self._marks, "", _ENDED_SUFFIX))
        delete_drafts(self._directory, _PREFIX)

    def mounts(self, uid: str, cdi_id: str) -> list[Mount]:
        """Return what a runtime would mount for one device."""
        mounts = self._edits(uid, cdi_id).get("mounts", [])
        return [Mount(mount["containerPath"], mount["hostPath"], tuple(mount["options"])) for mount in mounts]

    def env(self, uid: str, cdi_id: str) -> dict[str, str]:
        """Return the environment variables that a runtime would set for one device."""
        return dict(entry.split("=", 1) for entry in self._edits(uid, cdi_id).get("env", []))

    def _edits(self, uid: str, cdi_id: str) -> dict[str, Any]:
        (device,) = (it for it in self._read(uid)["devices"] if f"{_KIND}={it['name']}" == cdi_id)
        return dict(device["containerEdits"])

    def _copy_of(self, checkpoint: ClaimCheckpoint) -> ContainerEdits:
        """Encode the checkpoint without its released holds, which end without a new write of the spec."""
        copy = encode_checkpoint(replace(checkpoint, holds=checkpoint.live_holds)) | {"boot": self._boot_id}
        return ContainerEdits(env=(_COPY_VARIABLE + encode(copy).decode(),))

    def _is_ended(self, uid: str) -> bool:
        """Return whether the spec is marked as ended.

        A mark holds the spec's digest, so an old one cannot end a claim that was prepared again.
        """
        return uid in self._marked and self._marks.read(_mark_of(uid)) == self._digest(uid)

    def _unmark(self, uid: str) -> None:
        if uid in self._marked:
            self._marks.delete(_mark_of(uid))
            self._marked.discard(uid)

    def _digest(self, uid: str) -> bytes:
        return hashlib.sha256(self._directory.read(_file_of(uid)) or b"").hexdigest().encode()

    def _read(self, uid: str) -> dict[str, Any]:
        return decode(self._directory.read(_file_of(uid)) or b"")


def _file_of(uid: str) -> str:
    return f"{_PREFIX}{file_name(uid)}{_SUFFIX}"


def _mark_of(uid: str) -> str:
    return f"{file_name(uid)}{_ENDED_SUFFIX}"


def _encode_edits(edits: ContainerEdits) -> dict[str, Any]:
    sections = {
        "env": edits.env,
        "deviceNodes": [{"path": node.path, "hostPath": node.host_path} for node in edits.device_nodes],
        "mounts": [
            {"containerPath": mount.path, "hostPath": mount.host_path, "options": mount.options}
            for mount in edits.mounts
        ],
        "hooks": [
            {"hookName": "createContainer", "path": hook.host_path, "args": hook.args, "env": hook.env}
            for hook in edits.hooks
        ],
    }
    return {name: section for name, section in sections.items() if section}
