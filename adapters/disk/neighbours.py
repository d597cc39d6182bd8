"""Finds other programs that hand out this node's GPUs. Two that keep separate books give one card twice."""

import fcntl
import socket
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO

from adapters.disk.fields import DAMAGE, decode
from core.problems import Code, Problem, Refusal, Unreachable

_CONNECT_SECONDS = 1


class AnotherAgent(Refusal):
    def __init__(self) -> None:
        cause = "Another gpudra agent is serving this node"
        super().__init__(Code.OTHER_PLUGIN_RUNNING, cause, "This one takes over as soon as that one ends")


class AgentLock:
    """Held for the life of the process, and released by the kernel however it ends."""

    def __init__(self, state_folder: Path) -> None:
        try:
            state_folder.mkdir(parents=True, exist_ok=True, mode=0o750)
            self._file: IO[str] = (state_folder / "agent.lock").open("a")
        except OSError as error:
            cause = f"{state_folder} cannot be written: {error.strerror}"
            raise Unreachable(
                Code.DISK_FAILED, cause, "Run as root, or give other kubelet directory paths"
            ) from error

    def acquire(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise AnotherAgent from None

    def close(self) -> None:
        self._file.close()


def foreign_dra_driver(sockets: Iterable[Path]) -> Problem | None:
    """Ask only while we are not serving: NVIDIA's driver has the same sockets as ours."""
    return _serving("NVIDIA's DRA driver", sockets)


def foreign_device_plugin(device_plugins: Path) -> Problem | None:
    return _serving("NVIDIA's device plugin", sorted(device_plugins.glob("nvidia*.sock")))


def foreign_claims(state_folder: Path, boot_id: str) -> Problem | None:
    """Claims that NVIDIA's DRA driver prepared in this boot, and that only it knows how to undo."""
    checkpoint = state_folder / "checkpoint.json"
    try:
        document = decode(checkpoint.read_bytes())
        newest = document[max(key for key in document if key.startswith("v") and key[1:].isdigit())]
        if not newest.get("preparedClaims") or (newest.get("nodeBootID") or boot_id) != boot_id:
            return None
        cause = f"NVIDIA's DRA driver still has claims prepared here, according to {checkpoint}"
    except FileNotFoundError:
        return None
    except (OSError, *DAMAGE):
        cause = f"NVIDIA's DRA driver may still have claims prepared here: {checkpoint} cannot be read"
    remedy = "Drain the node while that driver runs; or, if its pods are gone, delete that file"
    return Problem(Code.OTHER_PLUGIN_CLAIMS, cause, remedy)


def _serving(who: str, sockets: Iterable[Path]) -> Problem | None:
    for path in sockets:
        with socket.socket(socket.AF_UNIX) as probe, suppress(OSError):
            probe.settimeout(_CONNECT_SECONDS)
            probe.connect(str(path))
            cause = f"{who} is serving on {path}"
            return Problem(
                Code.OTHER_PLUGIN_RUNNING, cause, "Drain the node, then remove that plugin from it"
            )
    return None
