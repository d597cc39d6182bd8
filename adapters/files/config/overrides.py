"""Lays flags and variables over a config file, so that both are read and checked as one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from core.errors import Location
from core.model.document import Document, FieldError, FieldPath

_SWITCHES = {
    *("failOnInitError", "gdrcopyEnabled", "gdsEnabled", "mofedEnabled", "useNodeFeatureAPI"),
    *("plugin.passDeviceSpecs", "gfd.oneshot", "gfd.noTimestamp", "imex.required"),
}
_LISTS = {"plugin.deviceListStrategy", "imex.channelIDs"}
# The words that Go's flags take.
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


@dataclass(frozen=True)
class Overridden(Document):
    """This document has flags and variables applied. It does not blame the file for a value from them."""

    given: Mapping[FieldPath, object] = field(default_factory=dict)

    def location(self, path: FieldPath = ()) -> Location | None:
        return None if self._is_given(path) else super().location(path)

    def place(self, path: FieldPath = ()) -> str:
        return "A flag or variable of the agent" if self._is_given(path) else super().place(path)

    def _is_given(self, path: FieldPath) -> bool:
        return any(path[: len(key)] == key for key in self.given)


def override(document: Document, overrides: Mapping[str, str]) -> Overridden:
    """Apply the flags and variables to the document."""
    given = {_path(key): _value(key, text.strip()) for key, text in overrides.items()}
    data = {} if document.data is None else document.data
    for path, value in given.items():
        data = _with_value(data, path, value)
    return Overridden(document.source, data, document.lines, given, embedded_at=document.embedded_at)


def overridden_keys(file: Document, overridden: Overridden) -> Iterator[FieldError]:
    """Yield a fault for each key of the file that a flag or variable overrides.

    A variable that is meant as the fleet's default overrides every node's own file, which surprises people.
    """
    for path, value in overridden.given.items():
        written = value_at(file.data, path)
        if written is not None and value not in (written, [written]):
            shown = ",".join(map(str, value)) if isinstance(value, list) else value
            yield FieldError(
                path,
                f"has no effect, because a flag, variable or chart value sets it to {shown}",
                "Remove one of the two",
            )


def value_at(data: Any, path: FieldPath) -> Any:
    for step in path:
        data = data.get(step) if isinstance(data, dict) else None
    return data


def _path(key: str) -> FieldPath:
    steps = tuple(key.split("."))
    return steps if steps[0] == "imex" else ("flags", *steps)


def _value(key: str, text: str) -> object:
    """Convert a flag's text to the key's type. Text of another type is kept, for the schema to refuse."""
    if key in _LISTS:
        return [0 if word == "0" else word for word in text.replace(",", " ").split()]
    return _BOOLEANS.get(text.lower(), text) if key in _SWITCHES else text


def _with_value(data: Any, path: FieldPath, value: object) -> Any:
    if not path:
        return value
    if not isinstance(data, dict | None):
        return data
    section = data or {}
    return {**section, path[0]: _with_value(section.get(path[0]), path[1:], value)}
