"""CDI specs, one for each claim, in the folder that the container runtime reads."""

from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import unquote

from adapters.disk.fields import DAMAGE, decode, encode, typed
from adapters.disk.folder import Folder, file_name
from core.edits import ContainerEdits, Mount

# Our own kind and file names: another driver's specs are never mistaken for ours, nor clash with them.
_KIND = "gpudra.dev/claim"
_PREFIX, _SUFFIX = "gpudra.dev-claim_", ".json"
# The lowest version that has hostPath, so the one that most runtimes accept.
_CDI_VERSION = "0.5.0"


class CdiFolder:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def write(
        self, uid: str, common: ContainerEdits, devices: Mapping[str, ContainerEdits]
    ) -> Mapping[str, str]:
        spec = {
            "cdiVersion": _CDI_VERSION,
            "kind": _KIND,
            "containerEdits": _encode_edits(common),
            "devices": [
                {"name": f"{uid}-{name}", "containerEdits": _encode_edits(edits)}
                for name, edits in devices.items()
            ],
        }
        self._folder.write(_file_of(uid), encode(spec))
        return {name: f"{_KIND}={uid}-{name}" for name in devices}

    def delete(self, uid: str) -> None:
        self._folder.delete(_file_of(uid))

    def uids(self) -> Sequence[str]:
        ours = (name for name in self._folder.names() if name.startswith(_PREFIX) and name.endswith(_SUFFIX))
        return [unquote(name.removeprefix(_PREFIX).removesuffix(_SUFFIX)) for name in ours]

    def devices(self, uid: str) -> Sequence[str]:
        try:
            return [
                typed(device["name"], str).removeprefix(f"{uid}-") for device in self._read(uid)["devices"]
            ]
        except DAMAGE:
            return []

    def mounts(self, uid: str, cdi_id: str) -> list[Mount]:
        """What a runtime would mount for one device."""
        (device,) = (d for d in self._read(uid)["devices"] if f"{_KIND}={d['name']}" == cdi_id)
        mounts = device["containerEdits"].get("mounts", [])
        return [Mount(mount["containerPath"], mount["hostPath"], tuple(mount["options"])) for mount in mounts]

    def _read(self, uid: str) -> dict[str, Any]:
        return decode(self._folder.read(_file_of(uid)) or b"")


def _file_of(uid: str) -> str:
    return f"{_PREFIX}{file_name(uid)}{_SUFFIX}"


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
