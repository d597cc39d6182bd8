"""Stores a simulated machine's state: on disk, shared between processes, or in memory."""

import fcntl
import json
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple, Protocol

from pydantic import TypeAdapter

from adapters.fake_gpu.state import MachineState
from core.errors import BadInput, Code, Unreachable

# A poll is one stat, but waking for it is a good part of what an idle agent spends.
_POLL_SECONDS = 0.5
# File times are coarse and inodes are reused, so a file this new could change and keep its revision.
_SETTLING_NS = 2 * 10**9


class Store(Protocol):
    """Keeps a machine's state, and knows which GPUs have clients."""

    def locked(self) -> AbstractContextManager[object]:
        """Lock out every other user of the store. Every change is made under this lock."""

    def load(self) -> MachineState | None: ...

    def save(self, state: MachineState) -> None: ...

    def attach(self, index: int) -> Callable[[], None]:
        """Become a client of a GPU, until the returned function is called or the process dies."""

    def has_clients(self, index: int) -> bool: ...

    def revision(self) -> object:
        """Return a value that differs after each save. This and `await_change` need no lock."""

    def await_change(self, revision: object, seconds: float) -> None: ...


class MemoryStore:
    def __init__(self) -> None:
        self._lock = threading.Condition(threading.Lock())
        self._saves = 0
        self._state: MachineState | None = None
        self._clients: Counter[int] = Counter()

    def locked(self) -> AbstractContextManager[object]:
        return self._lock

    def load(self) -> MachineState | None:
        return self._state

    def save(self, state: MachineState) -> None:
        self._state = state
        self._saves += 1
        self._lock.notify_all()

    def attach(self, index: int) -> Callable[[], None]:
        self._clients[index] += 1
        return lambda: self._clients.subtract([index])

    def has_clients(self, index: int) -> bool:
        return self._clients[index] > 0

    def revision(self) -> object:
        return self._saves

    def await_change(self, revision: object, seconds: float) -> None:
        with self._lock:
            self._lock.wait_for(lambda: self._saves != revision, seconds)


class _Read(NamedTuple):
    content: bytes
    state: MachineState
    settled: object
    """This is the file's revision, if that was old enough to prove that the content is current."""


class DiskStore:
    """Keeps the state in a file.

    A client holds a shared lock for its GPU, so the kernel notices its death.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._file = directory / "state.json"
        self._last_read: _Read | None = None

    def exists(self) -> bool:
        return os.access(self._file, os.F_OK)

    @contextmanager
    def locked(self) -> Iterator[None]:
        with self._as_disk_failure():
            self._directory.mkdir(parents=True, exist_ok=True)
            with (self._directory / "state.lock").open("a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield

    def load(self) -> MachineState | None:
        now_ns, last = time.time_ns(), self._last_read
        if not (revision := self.revision()):
            return None
        if last and last.settled == revision:
            return last.state
        with self._as_disk_failure():
            content = self._file.read_bytes()
        state = last.state if last and last.content == content else self._decode(content)
        _inode, modified_ns, _size = revision
        is_settled = now_ns - modified_ns > _SETTLING_NS
        self._last_read = _Read(content, state, settled=revision if is_settled else None)
        return state

    def save(self, state: MachineState) -> None:
        draft = self._file.with_suffix(".draft")
        draft.write_bytes(_codec().dump_json(state, by_alias=True))
        draft.replace(self._file)

    def attach(self, index: int) -> Callable[[], None]:
        client = (self._directory / f"clients-{index}.lock").open("a")
        fcntl.flock(client, fcntl.LOCK_SH)
        return client.close

    def has_clients(self, index: int) -> bool:
        with (self._directory / f"clients-{index}.lock").open("a") as probe:
            try:
                fcntl.flock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def revision(self) -> tuple[int, int, int] | None:
        try:
            status = self._file.stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns, status.st_size

    def await_change(self, revision: object, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self.revision() == revision and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, _POLL_SECONDS))

    @contextmanager
    def _as_disk_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Unreachable(
                Code.DISK_FAILED,
                f"The simulated GPUs' state in {self._directory} cannot be used: {error.strerror}",
                "Check the directory's permissions and free space",
            ) from error

    def _decode(self, content: bytes) -> MachineState:
        try:
            return _codec().validate_python(json.loads(content))
        except (ValueError, RecursionError) as error:
            raise BadInput(
                Code.STATE_DAMAGED,
                f"{self._file} does not hold the state of simulated GPUs",
                "Restart the agent, which installs the GPUs afresh",
            ) from error


@cache
def _codec() -> TypeAdapter[MachineState]:
    return TypeAdapter(MachineState)
