"""Reads stored JSON strictly in what it knows, and passes over what a newer release has added."""

import json
from typing import Any, TypeVar

T = TypeVar("T")
Document = dict[str, Any]

_MOST_SLICES = 64
DAMAGE = (ValueError, KeyError, TypeError, AttributeError, RecursionError)
"""What decoding raises when a file is not what was written."""


def typed(value: object, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise TypeError(f"{value!r} is not a {kind.__name__}")
    return value


def optional(value: object, kind: type[T]) -> T | None:
    return None if value is None else typed(value, kind)


def decode(content: bytes) -> Document:
    return typed(json.loads(content), dict)


def encode(document: Document) -> bytes:
    return json.dumps(document).encode()


def unknown_keys(stored: Document, known: Document) -> Document:
    """What `stored` has beyond `known`, which is the same thing as this release would write it."""
    unknown = {}
    for key, value in stored.items():
        if key not in known:
            unknown[key] = value
        elif isinstance(known[key], dict) and (inner := unknown_keys(value, known[key])):
            unknown[key] = inner
    return unknown


def with_keys(known: Document, unknown: Document) -> Document:
    """Puts back what `unknown_keys` found, wherever the object that had it is still there."""
    merged = known | {key: value for key, value in unknown.items() if key not in known}
    for key, value in unknown.items():
        if isinstance(known.get(key), dict) and isinstance(value, dict):
            merged[key] = with_keys(known[key], value)
    return merged


def encode_slices(slices: range | None) -> dict[str, int] | None:
    return {"start": slices.start, "size": len(slices)} if slices else None


def decode_slices(stored: dict[str, Any] | None) -> range | None:
    if stored is None:
        return None
    start, size = typed(stored["start"], int), typed(stored["size"], int)
    if not 0 <= start < start + size <= _MOST_SLICES:
        raise ValueError("no card has such slices")
    return range(start, start + size)
