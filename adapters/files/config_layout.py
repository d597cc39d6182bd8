"""Whether a document is a config at all, and whether each of its keys stands in the right place."""

import difflib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import takewhile
from typing import Any, get_args

from adapters.files.config_schema import ConfigFile, Section
from core.documents import Document, Fault, FieldPath, unknown_field
from core.problems import Code

_Place = tuple[str, ...]
"""A FieldPath without its list positions."""


def refuse_manifest(document: Document) -> None:
    data = document.data
    if not (isinstance(data, dict) and "apiVersion" in data and "kind" in data):
        return
    remedy = "A config begins with `version: v1`; give that file instead"
    if data["kind"] == "ConfigMap":
        remedy = "Give the files in its data, or name the ConfigMap in the chart's config.name"
    cause = f"this is a Kubernetes {data['kind']} manifest, not a config file"
    raise document.refusal_at(("kind",), Code.BAD_CONFIG, cause, remedy)


def respelt(document: Document) -> Document:
    """Each key in the schema's letter case. NVIDIA's plugin takes `timeslicing` for `timeSlicing`."""
    lines: dict[FieldPath, int] = {}

    def rebuilt(data: Any, written: FieldPath, path: FieldPath) -> Any:
        if written in document.lines:
            lines[path] = document.lines[written]
        if isinstance(data, list):
            return [rebuilt(item, (*written, at), (*path, at)) for at, item in enumerate(data)]
        if isinstance(data, dict):
            names = _spellings(data, _keys().get(_place(path), ()))
            return {name: rebuilt(data[key], (*written, key), (*path, name)) for key, name in names.items()}
        return data

    return replace(document, data=rebuilt(document.data, (), ()), lines=lines)


def _spellings(section: dict[str, Any], known: Iterable[str]) -> dict[str, str]:
    """A second spelling of a key keeps its own, and so is reported as unknown."""
    unused = {key.lower(): key for key in known if key not in section}
    return {key: unused.pop(key.lower(), key) for key in section}


def lost_indentation(data: Any) -> Fault | None:
    """An empty section beside one of its own keys. Read as it stands, it would mean something else."""
    for path, section in _sections(data):
        # Pasting from a web page may indent with no-break spaces, which YAML takes for part of the key.
        strays = [key.strip() for key in section if key not in _keys()[_place(path)]]
        for name in (name for name, value in section.items() if value is None):
            if stray := next((key for key in strays if key in _keys().get((*_place(path), name), ())), None):
                return Fault(
                    (*path, name),
                    f"is empty and {stray} stands beside it, so the indentation has been lost",
                    f"Indent {stray} under {name}, and likewise the keys that follow",
                )
    return None


def unknown_keys(data: Any) -> list[Fault]:
    return [
        _unknown(path, key)
        for path, section in _sections(data)
        for key in section
        if key not in _keys()[_place(path)]
    ]


def _unknown(path: FieldPath, key: str) -> Fault:
    here, everywhere = _place(path), {known for keys in _keys().values() for known in keys}
    meant = next(iter(difflib.get_close_matches(key, everywhere, 1, cutoff=0.8)), key)
    homes = [home for home, keys in _keys().items() if meant in keys]
    if not homes or here in homes:
        return unknown_field((*path, key), _keys()[here])
    fault = unknown_field((*path, key), (), _nearest(homes, here))
    return fault if meant == key else replace(fault, remedy=f"Change it to {meant}. {fault.remedy}")


def _nearest(homes: list[_Place], here: _Place) -> _Place:
    def steps_in_common(home: _Place) -> int:
        return len(list(takewhile(lambda steps: steps[0] == steps[1], zip(home, here, strict=False))))

    return max(homes, key=steps_in_common)


def _sections(data: Any, path: FieldPath = ()) -> Iterator[tuple[FieldPath, dict[str, Any]]]:
    """Each mapping in the document that the schema knows."""
    if _place(path) not in _keys():
        return
    if isinstance(data, list):
        for position, item in enumerate(data):
            yield from _sections(item, (*path, position))
    elif isinstance(data, dict):
        yield path, data
        for key, value in data.items():
            yield from _sections(value, (*path, key))


def _place(path: FieldPath) -> _Place:
    return tuple(step for step in path if isinstance(step, str))


@cache
def _keys() -> dict[_Place, list[str]]:
    """The keys of each section, in the schema's order."""
    return dict(_keys_within(ConfigFile, ()))


def _keys_within(annotation: Any, place: _Place) -> Iterator[tuple[_Place, list[str]]]:
    for inner in get_args(annotation):
        yield from _keys_within(inner, place)
    if isinstance(annotation, type) and issubclass(annotation, Section):
        fields = {field.alias or name: field for name, field in annotation.model_fields.items()}
        yield place, list(fields)
        for key, field in fields.items():
            yield from _keys_within(field.annotation, (*place, key))
