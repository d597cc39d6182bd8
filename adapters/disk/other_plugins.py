"""Finds other programs that allocate this node's GPUs. Two of them could give out one GPU twice."""

import fcntl
import os
import socket
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from adapters.disk.directory import DAMAGE, decode
from core.errors import Code, GpudraError, Problem, Refusal, Unreachable

_CONNECT_SECONDS = 1


class AnotherAgent(Refusal):
    """Reports that another agent holds the node's lock."""

    def __init__(self) -> None:
        cause = "Another gpudra agent is serving this node"
        super().__init__(Code.OTHER_PLUGIN_RUNNING, cause, "This one takes over as soon as that one ends")


class AgentLock:
    """Lets one agent serve a node. The kernel releases it, however the process ends.

    A lock is on an inode, so deleting `agent.lock` would let a second agent in. Directories are therefore
    locked too: the state directory, and the kubelet's, which outlast a wipe of it. Release 0.1 knows only
    the file.
    """

    def __init__(self, state_directory: Path, *kubelet_directories: Path) -> None:
        self._file = state_directory / "agent.lock"
        self._paths = *kubelet_directories, state_directory, self._file
        self._descriptors: dict[Path, int] = {}
        self._held = False
        self._make_file()

    def acquire(self) -> None:
        """Take the lock, or raise AnotherAgent. Once held, lock again what was deleted, and never raise."""
        if self._held:
            with suppress(GpudraError):
                self._lock_all()
            return
        try:
            self._lock_all()
        except GpudraError:
            self.close()
            raise
        self._held = True

    def close(self) -> None:
        self._held = False
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])

    def _lock_all(self) -> None:
        self._make_file()
        for path in self._paths:
            try:
                self._lock(path)
            except BlockingIOError:
                raise AnotherAgent from None
            except OSError as error:
                # A directory may be absent, or on a file system that locks only files.
                if path == self._file:
                    raise _disk_failed(f"{path} cannot be locked", error) from error

    def _lock(self, path: Path) -> None:
        old = self._descriptors.get(path)
        if old is not None and os.path.samestat(os.fstat(old), path.stat()):
            return
        new = os.open(path, os.O_WRONLY if path == self._file else os.O_RDONLY)
        try:
            fcntl.flock(new, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            os.close(new)
            raise
        self._descriptors[path] = new
        if old is not None:
            os.close(old)

    def _make_file(self) -> None:
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True, mode=0o750)
            self._file.open("a").close()
        except OSError as error:
            raise _disk_failed(f"{self._file.parent} cannot be written", error) from error


def _disk_failed(what: str, error: OSError) -> Unreachable:
    remedy = "Run as root, or give other kubelet directory paths"
    return Unreachable(Code.DISK_FAILED, f"{what}: {error.strerror}", remedy)


def foreign_dra_driver(sockets: Iterable[Path]) -> Problem | None:
    """Return a problem if NVIDIA's DRA driver is serving. It has our sockets, so ask before serving."""
    return _serving("NVIDIA's DRA driver", sockets)


def foreign_device_plugin(device_plugins: Path) -> Problem | None:
    return _serving("NVIDIA's device plugin", sorted(device_plugins.glob("nvidia*.sock")))


def foreign_claims(state_directory: Path, boot_id: str) -> Problem | None:
    """Return a problem if NVIDIA's DRA driver has claims prepared in this boot, which only it can undo."""
    checkpoint = state_directory / "checkpoint.json"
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
