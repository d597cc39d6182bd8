"""A folder of small files that are only ever replaced whole, on disk or in memory."""

import os
import shutil
import stat
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol
from urllib.parse import quote, unquote

from core.problems import Code, Unreachable

# Container runtimes read every .json and .yaml, so a draft has another ending.
_DRAFT = ".draft"


class Folder(Protocol):
    def names(self) -> list[str]: ...

    def read(self, name: str) -> bytes | None: ...

    def write(self, name: str, content: bytes, durable: bool = False) -> None:
        """A reader sees the old content or the new. Only a durable write is sure to outlast a power cut."""

    def delete(self, name: str) -> None:
        """A file, or a folder with all it holds."""

    def rename(self, name: str, new_name: str) -> None:
        """Needs neither free space nor a file that can be read."""

    def probe(self, size_bytes: int) -> None:
        """Raise unless a file of this size can be written. It gets no name, so the folder does not change."""

    def child(self, name: str) -> "Folder": ...


def file_name(text: str) -> str:
    """Text from outside as part of a file name, which `named_in` turns back."""
    return quote(text, safe="", errors="backslashreplace")


def named_in(folder: Folder, prefix: str, suffix: str) -> list[str]:
    """Each text for which there is a file named `prefix`, `file_name(text)`, `suffix`."""
    texts = {name: unquote(name.removeprefix(prefix).removesuffix(suffix)) for name in folder.names()}
    return [text for name, text in texts.items() if name == f"{prefix}{file_name(text)}{suffix}"]


def set_aside(folder: Folder, name: str) -> None:
    """If the disk allows, keep a damaged file for whoever looks into it, under a name never loaded."""
    with suppress(Unreachable):
        folder.rename(name, f"{name}.damaged")


def delete_drafts(folder: Folder, prefix: str = "") -> None:
    """What a writer left when it was killed. Call it only while nothing writes such names."""
    for name in folder.names():
        if name.startswith(prefix) and name.endswith(_DRAFT):
            with suppress(Unreachable):
                folder.delete(name)


def nearest(path: Path) -> Path:
    """Return the path, or else the nearest one above it that exists, in which it would be made."""
    return next(it for it in (path, *path.absolute().parents) if it.exists())


class DiskFolder:
    def __init__(self, path: Path | str) -> None:
        self._path = str(path)

    def names(self) -> list[str]:
        with self._explained("listed"), suppress(FileNotFoundError):
            return sorted(os.listdir(self._path))
        return []

    def read(self, name: str) -> bytes | None:
        with self._explained("read", name) as path, suppress(FileNotFoundError), open(path, "rb") as file:
            return file.read()
        return None

    def write(self, name: str, content: bytes, durable: bool = False) -> None:
        with self._explained("written", name) as path:
            try:
                _replace(path, content, durable)
            except FileNotFoundError:
                os.makedirs(self._path, exist_ok=True)
                _replace(path, content, durable)
            if durable:
                _sync_folder(self._path)

    def delete(self, name: str) -> None:
        with self._explained("deleted", name) as path, suppress(FileNotFoundError, NotADirectoryError):
            # Looked at first: a read-only file system refuses to delete even what is not there.
            (shutil.rmtree if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink)(path)

    def rename(self, name: str, new_name: str) -> None:
        with self._explained("renamed", name) as path:
            os.replace(path, f"{self._path}/{new_name}")

    def probe(self, size_bytes: int) -> None:
        with self._explained("written") as path, tempfile.TemporaryFile(dir=nearest(Path(path))) as file:
            file.write(bytes(size_bytes))

    def child(self, name: str) -> "DiskFolder":
        return DiskFolder(f"{self._path}/{name}")

    @contextmanager
    def _explained(self, verb: str, name: str = "") -> Iterator[str]:
        path = f"{self._path}/{name}" if name else self._path
        try:
            yield path
        except OSError as error:
            cause = f"{path} cannot be {verb}: {error.strerror}"
            raise Unreachable(
                Code.DISK_FAILED, cause, "Check the folder's permissions and free space"
            ) from error


def _replace(path: str, content: bytes, durable: bool) -> None:
    try:
        with open(path + _DRAFT, "wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(path + _DRAFT, path)
    except OSError:
        with suppress(FileNotFoundError):
            os.unlink(path + _DRAFT)
        raise


def _sync_folder(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class MemoryFolder:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._files: dict[str, bytes] = {}
        self._children: dict[str, MemoryFolder] = {}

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

    def child(self, name: str) -> "MemoryFolder":
        with self._lock:
            return self._children.setdefault(name, MemoryFolder())
