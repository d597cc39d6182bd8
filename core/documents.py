"""A document that someone wrote, and how to tell them what is wrong with one of its fields."""

import difflib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from core.problems import BadInput, Code

FieldPath = tuple[str | int, ...]
Schema = Mapping[str, Any]
"""A JSON Schema."""

_HOW_TO_WRITE = {
    "int_type": "Write digits alone, without quotes",
    "bool_type": "Write true or false, without quotes",
    "string_type": "Write text, in quotes",
    "list_type": "Write its items in [brackets]",
}


@dataclass(frozen=True)
class Fault:
    path: FieldPath
    complaint: str
    """Reads on from the field's name, as in "must be a number"."""
    remedy: str = "Correct it"

    def __str__(self) -> str:
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.path)
        return f"{''.join(steps).removeprefix('.') or 'the document'} {self.complaint}"


@dataclass(frozen=True)
class Document:
    source: str
    data: Any
    lines: Mapping[FieldPath, int] = field(default_factory=dict)

    def place(self, path: FieldPath = ()) -> str:
        """The file, and the line of the field or else of the nearest thing that holds it."""
        holders = (path[:length] for length in range(len(path), -1, -1))
        line = next((self.lines[holder] for holder in holders if holder in self.lines), None)
        return f"{self.source}, line {line}" if line else self.source

    def parts(self, name: str) -> list["Document"]:
        """The items of a top-level list, each as a document of its own."""
        lines: list[dict[FieldPath, int]] = [{} for _ in self.data[name]]
        for path, line in self.lines.items():
            if len(path) > 1 and path[0] == name:
                lines[int(path[1])][path[2:]] = line
        return [Document(self.source, *part) for part in zip(self.data[name], lines, strict=True)]

    def refusal(self, code: Code, fault: Fault) -> BadInput:
        return BadInput(code, f"{self.place(fault.path)}: {fault}", fault.remedy)


def unknown_field(path: FieldPath, known: Collection[str], belongs_at: FieldPath | None = None) -> Fault:
    spelt = {name.lower(): name for name in known}
    if belongs_at is not None:
        parent = ".".join(step for step in belongs_at if isinstance(step, str))
        remedy = f"It belongs {f'under {parent}' if parent else 'at the top level'}; check the indentation"
    elif alike := difflib.get_close_matches(str(path[-1]).lower(), spelt, 1):
        remedy = f"Change it to {spelt[alike[0]]}, or remove it"
    else:
        remedy = f"Remove it; the fields here are {', '.join(sorted(known))}"
    return Fault(path, "is not a known field", remedy)


def schema_fault(path: Sequence[str | int], kind: str, message: str, schema: Schema) -> Fault:
    """A validator's finding in plain words. `kind` is "extra_forbidden", "missing", or anything else."""
    path = tuple(path)
    if kind == "missing":
        return Fault(path, "is missing", "Add it")
    if kind in ("model_type", "dict_type"):
        return Fault(path, "must hold named fields", "Check the indentation")
    if kind != "extra_forbidden":
        message = message.removeprefix("Value error, ")
        return Fault(
            path,
            message.replace("Input should", "must") if "Input should" in message else f"is wrong: {message}",
            _HOW_TO_WRITE.get(kind, "Correct it"),
        )
    fields = dict(_fields(schema, schema))
    parent = tuple(step for step in path[:-1] if isinstance(step, str))
    homes = [holder for holder, names in fields.items() if path[-1] in names]
    return unknown_field(path, fields.get(parent, ()), homes[0] if homes else None)


def _fields(node: Schema, root: Schema, path: tuple[str, ...] = ()) -> Iterator[tuple[FieldPath, list[str]]]:
    """Each object that the schema describes, with the names of its fields."""
    if "$ref" in node:
        node = root["$defs"][node["$ref"].rpartition("/")[2]]
    for inner in (*node.get("anyOf", ()), *([node["items"]] if "items" in node else ())):
        yield from _fields(inner, root, path)
    if properties := node.get("properties"):
        yield path, list(properties)
        for name, inner in properties.items():
            yield from _fields(inner, root, (*path, name))
