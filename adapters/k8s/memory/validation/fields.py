"""Holds the API server's rules for fields that several kinds have in common.

They cover names, lists, labels, taints, tolerations and node selectors.
"""

import json
import re
from collections.abc import Hashable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from typing import Any

from adapters.k8s.api import Json, dig
from adapters.k8s.codecs.pod_rules import REQUIRED_AFFINITY
from core.model.document import FieldError, FieldPath
from core.model.releases import Release

Faults = Iterator[FieldError]


class Key(str):
    """A key is a step of a path into a map. The server writes it in brackets, as it does an index."""


@dataclass(frozen=True)
class Syntax:
    """A syntax is the pattern that a kind of name must match, and what to say if it does not."""

    pattern: re.Pattern[str]
    what: str
    remedy: str

    def faults(self, value: Any, *path: str | int) -> Sequence[FieldError]:
        if isinstance(value, str) and self.pattern.fullmatch(value):
            return ()
        if value is None:
            return (FieldError(path, "is missing", "Add it"),)
        return (FieldError(path, f"is {str(value)[:300]!r}, which is not a valid {self.what}", self.remedy),)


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

_MAX_ANNOTATION_BYTES = 256 * 1024
_MAX_EMBEDDED_BYTES = 10 * 1024

_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
# For each operator, how many values it takes. 2 stands for any number above 1.
_VALUES_TAKEN = {
    **dict.fromkeys(("In", "NotIn"), ((1, 2), "at least one value")),
    **dict.fromkeys(("Exists", "DoesNotExist"), ((0,), "no values")),
    **dict.fromkeys(("Gt", "Lt"), ((1,), "just one value")),
}


def too_many(items: Sized, most: int, *path: str | int) -> Sequence[FieldError]:
    if len(items) <= most:
        return ()
    return (FieldError(path, f"has {len(items)} entries, and may have at most {most}", "Remove some"),)


def too_long(text: str, most_bytes: int, *path: str | int) -> Sequence[FieldError]:
    fits = len(text.encode(errors="replace")) <= most_bytes
    return () if fits else (FieldError(path, f"may not be more than {most_bytes} bytes", "Shorten it"),)


def one_of(value: Any, known: Sequence[str], *path: str | int) -> Sequence[FieldError]:
    return () if value in known else (FieldError(path, f"is {value!r}", f"Use one of {', '.join(known)}"),)


def missing(parent: Json, fields: Iterable[str], *path: str | int) -> Faults:
    return (FieldError((*path, field), "is missing", "Add it") for field in fields if not parent.get(field))


def repeats(keys: Iterable[Hashable], *path: str | int) -> Faults:
    seen = set()
    for index, key in enumerate(keys):
        if key in seen:
            yield FieldError((*path, index), f"repeats {key!r}", "Give each only once")
        seen.add(key)


def named_list_faults(
    items: Sequence[Json], path: FieldPath, most: int | None = None, field: str = "name"
) -> Faults:
    if most:
        yield from too_many(items, most, *path)
    seen = set()
    for index, name in enumerate(item.get(field) for item in items):
        yield from SHORT_NAME.faults(name, *path, index, field)
        if name in seen:
            yield FieldError((*path, index, field), f"repeats {name!r}", "Give each its own name")
        seen.add(name)


def changed(old: Json | None, new: Json, *path: str) -> Faults:
    if old and dig(old, *path) != dig(new, *path):
        yield FieldError(path, "is immutable", "Delete the object and create it again")


def embedded_object_faults(value: Any, *path: str | int) -> Faults:
    """Check an opaque object's type and size. Its content is for its driver to check."""
    if not isinstance(value, dict):
        yield FieldError(path, "must hold named fields", "Check the indentation")
    elif len(json.dumps(value, separators=(",", ":"))) > _MAX_EMBEDDED_BYTES:
        yield FieldError(path, "is larger than 10 KiB", "Shorten it")


def label_faults(metadata: Json, *path: str) -> Faults:
    for key, value in (metadata.get("labels") or {}).items():
        yield from LABEL_KEY.faults(key, *path, "labels", Key(key))
        yield from LABEL_VALUE.faults(value or "", *path, "labels", Key(key))
    if annotations := metadata.get("annotations"):
        for key in annotations:
            yield from LABEL_KEY.faults(str(key).lower(), *path, "annotations", Key(key))
        text = "".join(f"{key}{value}" for key, value in annotations.items())
        yield from too_long(text, _MAX_ANNOTATION_BYTES, *path, "annotations")


def metadata_faults(metadata: Json, old: Json | None) -> Faults:
    yield from LONG_NAME.faults(metadata.get("name"), "metadata", "name")
    yield from label_faults(metadata, "metadata")
    finalizers = metadata.get("finalizers") or ()
    for index, name in enumerate(finalizers):
        yield from LABEL_KEY.faults(name, "metadata", "finalizers", index)
    if old and old.get("deletionTimestamp") and set(finalizers) - set(old.get("finalizers") or ()):
        yield FieldError(("metadata", "finalizers"), "may not grow while the object is being deleted")


def owner_faults(metadata: Json) -> Faults:
    if sum(bool(owner.get("controller")) for owner in metadata.get("ownerReferences") or ()) > 1:
        yield FieldError(("metadata", "ownerReferences"), "may name only one controller")
    for index, owner in enumerate(metadata.get("ownerReferences") or ()):
        yield from missing(owner, ("apiVersion", "kind", "name", "uid"), "metadata", "ownerReferences", index)


def taint_faults(node: Json) -> Faults:
    for index, taint in enumerate(dig(node, "spec", "taints") or ()):
        yield from one_of(taint["effect"], _EFFECTS, "spec", "taints", index, "effect")


def scheduling_faults(spec: Json, path: FieldPath) -> Faults:
    """Check a pod's tolerations and its required node affinity."""
    for index, toleration in enumerate(spec.get("tolerations") or ()):
        here, operator = (*path, "tolerations", index), toleration.get("operator") or "Equal"
        yield from one_of(operator, ("Equal", "Exists", "Gt", "Lt"), *here, "operator")
        yield from one_of(toleration.get("effect") or _EFFECTS[0], _EFFECTS, *here, "effect")
        if operator != "Exists" and not toleration.get("key"):
            yield FieldError(here, "has no key, so its operator must be Exists")
    where = ("affinity", "nodeAffinity", REQUIRED_AFFINITY, "nodeSelectorTerms")
    for number, term in enumerate(dig(spec, *where) or ()):
        for section in "matchExpressions", "matchFields":
            for index, requirement in enumerate(term.get(section) or ()):
                yield from requirement_faults(requirement, (*path, *where, number, section, index))


def device_taint_faults(taint: Json, path: FieldPath, release: Release) -> Faults:
    yield from LABEL_KEY.faults(taint.get("key"), *path, "key")
    yield from LABEL_VALUE.faults(taint.get("value") or "", *path, "value")
    yield from one_of(taint.get("effect"), _device_effects(release), *path, "effect")


def device_toleration_faults(parent: Json, path: FieldPath, release: Release) -> Faults:
    for index, toleration in enumerate(parent.get("tolerations") or ()):
        here, operator = (*path, "tolerations", index), toleration.get("operator") or "Equal"
        if key := toleration.get("key"):
            yield from LABEL_KEY.faults(key, *here, "key")
        yield from one_of(operator, ("Equal", "Exists"), *here, "operator")
        if operator == "Exists" and toleration.get("value"):
            yield FieldError((*here, "value"), "must be empty with the operator Exists", "Remove it")
        yield from LABEL_VALUE.faults(toleration.get("value") or "", *here, "value")
        if effect := toleration.get("effect"):
            yield from one_of(effect, _device_effects(release), *here, "effect")


def node_selector_faults(selector: Json, path: FieldPath, one_term: bool) -> Faults:
    terms, path = selector.get("nodeSelectorTerms") or (), (*path, "nodeSelectorTerms")
    if not terms or (one_term and len(terms) > 1):
        yield FieldError(path, f"must have {'exactly' if one_term else 'at least'} one term")
    for number, term in enumerate(terms):
        for index, requirement in enumerate(term.get("matchExpressions") or ()):
            here = (*path, number, "matchExpressions", index)
            yield from requirement_faults(requirement, here)
            yield from LABEL_KEY.faults(requirement.get("key"), *here, "key")
            for position, value in enumerate(requirement.get("values") or ()):
                yield from LABEL_VALUE.faults(value, *here, "values", position)
        for index, requirement in enumerate(term.get("matchFields") or ()):
            here, values = (*path, number, "matchFields", index), requirement.get("values") or []
            yield from one_of(requirement.get("key"), ("metadata.name",), *here, "key")
            yield from one_of(requirement.get("operator"), ("In", "NotIn"), *here, "operator")
            if len(values) != 1:
                yield FieldError((*here, "values"), "must have just one value")
            else:
                yield from LONG_NAME.faults(values[0], *here, "values", 0)


def _device_effects(release: Release) -> tuple[str, ...]:
    return ("NoSchedule", "NoExecute", "None") if release >= (1, 35) else ("NoSchedule", "NoExecute")


def requirement_faults(requirement: Json, path: FieldPath) -> Faults:
    operator = requirement.get("operator")
    yield from one_of(operator, list(_VALUES_TAKEN), *path, "operator")
    if operator in _VALUES_TAKEN:
        counts, in_words = _VALUES_TAKEN[operator]
        if min(len(requirement.get("values") or ()), 2) not in counts:
            yield FieldError(path, f"must have {in_words} with the operator {operator}")
