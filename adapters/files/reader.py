"""Finds the files that a user named, and reads them within the limits on size."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import suppress
from pathlib import Path

from adapters.files.yaml import AliasTally, apparent_values, decode_text, parse_documents
from core.errors import BadInput, Code, Problem
from core.model.document import Document
from core.text import some_of

LARGEST_FILE_BYTES = 32 * 1024**2
MAX_BYTES_IN_ALL = 256 * 1024**2
MAX_VALUES_IN_ALL = 16_000_000
_SUFFIXES = (".yaml", ".yml", ".json")
_YAML_ENCODINGS = ("utf-8", "utf-16-le", "utf-16-be")


def read_all(
    paths: Iterable[Path], recursive: bool = False, repeated_keys: list[Problem] | None = None
) -> Iterator[Document]:
    aliases = AliasTally()
    for source, content in read_files(paths, recursive):
        yield from parse_documents(content, source, aliases, repeated_keys)


def read_one(path: Path) -> Document:
    """Return a file's only document. An empty file gives one whose data is None."""
    documents = read_documents(path)
    if len(documents) > 1:
        raise documents[1].refusal_at((), Code.BAD_FILE, "a second document begins", "Keep only one")
    return documents[0] if documents else Document(str(path), None)


def read_documents(
    path: Path, aliases: AliasTally | None = None, repeated_keys: list[Problem] | None = None
) -> list[Document]:
    source, content = _named_content(path)
    return parse_documents(content, source, aliases, repeated_keys)


def read_texts(paths: Iterable[Path]) -> Iterator[tuple[str, str]]:
    """Yield the name and the text of each file that `read_files` finds."""
    for source, content in read_files(paths):
        yield source, decode_text(content, source)


def read_files(paths: Iterable[Path], recursive: bool = False) -> Iterator[tuple[str, bytes]]:
    """Yield each file's name and bytes.

    A directory stands for its YAML and JSON files, and `-` for standard input.
    """
    files = []
    for path in paths:
        if not (found := files_under(path) if recursive else _files_at(path)):
            skipped = skipped_directories([path])
            remedy = recursive_remedy(skipped) if skipped else "Name the files themselves"
            raise BadInput(Code.BAD_FILE, f"{path} holds no YAML or JSON file", remedy)
        files += found
    require_readable_together(files)
    yield from map(_named_content, files)


def files_under(path: Path) -> list[Path]:
    """Return the YAML and JSON files of a directory and of all its subdirectories."""
    return [file for directory in _tree(path) for file in _files_at(directory)]


def skipped_directories(paths: Sequence[Path]) -> list[Path]:
    """Return the subdirectories that hold YAML or JSON files which these paths do not stand for."""
    if not (subdirectories := [it for path in paths for it in _subdirectories(path)]):
        return []
    read = {os.path.realpath(file) for path in paths for file in _files_at(path)}
    return [it for it in dict.fromkeys(subdirectories) if _holds_other_files(it, read)]


def recursive_remedy(skipped: Sequence[Path]) -> str:
    return f"Name {some_of(list(map(str, skipped)))}, or give -R if the command has it"


def skipped_problem(directory: Path) -> Problem:
    return Problem(Code.NOT_MODELLED, f"The files in {directory} were not read", "Give -R to read them")


def _holds_other_files(directory: Path, read: Set[str]) -> bool:
    try:
        return any(os.path.realpath(file) not in read for it in _tree(directory) for file in _files_at(it))
    except BadInput:  # What cannot be listed may hold some.
        return True


def _tree(root: Path) -> Iterator[Path]:
    """Yield a path and the directories under it, each once however many links lead to it."""
    waiting, seen = [root], set()
    while waiting:
        if (real := os.path.realpath(path := waiting.pop())) not in seen:
            seen.add(real)
            yield path
            waiting += reversed(_subdirectories(path))


def _subdirectories(path: Path) -> list[Path]:
    """Leave out hidden ones, such as `.git` and the `..data` of a mounted ConfigMap."""
    try:
        entries = path.iterdir() if str(path) != "-" and path.is_dir() else ()
        return sorted(it for it in entries if not it.name.startswith(".") and it.is_dir())
    except OSError as error:
        raise _unreadable(path, error) from error


def require_readable_together(files: Sequence[Path]) -> None:
    """Refuse files that are too large in all, before any is parsed.

    A pipe can be read only once, so it is left to the limits on one file, as is a file that breaks those.
    """
    sizes = [(file, size) for file in files if 0 < (size := _size(file)) <= LARGEST_FILE_BYTES]
    total = sum(size for _, size in sizes)
    if total > MAX_BYTES_IN_ALL:
        cause = f"The files are larger than {MAX_BYTES_IN_ALL // 1024**2} MiB in all"
        raise BadInput(Code.BAD_FILE, cause, "Give fewer at a time")
    if total <= MAX_VALUES_IN_ALL or len(sizes) <= 1:  # A value takes at least one byte.
        return
    values = 0
    for file, _ in sizes:
        with suppress(BadInput):
            values += apparent_values(_read(file))
        if values > MAX_VALUES_IN_ALL:
            cause = f"The files have more than {MAX_VALUES_IN_ALL:,} values in all"
            raise BadInput(Code.BAD_FILE, cause, "Give fewer at a time")


def fingerprint_of(file: Path) -> object:
    """Return a value that changes with the file. Its time alone would miss an edit within one clock tick."""
    try:
        if not file.is_file():
            return file.exists()  # A pipe can be read only once.
        status = file.stat()
        return status.st_mtime_ns, status.st_size <= LARGEST_FILE_BYTES and hash(file.read_bytes())
    except OSError as error:
        return error.strerror


def _size(file: Path) -> int:
    try:
        return file.stat().st_size if str(file) != "-" and file.is_file() else 0
    except OSError:
        return 0


def _named_content(path: Path) -> tuple[str, bytes]:
    source = "standard input" if str(path) == "-" else str(path)
    if len(content := _read(path)) > LARGEST_FILE_BYTES:
        cause = f"{source} is larger than {LARGEST_FILE_BYTES // 1024**2} MiB"
        raise BadInput(Code.BAD_FILE, cause, "Split it")
    # Files joined with `cat` each bring a byte-order mark, which PyYAML would take for part of a key.
    for encoding in _YAML_ENCODINGS:
        content = content.replace("\n\ufeff".encode(encoding), "\n".encode(encoding))
    return source, content


def _files_at(path: Path) -> list[Path]:
    try:
        if str(path) == "-" or not path.is_dir():
            return [path]
        return sorted(
            file for file in path.iterdir() if file.suffix.lower() in _SUFFIXES and not file.is_dir()
        )
    except OSError as error:
        raise _unreadable(path, error) from error


def _unreadable(path: Path, error: OSError) -> BadInput:
    return BadInput(Code.BAD_FILE, f"{path} cannot be read: {error.strerror}", "Check the path")


def _read(path: Path) -> bytes:
    try:
        if str(path) == "-":
            return sys.stdin.buffer.read(LARGEST_FILE_BYTES + 1)
        with path.open("rb") as file:
            return file.read(LARGEST_FILE_BYTES + 1)
    except OSError as error:
        raise _unreadable(path, error) from error
