"""Reads files that may vanish at any moment, as a driver's do while it is replaced."""

import os
from pathlib import Path
from typing import NamedTuple


class Stamp(NamedTuple):
    """A stamp differs once a file is rewritten or replaced, or a directory gains or loses an entry."""

    device: int
    inode: int
    modified_ns: int
    changed_ns: int


def stamp_of(path: Path | str) -> Stamp | None:
    try:
        status = os.stat(path)  # noqa: PTH116 - every prepare takes dozens, and a Path costs more than a stat.
    except OSError:
        return None
    return Stamp(status.st_dev, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)


def text_of(path: Path | str) -> str:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - see stamp_of.
            return file.read().decode(errors="replace").strip()
    except OSError:
        return ""


def names_in(directory: Path | str) -> list[str]:
    try:
        return sorted(os.listdir(directory))  # noqa: PTH208 - a library directory has thousands of entries.
    except OSError:
        return []
