"""Describes a document that someone wrote, and tells them what is wrong with one of its fields."""

import difflib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from core.errors import BadInput, Code, Location

FieldPath = tuple[str | int, ...]
Outline = int | tuple[int, list["Outline"] | dict[str, "Outline"]]
"""An outline is the line of a value, with the outlines of its items or fields if it has any."""
Schema = Mapping[str, Any]
"""This is a JSON Schema."""

_HOW_TO_WRITE = {
    "int_type": "Write digits alone, without quotes",
    "bool_type": "Write true or false, without quotes",
    "string_type": "Write text, in quotes",
    "list_type": "Write its items in [brackets]",
}


@dataclass(frozen=True)
class FieldError:
    path: FieldPath
    complaint: str
    """The complaint follows the field's name, as in "must be a number"."""
    remedy: str = "Correct it"

    def __str__(self) -> str:
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.path)
        return f"{''.join(steps).removeprefix('.') or 'the document'} {self.complaint}"


class FieldLines(Mapping[FieldPath, int]):
    """Maps each field to its line. It keeps a tree, as a table of paths would be far larger than the data."""

    def __init__(self, outline: Outline) -> None:
        self._outline = outline

    def __getitem__(self, path: FieldPath) -> int:
        outline = self.within(path)._outline
        return outline if isinstance(outline, int) else outline[0]

    def __iter__(self) -> Iterator[FieldPath]:
        return _paths(self._outline, ())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def within(self, path: FieldPath) -> "FieldLines":
        """Return the lines of one field and all that it holds. Raises KeyError."""
        outline: Any = self._outline
        try:
            for step in path:
                outline = outline[1][step]
        except (TypeError, IndexError):
            raise KeyError(path) from None
        return FieldLines(outline)


def _paths(outline: Outline, path: FieldPath) -> Iterator[FieldPath]:
    yield path
    if not isinstance(outline, int):
        inner = outline[1]
        for step, each in inner.items() if isinstance(inner, dict) else enumerate(inner):
            yield from _paths(each, (*path, step))


@dataclass(frozen=True)
class Document:
    """A document is parsed data that knows the file and the line of each of its fields."""

    source: str
    data: Any
    lines: Mapping[FieldPath, int] = field(default_factory=dict)
    embedded_at: Location | None = field(default=None, kw_only=True)
    """This is where a file holds the document as one string, in which case `lines` are not the file's."""

    def location(self, path: FieldPath = ()) -> Location | None:
        """Return where in a file the field is written, or None if its value comes from no file."""
        return self.embedded_at or self._location_in_source(path)

    def place(self, path: FieldPath = ()) -> str:
        """Return the words that tell a reader where the field is."""
        return str(self._location_in_source(path))

    def _location_in_source(self, path: FieldPath) -> Location:
        """Return the line of the field, or else of its nearest parent that has one."""
        prefixes = (path[:length] for length in range(len(path), -1, -1))
        return Location(self.source, next((self.lines[it] for it in prefixes if it in self.lines), None))

    def parts(self, name: str) -> list["Document"]:
        """Return the items of a top-level list, each as a document of its own."""
        return [self.part((name, index)) for index in range(len(self.data[name]))]

    def part(self, path: FieldPath) -> "Document":
        """Return one field as a document of its own."""
        data = self.data
        for step in path:
            data = data[step]
        if isinstance(self.lines, FieldLines) and path in self.lines:
            return Document(self.source, data, self.lines.within(path), embedded_at=self.embedded_at)
        lines = {inner[len(path) :]: line for inner, line in self.lines.items() if inner[: len(path)] == path}
        return Document(self.source, data, lines, embedded_at=self.embedded_at)

    def refusal(self, code: Code, fault: FieldError) -> BadInput:
        return self.refusal_at(fault.path, code, str(fault), fault.remedy)

    def refusal_at(self, path: FieldPath, code: Code, cause: str, remedy: str) -> BadInput:
        """Return an error that has the field's location, and whose cause begins with its place."""
        return BadInput(code, f"{self.place(path)}: {cause}", remedy, self.location(path))


def unknown_field(path: FieldPath, known: Collection[str], belongs_at: FieldPath | None = None) -> FieldError:
    by_lowercase = {name.lower(): name for name in known}
    if belongs_at is not None:
        parent = ".".join(step for step in belongs_at if isinstance(step, str))
        remedy = f"It belongs {f'under {parent}' if parent else 'at the top level'}; check the indentation"
    elif alike := difflib.get_close_matches(str(path[-1]).lower(), by_lowercase, 1):
        remedy = f"Change it to {by_lowercase[alike[0]]}, or remove it"
    else:
        remedy = f"Remove it; the fields here are {', '.join(sorted(known))}"
    return FieldError(path, "is not a known field", remedy)


def schema_fault(path: Sequence[str | int], kind: str, message: str, schema: Schema) -> FieldError:
    """Put a validator's error in plain words. `kind` is its type, such as "missing" or "extra_forbidden"."""
    path = tuple(path)
    if kind == "missing":
        return FieldError(path, "is missing", "Add it")
    if kind in ("model_type", "dict_type"):
        return FieldError(path, "must hold named fields", "Check the indentation")
    if kind != "extra_forbidden":
        message = message.removeprefix("Value error, ")
        states_a_rule = "Input should" in message
        complaint = message.replace("Input should", "must") if states_a_rule else f"is wrong: {message}"
        return FieldError(path, complaint, _HOW_TO_WRITE.get(kind, "Correct it"))
    fields = dict(_fields(schema, schema))
    parent = tuple(step for step in path[:-1] if isinstance(step, str))
    valid_parents = [parent_path for parent_path, names in fields.items() if path[-1] in names]
    return unknown_field(path, fields.get(parent, ()), valid_parents[0] if valid_parents else None)


def _fields(node: Schema, root: Schema, path: tuple[str, ...] = ()) -> Iterator[tuple[FieldPath, list[str]]]:
    """Yield the path of each object that the schema describes, with the names of its fields."""
    if "$ref" in node:
        node = root["$defs"][node["$ref"].rpartition("/")[2]]
    for alternative in node.get("anyOf", ()):
        yield from _fields(alternative, root, path)
    if "items" in node:
        yield from _fields(node["items"], root, path)
    if properties := node.get("properties"):
        yield path, list(properties)
        for name, inner in properties.items():
            yield from _fields(inner, root, (*path, name))
