"""The API server's rules for the names, lists and labels that several kinds have in common."""

import json
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from typing import Any

from adapters.k8s.api import Json, dig
from core.documents import Fault, FieldPath

Faults = Iterator[Fault]


class Key(str):
    """A step of a path that is a map's key. The server writes it in brackets, as it does an index."""


@dataclass(frozen=True)
class Syntax:
    pattern: re.Pattern[str]
    what: str
    remedy: str

    def faults(self, value: Any, *path: str | int) -> Sequence[Fault]:
        if isinstance(value, str) and self.pattern.fullmatch(value):
            return ()
        if value is None:
            return (Fault(path, "is missing", "Add it"),)
        return (Fault(path, f"is {str(value)[:300]!r}, which is not a valid {self.what}", self.remedy),)


_PART = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_DOTTED = rf"{_PART}(?:\.{_PART})*"
_DRIVER = rf"(?=[^/]{{1,63}}(?:/|\Z))(?ai:{_DOTTED})"
_WORD = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_IDENTIFIER = r"[A-Za-z_][A-Za-z0-9_]{0,31}"
_LOWER_CASE = "Use lower-case letters, digits and dashes"
_DOMAIN_AND_NAME = "Write a domain, a slash, and at most 32 letters, digits and underscores"
_LABEL_CHARACTERS = "Use at most 63 letters, digits, dashes, dots and underscores"

SHORT_NAME = Syntax(re.compile(rf"(?=.{{1,63}}\Z){_PART}"), "name", _LOWER_CASE)
LONG_NAME = Syntax(re.compile(rf"(?=.{{1,253}}\Z){_DOTTED}"), "name", _LOWER_CASE)
POOL_NAME = Syntax(re.compile(rf"(?=.{{1,253}}\Z){_DOTTED}(?:/{_DOTTED})*"), "pool name", _LOWER_CASE)
DRIVER = Syntax(re.compile(_DRIVER), "driver name", "Use a domain of at most 63 characters")
ATTRIBUTE_NAME = Syntax(re.compile(rf"(?:{_DRIVER}/)?{_IDENTIFIER}"), "name", _DOMAIN_AND_NAME)
FULL_ATTRIBUTE_NAME = Syntax(re.compile(rf"{_DRIVER}/{_IDENTIFIER}"), "name", _DOMAIN_AND_NAME)
LABEL_KEY = Syntax(re.compile(rf"(?:(?=[^/]{{1,253}}/){_DOTTED}/)?{_WORD}"), "key", _LABEL_CHARACTERS)
LABEL_VALUE = Syntax(re.compile(rf"(?:{_WORD})?"), "value", _LABEL_CHARACTERS)
UUID = Syntax(re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"), "UUID", "Write it in lower case")

_MOST_ANNOTATION_BYTES = 256 * 1024
_MOST_EMBEDDED_BYTES = 10 * 1024


def too_many(items: Sized, most: int, *path: str | int) -> Sequence[Fault]:
    return (
        (Fault(path, f"has {len(items)} entries, and may have at most {most}", "Remove some"),)
        if len(items) > most
        else ()
    )


def too_long(text: str, most_bytes: int, *path: str | int) -> Sequence[Fault]:
    fits = len(text.encode(errors="replace")) <= most_bytes
    return () if fits else (Fault(path, f"may not be more than {most_bytes} bytes", "Shorten it"),)


def one_of(value: Any, known: Sequence[str], *path: str | int) -> Sequence[Fault]:
    return () if value in known else (Fault(path, f"is {value!r}", f"Use one of {', '.join(known)}"),)


def missing(holder: Json, fields: Iterable[str], *path: str | int) -> Faults:
    return (Fault((*path, field), "is missing", "Add it") for field in fields if not holder.get(field))


def repeats(keys: Iterable[Hashable], *path: str | int) -> Faults:
    seen = set()
    for index, key in enumerate(keys):
        if key in seen:
            yield Fault((*path, index), f"repeats {key!r}", "Give each only once")
        seen.add(key)


def named_list_faults(
    items: Sequence[Json], path: FieldPath, most: int | None = None, field: str = "name"
) -> Faults:
    yield from too_many(items, most, *path) if most else ()
    seen = set()
    for index, name in enumerate(item.get(field) for item in items):
        yield from SHORT_NAME.faults(name, *path, index, field)
        if name in seen:
            yield Fault((*path, index, field), f"repeats {name!r}", "Give each its own name")
        seen.add(name)


def changed(old: Json | None, new: Json, *path: str) -> Faults:
    if old and dig(old, *path) != dig(new, *path):
        yield Fault(path, "is immutable", "Delete the object and create it again")


def embedded_object_faults(value: Any, *path: str | int) -> Faults:
    """What is inside is for its driver to judge."""
    if not isinstance(value, dict):
        yield Fault(path, "must hold named fields", "Check the indentation")
    elif len(json.dumps(value, separators=(",", ":"))) > _MOST_EMBEDDED_BYTES:
        yield Fault(path, "is larger than 10 KiB", "Shorten it")


def label_faults(metadata: Json, *path: str) -> Faults:
    for key, value in (metadata.get("labels") or {}).items():
        yield from LABEL_KEY.faults(key, *path, "labels", Key(key))
        yield from LABEL_VALUE.faults(value or "", *path, "labels", Key(key))
    if annotations := metadata.get("annotations"):
        for key in annotations:
            yield from LABEL_KEY.faults(str(key).lower(), *path, "annotations", Key(key))
        text = "".join(f"{key}{value}" for key, value in annotations.items())
        yield from too_long(text, _MOST_ANNOTATION_BYTES, *path, "annotations")


def metadata_faults(metadata: Json, old: Json | None) -> Faults:
    yield from LONG_NAME.faults(metadata.get("name"), "metadata", "name")
    yield from label_faults(metadata, "metadata")
    finalizers = metadata.get("finalizers") or ()
    for index, name in enumerate(finalizers):
        yield from LABEL_KEY.faults(name, "metadata", "finalizers", index)
    if old and old.get("deletionTimestamp") and set(finalizers) - set(old.get("finalizers") or ()):
        yield Fault(("metadata", "finalizers"), "may not grow while the object is being deleted")


def owner_faults(metadata: Json) -> Faults:
    if sum(bool(owner.get("controller")) for owner in metadata.get("ownerReferences") or ()) > 1:
        yield Fault(("metadata", "ownerReferences"), "may name only one controller")
    for index, owner in enumerate(metadata.get("ownerReferences") or ()):
        yield from missing(owner, ("apiVersion", "kind", "name", "uid"), "metadata", "ownerReferences", index)
