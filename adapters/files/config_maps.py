"""The configs inside a ConfigMap manifest or a chart's values."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from adapters.files.config import config_problems, sole_config
from adapters.files.config_overrides import value_at
from adapters.files.yaml_documents import parse_documents
from core.documents import Document, Fault, FieldPath
from core.problems import BadInput, Code, Location, Problem

_DATA, _MAP, _DEFAULT = ("data",), ("config", "map"), ("config", "default")
_CONFIG_KEY = re.compile(r'^[\s{]*"?(version"?: *"?v1\b|(flags|sharing|gpus|imex)"?:)', re.MULTILINE)
_BLOCK_OPENS = re.compile(rb":\s+\|[-+0-9]*\s*(#.*)?$")


def is_config_map(document: Document) -> bool:
    return bool(value_at(document.data, ("kind",)) == "ConfigMap")


def is_chart_values(document: Document) -> bool:
    return isinstance(value_at(document.data, ("config",)), dict) and "kind" not in document.data


def holds_configs(config_map: Document) -> bool:
    """Tells ours from one that some workload in the same file reads."""
    return any(_CONFIG_KEY.search(str(text)) for text in _entries(config_map, _DATA).values())


def held_problems(holder: Document) -> Iterator[Problem]:
    """Of each config in a ConfigMap or a chart's values."""
    path = _DATA if is_config_map(holder) else _MAP
    names, default = list(_entries(holder, path)), value_at(holder.data, _DEFAULT)
    if not names:
        fault = Fault(path, "holds no configs", "Give each a key there, or check the config files themselves")
        yield holder.refusal(Code.BAD_CONFIG, fault).problem
    elif default and default not in names:
        fault = Fault(
            _DEFAULT, f"is {default!r}, but the configs are {', '.join(names)}", "Name one of those"
        )
        yield holder.refusal(Code.CONFIG_NOT_FOUND, fault).problem
    for name in names:
        try:
            yield from config_problems(_entry(holder, (*path, name)))
        except BadInput as error:
            yield replace(error.problem, code=Code.BAD_CONFIG)


def readable_configs(holder: Document) -> Iterator[Document]:
    """Yield each config in a ConfigMap or a chart's values, but for those that `held_problems` refuses."""
    path = _DATA if is_config_map(holder) else _MAP
    for name in _entries(holder, path):
        with suppress(BadInput):
            yield _entry(holder, (*path, name))


def _entries(holder: Document, path: FieldPath) -> dict[str, Any]:
    entries = value_at(holder.data, path)
    return entries if isinstance(entries, dict) else {}


def _entry(holder: Document, path: FieldPath) -> Document:
    content = value_at(holder.data, path)
    if not isinstance(content, str):
        if is_config_map(holder):
            raise holder.refusal(Code.BAD_CONFIG, Fault(path, "must be text", "Write | after its name"))
        return holder.part(path)
    line = holder.lines[path]
    if _opens_a_block(Path(holder.source), line):
        # Padded, so that its lines are counted as the file's.
        return sole_config(parse_documents("\n" * line + content, holder.source), holder.source)
    location = Location(holder.source, line)
    source = f"{location}: {path[-1]}"
    try:
        return replace(sole_config(parse_documents(content, source), source), embedded_at=location)
    except BadInput as error:
        raise BadInput(error.problem.code, error.problem.cause, error.problem.remedy, location) from error


def _opens_a_block(file: Path, line: int) -> bool:
    """Only after `name: |` does each line of a text have a line of the file to itself."""
    try:
        return file.is_file() and bool(_BLOCK_OPENS.search(file.read_bytes().splitlines()[line - 1]))
    except (OSError, IndexError):
        return False
