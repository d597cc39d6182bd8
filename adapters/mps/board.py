"""The folder through which the agent and the supervisor work together.

bell                A FIFO that the supervisor reads. Opening it also tells whether there is one.
<key>/request.json  The agent's.
<key>/status.json   The supervisor's. It counts only while keeper.lock is held.
<key>/pipe/         Mounted into clients, like <key>/ in the shared-memory folder.
"""

import errno
import fcntl
import hashlib
import os
import re
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from adapters.mps import messages
from adapters.mps.messages import Request, Status
from core.mps import MpsFailed

_Message = TypeVar("_Message")

_FOR_EVERYONE = 0o1777


class Board:
    def __init__(self, folder: Path, shm_root: Path = Path("/dev/shm")) -> None:
        self.folder = folder
        self.bell = folder / "bell"
        # The host's own tmpfs, so nobody has to mount one. The chart works out the same name.
        self.shm = shm_root / f"gpudra-mps-{_key(str(folder))}"

    def slot(self, name: str) -> "Slot":
        return Slot(self, _key(name))

    def slots(self) -> list["Slot"]:
        return [Slot(self, key) for key in _keys_in(self.folder)]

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


class Slot:
    """One daemon's files. They are named by a digest, so a name of any text and length is safe."""

    def __init__(self, board: Board, key: str) -> None:
        self.key = key
        self.folder = board.folder / key
        self.pipe, self.logs, self.output = self.folder / "pipe", self.folder / "log", self.folder / "output"
        self.shm = board.shm / key
        self._request, self._status = self.folder / "request.json", self.folder / "status.json"
        self._lock = self.folder / "keeper.lock"

    def request(self) -> Request | None:
        return _read(self._request, messages.decode_request)

    def post(self, request: Request) -> None:
        with explained():
            self.folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            _write(self._request, messages.encode_request(request))

    def withdraw(self) -> None:
        with explained(), suppress(FileNotFoundError):
            self._request.unlink()

    def status(self) -> Status | None:
        return _read(self._status, messages.decode_status) if self.kept() else None

    def report(self, status: Status) -> None:
        _write(self._status, messages.encode_status(status))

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
        """A folder that exists is never replaced, because running containers have it mounted."""
        self.shm.parent.mkdir(exist_ok=True, mode=0o700)
        if not _is_ours(self.shm.parent):
            raise OSError(errno.EPERM, "it belongs to another user", str(self.shm.parent))
        self.shm.parent.chmod(0o700)
        for folder in self.pipe, self.logs, self.shm:
            folder.mkdir(exist_ok=True)
            folder.chmod(_FOR_EVERYONE)

    def clear_pipe(self) -> None:
        for entry in self.pipe.glob("*"):
            with suppress(OSError):
                entry.unlink()

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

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


def _keys_in(folder: Path) -> list[str]:
    with explained(), suppress(FileNotFoundError, NotADirectoryError):
        return [entry.name for entry in folder.iterdir() if re.fullmatch("[0-9a-f]{16}", entry.name)]
    return []


def _is_ours(folder: Path) -> bool:
    """Anyone may put a folder or a link into /dev/shm."""
    with suppress(OSError):
        status = folder.lstat()
        return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()
    return False


def _read(path: Path, decode: Callable[[bytes], _Message]) -> _Message | None:
    """Any other error is raised: to take it for "not wanted" would end a daemon that has clients."""
    with explained(), suppress(FileNotFoundError, NotADirectoryError, *messages.DAMAGE):
        return decode(path.read_bytes())
    return None


def _write(path: Path, content: bytes) -> None:
    draft = path.with_suffix(".draft")
    draft.write_bytes(content)
    draft.replace(path)
