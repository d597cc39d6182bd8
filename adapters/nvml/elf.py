"""Reads the name that programs load a shared library by, and the loader that a program names."""

import os
import struct
from pathlib import Path
from typing import BinaryIO, NamedTuple

# 64 bits and little-endian, like every machine that NVIDIA's driver runs on.
_MAGIC = b"\x7fELF\x02\x01"
_HEADER = struct.Struct("<32xQ16xH")  # Where the segments are listed, and how many there are.
_SEGMENT = struct.Struct("<I4xQQ8xQ16x")
_ENTRY = struct.Struct("<qQ")
_PT_LOAD, _PT_DYNAMIC, _PT_INTERP = 1, 2, 3
_DT_STRTAB, _DT_SONAME = 5, 14
_MOST_DYNAMIC_BYTES = 4096 * _ENTRY.size
_DAMAGE = (OSError, struct.error, LookupError, ValueError, OverflowError)


class _Segment(NamedTuple):
    kind: int
    offset: int
    address: int
    size: int


def is_64_bit(path: Path) -> bool:
    """Drivers ship 32-bit libraries too, under the same names."""
    try:
        with path.open("rb") as file:
            return file.read(len(_MAGIC)) == _MAGIC
    except OSError:
        return False


def soname(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            name = _read_soname(file)
    except _DAMAGE:
        return None
    return name if ".so" in name and "/" not in name else None


def interpreter(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            segment = {segment.kind: segment for segment in _segments(file)}[_PT_INTERP]
            return os.pread(file.fileno(), 4096, segment.offset).partition(b"\0")[0].decode()
    except _DAMAGE:
        return None


def _segments(file: BinaryIO) -> list[_Segment]:
    start, count = _HEADER.unpack(os.pread(file.fileno(), _HEADER.size, 0))
    table = os.pread(file.fileno(), count * _SEGMENT.size, start)
    return [_Segment(*fields) for fields in _SEGMENT.iter_unpack(table)]


def _read_soname(file: BinaryIO) -> str:
    def read(offset: int, size: int) -> bytes:
        return os.pread(file.fileno(), size, offset)

    segments = _segments(file)
    dynamic = {segment.kind: segment for segment in segments}[_PT_DYNAMIC]
    entries = dict(_ENTRY.iter_unpack(read(dynamic.offset, min(dynamic.size, _MOST_DYNAMIC_BYTES))))
    offset = _offset_of(entries[_DT_STRTAB] + entries[_DT_SONAME], segments)
    return read(offset, 255).partition(b"\0")[0].decode()


def _offset_of(address: int, segments: list[_Segment]) -> int:
    for segment in segments:
        if segment.kind == _PT_LOAD and 0 <= address - segment.address < segment.size:
            return segment.offset + address - segment.address
    raise LookupError(address)
