"""Provides what all stored files share: a directory, strict JSON, and a check that the disk can be written.

A `Directory` holds small files that are only ever replaced whole, on disk or in memory. Their JSON is read
strictly in the keys that this release knows, and keys that a newer release has added are skipped.
"""

import json
import os
import shutil
import stat
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, Protocol, Self
from urllib.parse import quote, unquote

from pydantic import BaseModel, ConfigDict, Field

from core.errors import Code, Unreachable
from core.model.claim import ObjectRef
from core.ports.clock import Clock

# Container runtimes read every .json and .yaml, so a file that is being written has another suffix.
_DRAFT_SUFFIX = ".draft"

Document = dict[str, Any]

_MAX_MEMORY_SLICES = 64
DAMAGE = (ValueError, KeyError, TypeError, AttributeError, RecursionError)
"""Decoding raises one of these when a file is not what was written."""

ROOM_BYTES = 128 * 1024
"""This is several times the size of the CDI spec of a claim for eight real GPUs."""
_PROBE_SECONDS = 60
# If the agent is killed while the file is there, the next one deletes it with the other drafts.
_TRIAL_FILE = "gpudra.dev-claim_trial.draft"


class Directory(Protocol):
    """Holds small files that are only ever replaced whole. A failure of the disk raises Unreachable."""

    def names(self) -> list[str]: ...

    def read(self, name: str) -> bytes | None: ...

    def write(self, name: str, content: bytes, durable: bool = False) -> None:
        """Replace the file atomically. Only a durable write is sure to outlast a power cut."""

    def delete(self, name: str) -> None:
        """Delete a file, or a directory with all that it holds."""

    def rename(self, name: str, new_name: str) -> None:
        """Rename a file. This works without free space, and on a file that cannot be read."""

    def probe(self, size_bytes: int) -> None:
        """Raise unless a file of this size can be written. The directory's listing does not change."""

    def child(self, name: str) -> "Directory": ...


def file_name(text: str) -> str:
    """Escape any text for use in a file name. `named_in` reverses that."""
    return quote(text, safe="", errors="backslashreplace")


def checkpoint_directory(state: Directory, boot_id: str) -> Directory:
    return state.child("claims").child(file_name(boot_id))


def named_in(directory: Directory, prefix: str, suffix: str) -> list[str]:
    """Return each text for which there is a file named `prefix + file_name(text) + suffix`."""
    texts = {name: unquote(name.removeprefix(prefix).removesuffix(suffix)) for name in directory.names()}
    return [text for name, text in texts.items() if name == f"{prefix}{file_name(text)}{suffix}"]


def set_aside(directory: Directory, name: str) -> None:
    """Keep a damaged file for inspection, under a name that is never loaded, if the disk allows."""
    with suppress(Unreachable):
        directory.rename(name, f"{name}.damaged")


def delete_drafts(directory: Directory, prefix: str = "") -> None:
    """Delete the temporary files that a killed writer left. Call it only while nothing writes such names."""
    for name in directory.names():
        if name.startswith(prefix) and name.endswith(_DRAFT_SUFFIX):
            with suppress(Unreachable):
                directory.delete(name)


def nearest(path: Path) -> Path:
    """Return the path, or else the nearest one above it that exists, in which it would be made."""
    return next(it for it in (path, *path.absolute().parents) if it.exists())


class DiskDirectory:
    def __init__(self, path: Path | str) -> None:
        self._path = str(path)

    def names(self) -> list[str]:
        with self._translating_errors("listed"), suppress(FileNotFoundError):
            return sorted(os.listdir(self._path))
        return []

    def read(self, name: str) -> bytes | None:
        with (
            self._translating_errors("read", name) as path,
            suppress(FileNotFoundError),
            open(path, "rb") as file,
        ):
            return file.read()
        return None

    def write(self, name: str, content: bytes, durable: bool = False) -> None:
        with self._translating_errors("written", name) as path:
            try:
                _replace_file(path, content, durable)
            except FileNotFoundError:
                os.makedirs(self._path, exist_ok=True)
                _replace_file(path, content, durable)
            if durable:
                _sync_directory(self._path)

    def delete(self, name: str) -> None:
        with (
            self._translating_errors("deleted", name) as path,
            suppress(FileNotFoundError, NotADirectoryError),
        ):
            # The lstat comes first: a read-only file system refuses to delete even what is not there.
            if stat.S_ISDIR(os.lstat(path).st_mode):
                shutil.rmtree(path)
            else:
                os.unlink(path)

    def rename(self, name: str, new_name: str) -> None:
        with self._translating_errors("renamed", name) as path:
            os.replace(path, f"{self._path}/{new_name}")

    def probe(self, size_bytes: int) -> None:
        with (
            self._translating_errors("written") as path,
            tempfile.TemporaryFile(dir=nearest(Path(path))) as file,
        ):
            file.write(bytes(size_bytes))

    def child(self, name: str) -> "DiskDirectory":
        return DiskDirectory(f"{self._path}/{name}")

    @contextmanager
    def _translating_errors(self, verb: str, name: str = "") -> Iterator[str]:
        path = f"{self._path}/{name}" if name else self._path
        try:
            yield path
        except OSError as error:
            cause = f"{path} cannot be {verb}: {error.strerror}"
            raise Unreachable(
                Code.DISK_FAILED, cause, "Check the directory's permissions and free space"
            ) from error


def _replace_file(path: str, content: bytes, durable: bool) -> None:
    try:
        with open(path + _DRAFT_SUFFIX, "wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(path + _DRAFT_SUFFIX, path)
    except OSError:
        with suppress(FileNotFoundError):
            os.unlink(path + _DRAFT_SUFFIX)
        raise


def _sync_directory(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class MemoryDirectory:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._files: dict[str, bytes] = {}
        self._children: dict[str, MemoryDirectory] = {}

    def names(self) -> list[str]:
        with self._lock:
            return sorted([*self._files, *self._children])

    def read(self, name: str) -> bytes | None:
        return self._files.get(name)

    def write(self, name: str, content: bytes, durable: bool = False) -> None:
        with self._lock:
            self._files[name] = content

    def delete(self, name: str) -> None:
        with self._lock:
            self._files.pop(name, None)
            self._children.pop(name, None)

    def rename(self, name: str, new_name: str) -> None:
        with self._lock:
            self._files[new_name] = self._files.pop(name)

    def probe(self, size_bytes: int) -> None:
        """Memory can always be written."""

    def child(self, name: str) -> "MemoryDirectory":
        with self._lock:
            return self._children.setdefault(name, MemoryDirectory())


class StoredModel(BaseModel):
    """Describes a JSON object in a stored file. Each field declares its key with `key`."""

    model_config = ConfigDict(strict=True, validate_by_name=True, serialize_by_alias=True)

    @classmethod
    def read(cls, document: object) -> Self:
        """Validate a stored object, or raise one of DAMAGE."""
        return cls.model_validate(document, by_name=False)


def key(name: str) -> object:
    """Return the annotation that stores a field under this key, whatever the field is called."""
    return Field(alias=name)


def decode(content: bytes) -> Document:
    if not isinstance(document := json.loads(content), dict):
        raise TypeError("the file holds no JSON object")
    return document


def encode(document: Document) -> bytes:
    return json.dumps(document).encode()


def unknown_keys(stored: Document, known: Document) -> Document:
    """Return what `stored` has beyond `known`, which is the same object as this release would write it."""
    unknown = {}
    for name, value in stored.items():
        if name not in known:
            unknown[name] = value
        elif isinstance(known[name], dict) and (inner := unknown_keys(value, known[name])):
            unknown[name] = inner
    return unknown


def with_keys(known: Document, unknown: Document) -> Document:
    """Put back what `unknown_keys` found, wherever the object that had it is still there."""
    merged = known | {name: value for name, value in unknown.items() if name not in known}
    for name, value in unknown.items():
        if isinstance(known.get(name), dict) and isinstance(value, dict):
            merged[name] = with_keys(known[name], value)
    return merged


class StoredSlices(StoredModel):
    """Stores a range of a MIG GPU's memory slices."""

    start: Annotated[int, key("start")]
    size: Annotated[int, key("size")]

    def to_range(self) -> range:
        if not 0 <= self.start < self.start + self.size <= _MAX_MEMORY_SLICES:
            raise ValueError("no GPU has such slices")
        return range(self.start, self.start + self.size)


class StoredRef(StoredModel):
    namespace: Annotated[str, key("namespace")]
    name: Annotated[str, key("name")]
    uid: Annotated[str, key("uid")]

    def to_ref(self) -> ObjectRef:
        return ObjectRef(self.namespace, self.name, self.uid)


def encode_ref(ref: ObjectRef) -> Document:
    return {"namespace": ref.namespace, "name": ref.name, "uid": ref.uid}


class DiskWatch:
    """Knows whether a claim's checkpoint and CDI spec could be written now.

    The checkpoint store must write through `state` and the CDI specs through `cdi`, so that their failures
    are seen here.
    """

    def __init__(
        self, state: Directory, cdi: Directory, boot_id: str, clock: Clock, look: Callable[[], None]
    ) -> None:
        """`look` raises for what can be seen without a write, such as a file system that is full."""
        self._clock = clock
        self._check_without_writing = look
        self._probed_at: float | None = None
        of_checkpoints, of_specs = _WriteCheck(checkpoint_directory(state, boot_id)), _WriteCheck(cdi)
        self._write_checks = of_checkpoints, of_specs
        self.state = _WatchedDirectory(state, of_checkpoints)
        self.cdi = _WatchedDirectory(cdi, of_specs)

    def check(self) -> None:
        """Raise while either directory cannot be written. A healthy one is written to only once a minute."""
        self._check_without_writing()
        for write_check in self._write_checks:
            write_check.retry()
        now = self._clock.seconds()
        if self._probed_at is None or now - self._probed_at >= _PROBE_SECONDS:
            for write_check in self._write_checks:
                write_check.directory.probe(ROOM_BYTES)
            self._probed_at = now


class _WriteCheck:
    """Counts the failures in one directory, and tests it until a write works again."""

    def __init__(self, directory: Directory) -> None:
        self.directory = directory
        self._lock = threading.Lock()
        self._failures = self._recovered = 0
        self._needed_bytes = ROOM_BYTES

    def note_failure(self, size_bytes: int) -> None:
        with self._lock:
            self._failures += 1
            self._needed_bytes = max(self._needed_bytes, size_bytes)

    def retry(self) -> None:
        """After a failure, do all that a prepare and an unprepare would do."""
        if (failures := self._failures) != self._recovered:
            self.directory.write(_TRIAL_FILE, bytes(self._needed_bytes))
            self.directory.delete(_TRIAL_FILE)
            self._recovered = failures


class _WatchedDirectory:
    """Passes each call on to a directory, and notes the writes and deletes that fail."""

    def __init__(self, directory: Directory, write_check: _WriteCheck) -> None:
        self._directory = directory
        self._write_check = write_check

    def names(self) -> list[str]:
        return self._directory.names()

    def read(self, name: str) -> bytes | None:
        return self._directory.read(name)

    def write(self, name: str, content: bytes, durable: bool = False) -> None:
        try:
            self._directory.write(name, content, durable=durable)
        except Unreachable:
            self._write_check.note_failure(len(content))
            raise

    def delete(self, name: str) -> None:
        try:
            self._directory.delete(name)
        except Unreachable:
            self._write_check.note_failure(0)
            raise

    def rename(self, name: str, new_name: str) -> None:
        self._directory.rename(name, new_name)

    def probe(self, size_bytes: int) -> None:
        self._directory.probe(size_bytes)

    def child(self, name: str) -> "_WatchedDirectory":
        return _WatchedDirectory(self._directory.child(name), self._write_check)
