"""Reads stored JSON strictly in what it knows, and passes over what a newer release has added."""

import json
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field

from core.claims import Ref

Document = dict[str, Any]

_MOST_SLICES = 64
DAMAGE = (ValueError, KeyError, TypeError, AttributeError, RecursionError)
"""What decoding raises when a file is not what was written."""


class StoredModel(BaseModel):
    """A JSON object in a stored file. Each field declares its key with `key`."""

    model_config = ConfigDict(strict=True, validate_by_name=True, serialize_by_alias=True)

    @classmethod
    def read(cls, document: object) -> Self:
        """Raises one of DAMAGE."""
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
    """What `stored` has beyond `known`, which is the same thing as this release would write it."""
    unknown = {}
    for name, value in stored.items():
        if name not in known:
            unknown[name] = value
        elif isinstance(known[name], dict) and (inner := unknown_keys(value, known[name])):
            unknown[name] = inner
    return unknown


def with_keys(known: Document, unknown: Document) -> Document:
    """Puts back what `unknown_keys` found, wherever the object that had it is still there."""
    merged = known | {name: value for name, value in unknown.items() if name not in known}
    for name, value in unknown.items():
        if isinstance(known.get(name), dict) and isinstance(value, dict):
            merged[name] = with_keys(known[name], value)
    return merged


class StoredSlices(StoredModel):
    start: Annotated[int, key("start")]
    size: Annotated[int, key("size")]

    def to_range(self) -> range:
        if not 0 <= self.start < self.start + self.size <= _MOST_SLICES:
            raise ValueError("no card has such slices")
        return range(self.start, self.start + self.size)


class StoredRef(StoredModel):
    namespace: Annotated[str, key("namespace")]
    name: Annotated[str, key("name")]
    uid: Annotated[str, key("uid")]

    def to_ref(self) -> Ref:
        return Ref(self.namespace, self.name, self.uid)


def encode_ref(ref: Ref) -> Document:
    return {"namespace": ref.namespace, "name": ref.name, "uid": ref.uid}
