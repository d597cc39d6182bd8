"""Defines the messages between the agent and the MPS supervisor, and the directory that carries them.

    bell                A FIFO that the supervisor reads. Opening it also shows whether there is one.
    <key>/request.json  The agent writes this to ask for a daemon.
    <key>/status.json   The supervisor writes this. It counts only while <key>/keeper.lock is held.
    <key>/pipe/         This is mounted into clients, as is <key>/ in the shared-memory directory.

The two programs are upgraded separately, so a later format keeps these names and the messages' keys. It
raises the version only when an older supervisor would run the daemon wrongly, and that supervisor then
refuses the request.
"""

import errno
import fcntl
import hashlib
import json
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from core.errors import Problem
from core.model.mps import MpsDaemon, MpsFailed

FORMAT_VERSION = 1

_DECODING_ERRORS = (ValueError, KeyError, TypeError, RecursionError)
_FOR_EVERYONE = 0o1777

_Message = TypeVar("_Message")


@dataclass(frozen=True)
class DriverLocation:
    """Says where a real driver is, as both processes see it.

    It travels with each request, so that the supervisor has no setting of its own to go stale.
    """

    driver_root: str
    host_root: str
    search_path: tuple[str, ...] = ()


@dataclass(frozen=True)
class DaemonSpec:
    """Describes a daemon that is wanted, and the boot and the driver that it is wanted under."""

    daemon: MpsDaemon
    driver_location: DriverLocation | None
    """This is None for simulated GPUs."""
    boot_id: str
    epoch: str
    version: int = FORMAT_VERSION

    def is_current(self, boot_id: str, epoch: str) -> bool:
        """Return whether the spec is of this boot and driver.

        If not, its GPUs may be other ones, and its clients are gone.
        """
        return (self.boot_id, self.epoch) == (boot_id, epoch)

    def is_like(self, other: "DaemonSpec") -> bool:
        """Return whether one running daemon fulfils both specs. The search path matters only at its start."""
        return self._without_search_path() == other._without_search_path()

    def _without_search_path(self) -> "DaemonSpec":
        location = self.driver_location and replace(self.driver_location, search_path=())
        return replace(self, driver_location=location)


@dataclass(frozen=True)
class DaemonRequest:
    """The agent asks for a daemon with this message."""

    spec: DaemonSpec
    token: str
    """A new token asks for a new status, without waiting out a back-off."""


@dataclass(frozen=True)
class DaemonStatus:
    """The supervisor answers the request with the same token. No problem means that the daemon is ready."""

    token: str
    problem: Problem | None


class ControlDir:
    """Names the directory through which the agent and the supervisor work together."""

    def __init__(self, directory: Path, shm_root: Path = Path("/dev/shm")) -> None:
        self.directory = directory
        self.bell = directory / "bell"
        # This is on the host's own tmpfs, so nobody has to mount one. The chart works out the same name.
        self.shm = shm_root / f"gpudra-mps-{_key(str(directory))}"

    def files_of(self, name: str) -> "DaemonFiles":
        return DaemonFiles(self, _key(name))

    def all_files(self) -> list["DaemonFiles"]:
        return [DaemonFiles(self, key) for key in _keys_in(self.directory)]

    def wake_supervisor(self) -> bool:
        """Wake the supervisor, and return whether there is one."""
        try:
            bell = os.open(self.bell, os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            return False
        with suppress(OSError):
            os.write(bell, b"!")
        os.close(bell)
        return True


class DaemonFiles:
    """Reads and writes one daemon's files. They are named by a digest, so any daemon name is safe."""

    def __init__(self, control_dir: ControlDir, key: str) -> None:
        self.key = key
        self.directory = control_dir.directory / key
        self.pipe = self.directory / "pipe"
        self.logs = self.directory / "log"
        self.output = self.directory / "output"
        self.shm = control_dir.shm / key
        self._request = self.directory / "request.json"
        self._status = self.directory / "status.json"
        self._lock = self.directory / "keeper.lock"

    def request(self) -> DaemonRequest | None:
        return _read(self._request, decode_request)

    def post(self, request: DaemonRequest) -> None:
        with as_mps_failure():
            self.directory.mkdir(parents=True, exist_ok=True, mode=0o700)
            _write(self._request, encode_request(request))

    def withdraw(self) -> None:
        with as_mps_failure(), suppress(FileNotFoundError):
            self._request.unlink()

    def status(self) -> DaemonStatus | None:
        return _read(self._status, decode_status) if self.is_supervised() else None

    def report(self, status: DaemonStatus) -> None:
        _write(self._status, encode_status(status))

    def is_supervised(self) -> bool:
        """Return whether a supervisor holds the daemon's lock."""
        with suppress(OSError), self._lock.open() as probe:
            try:
                fcntl.flock(probe, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the daemon's lock, which shows the agent that a supervisor is running it."""
        self._status.unlink(missing_ok=True)
        with self._lock.open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def open_to_clients(self) -> None:
        """Make the directories that clients use. None is replaced, since containers may have it mounted."""
        self.shm.parent.mkdir(exist_ok=True, mode=0o700)
        if not _is_ours(self.shm.parent):
            raise OSError(errno.EPERM, "it belongs to another user", str(self.shm.parent))
        self.shm.parent.chmod(0o700)
        for directory in self.pipe, self.logs, self.shm:
            directory.mkdir(exist_ok=True)
            directory.chmod(_FOR_EVERYONE)

    def clear_pipe(self) -> None:
        for entry in self.pipe.glob("*"):
            with suppress(OSError):
                entry.unlink()

    def remove(self) -> None:
        shutil.rmtree(self.directory, ignore_errors=True)

    def remove_shm(self) -> None:
        if _is_ours(self.shm.parent):
            shutil.rmtree(self.shm, ignore_errors=True)


@contextmanager
def as_mps_failure() -> Iterator[None]:
    """Turn an OSError into MpsFailed."""
    try:
        yield
    except OSError as error:
        cause = f"MPS cannot use {error.filename or 'its files'}: {error.strerror}"
        raise MpsFailed(cause, "Check the permissions and free space there") from error


def encode_request(request: DaemonRequest) -> bytes:
    spec = request.spec
    fields = {
        "daemon": _encode_daemon(spec.daemon),
        "site": spec.driver_location and _encode_location(spec.driver_location),
        "boot_id": spec.boot_id,
        "epoch": spec.epoch,
        "version": spec.version,
    }
    return json.dumps({"order": fields, "token": request.token}).encode()


def encode_status(status: DaemonStatus) -> bytes:
    problem = status.problem
    fields = problem and {"code": problem.code, "cause": problem.cause, "remedy": problem.remedy}
    return json.dumps({"token": status.token, "problem": fields}).encode()


def decode_request(content: bytes) -> DaemonRequest:
    request = json.loads(content)
    fields = request["order"]
    driver_location = fields["site"] and _decode_location(fields["site"])
    spec = DaemonSpec(
        _decode_daemon(fields["daemon"]),
        driver_location,
        boot_id=fields["boot_id"],
        epoch=fields["epoch"],
        version=int(fields["version"]),
    )
    return DaemonRequest(spec, request["token"])


def decode_status(content: bytes) -> DaemonStatus:
    status = json.loads(content)
    problem = status["problem"]
    return DaemonStatus(status["token"], problem and MpsFailed(problem["cause"], problem["remedy"]).problem)


def _encode_location(driver_location: DriverLocation) -> dict[str, Any]:
    return {
        "driver_root": driver_location.driver_root,
        "host_root": driver_location.host_root,
        "search_path": driver_location.search_path,
    }


def _encode_daemon(daemon: MpsDaemon) -> dict[str, Any]:
    return {
        "name": daemon.name,
        "uuids": daemon.uuids,
        "thread_percentage": daemon.thread_percentage,
        "memory_limits": daemon.memory_limits,
        "multi_user": daemon.multi_user,
    }


def _decode_location(fields: dict[str, Any]) -> DriverLocation:
    return DriverLocation(fields["driver_root"], fields["host_root"], tuple(fields.get("search_path", ())))


def _decode_daemon(fields: dict[str, Any]) -> MpsDaemon:
    limits = tuple((uuid, int(limit)) for uuid, limit in fields["memory_limits"])
    return MpsDaemon(
        fields["name"], tuple(fields["uuids"]), fields["thread_percentage"], limits, fields["multi_user"]
    )


def _key(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]


def _keys_in(directory: Path) -> list[str]:
    with as_mps_failure(), suppress(FileNotFoundError, NotADirectoryError):
        return [entry.name for entry in directory.iterdir() if re.fullmatch("[0-9a-f]{16}", entry.name)]
    return []


def _is_ours(directory: Path) -> bool:
    """Return whether this is a directory of our own user. Anyone may put one, or a link, into /dev/shm."""
    with suppress(OSError):
        status = directory.lstat()
        return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()
    return False


def _read(path: Path, decode: Callable[[bytes], _Message]) -> _Message | None:
    """Return the message in a file, or None if it is missing or damaged.

    Any other error is raised: to take it for "not wanted" would end a daemon that has clients.
    """
    with as_mps_failure(), suppress(FileNotFoundError, NotADirectoryError, *_DECODING_ERRORS):
        return decode(path.read_bytes())
    return None


def _write(path: Path, content: bytes) -> None:
    draft = path.with_suffix(".draft")
    draft.write_bytes(content)
    draft.replace(path)
