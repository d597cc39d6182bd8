"""What the agent and the supervisor tell each other.

The two are upgraded apart, so a later format keeps these keys. It raises the version only when an older
supervisor would run the daemon wrongly, and that supervisor then refuses it.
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

# MERGED: What the agent and the supervisor tell each other.
# MERGED: The two are upgraded apart, so a later format keeps these keys. It raises the version only when an older
# MERGED: supervisor would run the daemon wrongly, and that supervisor then refuses it.


FORMAT_VERSION = 1
DAMAGE = (ValueError, KeyError, TypeError, RecursionError)


@dataclass(frozen=True)
class DriverLocation:
    """Where a real driver is, as both processes see it. The supervisor has no such setting to go stale."""

    driver_root: str
    host_root: str
    search_path: tuple[str, ...] = ()


@dataclass(frozen=True)
class DaemonSpec:
    daemon: MpsDaemon
    driver_location: DriverLocation | None
    """None for simulated GPUs."""
    boot_id: str
    epoch: str
    version: int = FORMAT_VERSION

    def stands(self, boot_id: str, epoch: str) -> bool:
        """After a reboot or a change of driver its GPUs may be other ones, and its clients are gone."""
        return (self.boot_id, self.epoch) == (boot_id, epoch)

    def is_like(self, other: "DaemonSpec") -> bool:
        """Return whether a running daemon fulfils both. It has found its files, wherever it looked."""
        one, two = (
            replace(it, driver_location=it.driver_location and replace(it.driver_location, search_path=()))
            for it in (self, other)
        )
        return one == two


@dataclass(frozen=True)
class DaemonRequest:
    order: DaemonSpec
    token: str
    """A new one asks for a new status, without waiting out a back-off."""


@dataclass(frozen=True)
class DaemonStatus:
    token: str
    problem: Problem | None


def encode_request(request: DaemonRequest) -> bytes:
    order = request.order
    fields = {
        "daemon": _encode_daemon(order.daemon),
        "site": order.driver_location and _encode_site(order.driver_location),
        "boot_id": order.boot_id,
        "epoch": order.epoch,
        "version": order.version,
    }
    return json.dumps({"order": fields, "token": request.token}).encode()


def encode_status(status: DaemonStatus) -> bytes:
    problem = status.problem
    fields = problem and {"code": problem.code, "cause": problem.cause, "remedy": problem.remedy}
    return json.dumps({"token": status.token, "problem": fields}).encode()


def decode_request(content: bytes) -> DaemonRequest:
    request = json.loads(content)
    order = request["order"]
    driver_location = order["site"] and _driver_location(order["site"])
    return DaemonRequest(
        DaemonSpec(
            _daemon(order["daemon"]), driver_location, order["boot_id"], order["epoch"], int(order["version"])
        ),
        request["token"],
    )


def decode_status(content: bytes) -> DaemonStatus:
    status = json.loads(content)
    problem = status["problem"]
    return DaemonStatus(status["token"], problem and MpsFailed(problem["cause"], problem["remedy"]).problem)


def _encode_site(driver_location: DriverLocation) -> dict[str, Any]:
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


def _driver_location(fields: dict[str, Any]) -> DriverLocation:
    return DriverLocation(fields["driver_root"], fields["host_root"], tuple(fields.get("search_path", ())))


def _daemon(fields: dict[str, Any]) -> MpsDaemon:
    limits = tuple((uuid, int(limit)) for uuid, limit in fields["memory_limits"])
    return MpsDaemon(
        fields["name"], tuple(fields["uuids"]), fields["thread_percentage"], limits, fields["multi_user"]
    )


# MERGED: The directory through which the agent and the supervisor work together.
# MERGED: bell                A FIFO that the supervisor reads. Opening it also tells whether there is one.
# MERGED: <key>/request.json  The agent's.
# MERGED: <key>/status.json   The supervisor's. It counts only while keeper.lock is held.
# MERGED: <key>/pipe/         Mounted into clients, like <key>/ in the shared-memory directory.


_Message = TypeVar("_Message")

_FOR_EVERYONE = 0o1777


class ControlDir:
    def __init__(self, directory: Path, shm_root: Path = Path("/dev/shm")) -> None:
        self.directory = directory
        self.bell = directory / "bell"
        # The host's own tmpfs, so nobody has to mount one. The chart works out the same name.
        self.shm = shm_root / f"gpudra-mps-{_key(str(directory))}"

    def slot(self, name: str) -> "DaemonFiles":
        return DaemonFiles(self, _key(name))

    def slots(self) -> list["DaemonFiles"]:
        return [DaemonFiles(self, key) for key in _keys_in(self.directory)]

    def ring(self) -> bool:
        """Whether a supervisor is there to hear it."""
        try:
            bell = os.open(self.bell, os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            return False
        with suppress(OSError):
            os.write(bell, b"!")
        os.close(bell)
        return True


class DaemonFiles:
    """One daemon's files. They are named by a digest, so a name of any text and length is safe."""

    def __init__(self, control_dir: ControlDir, key: str) -> None:
        self.key = key
        self.directory = control_dir.directory / key
        self.pipe, self.logs, self.output = (
            self.directory / "pipe",
            self.directory / "log",
            self.directory / "output",
        )
        self.shm = control_dir.shm / key
        self._request, self._status = self.directory / "request.json", self.directory / "status.json"
        self._lock = self.directory / "keeper.lock"

    def request(self) -> DaemonRequest | None:
        return _read(self._request, decode_request)

    def post(self, request: DaemonRequest) -> None:
        with explained():
            self.directory.mkdir(parents=True, exist_ok=True, mode=0o700)
            _write(self._request, encode_request(request))

    def withdraw(self) -> None:
        with explained(), suppress(FileNotFoundError):
            self._request.unlink()

    def status(self) -> DaemonStatus | None:
        return _read(self._status, decode_status) if self.kept() else None

    def report(self, status: DaemonStatus) -> None:
        _write(self._status, encode_status(status))

    def kept(self) -> bool:
        with suppress(OSError), self._lock.open() as probe:
            try:
                fcntl.flock(probe, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    @contextmanager
    def keeping(self) -> Iterator[None]:
        self._status.unlink(missing_ok=True)
        with self._lock.open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def open_to_clients(self) -> None:
        """A directory that exists is never replaced, because running containers have it mounted."""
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
def explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"MPS cannot use {error.filename or 'its files'}: {error.strerror}"
        raise MpsFailed(cause, "Check the permissions and free space there") from error


def _key(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]


def _keys_in(directory: Path) -> list[str]:
    with explained(), suppress(FileNotFoundError, NotADirectoryError):
        return [entry.name for entry in directory.iterdir() if re.fullmatch("[0-9a-f]{16}", entry.name)]
    return []


def _is_ours(directory: Path) -> bool:
    """Anyone may put a directory or a link into /dev/shm."""
    with suppress(OSError):
        status = directory.lstat()
        return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()
    return False


def _read(path: Path, decode: Callable[[bytes], _Message]) -> _Message | None:
    """Any other error is raised: to take it for "not wanted" would end a daemon that has clients."""
    with explained(), suppress(FileNotFoundError, NotADirectoryError, *DAMAGE):
        return decode(path.read_bytes())
    return None


def _write(path: Path, content: bytes) -> None:
    draft = path.with_suffix(".draft")
    draft.write_bytes(content)
    draft.replace(path)
