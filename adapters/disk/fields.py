"""Reads stored JSON strictly in what it knows, and passes over what a newer release has added."""

import json
from typing import Any, TypeVar

T = TypeVar("T")

DAMAGE = (ValueError, KeyError, TypeError, AttributeError, RecursionError)
"""What decoding raises when a file is not what was written."""


def typed(value: object, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise TypeError(f"{value!r} is not a {kind.__name__}")
    return value


def decode(content: bytes) -> dict[str, Any]:
    return typed(json.loads(content), dict)


def encode(document: dict[str, Any]) -> bytes:
    return json.dumps(document).encode()
