"""Loads MIG layouts from MIG Manager's `version: v1` file, or from a ConfigMap manifest that holds it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from adapters.files.config.diagnostics import value_faults
from adapters.files.config.load import is_config_map
from adapters.files.config.overrides import value_at
from adapters.files.embedded import embedded_document
from adapters.files.mig_layouts.schema import Entry, LayoutsFile, Section
from core.errors import BadInput, Code, Problem
from core.model.document import Document, FieldError, FieldPath, unknown_field
from core.model.mig_config import DeviceFilter, LayoutEntry, Layouts

LAYOUTS_KEY = "mig-configs"
CHART_LAYOUTS = ("migLayouts", "file")

_HAS_LAYOUTS = re.compile(rf"""(^|[{{,])[ \t]*["']?{LAYOUTS_KEY}["']? *:""", re.MULTILINE)
_PCI_ID = r"0[xX]0*[0-9a-fA-F]{1,8}|[1-9][0-9]{0,9}"
_FILTER = re.compile(rf"({_PCI_ID})(?::({_PCI_ID}))?")
_NVIDIA = 0x10DE
_NO_GPU = DeviceFilter(0)


@dataclass(frozen=True)
class LayoutsRead:
    """This is what a file says, and all that is wrong with it."""

    layouts: Layouts | None
    """It is None if the file cannot be used."""
    problems: Sequence[Problem]


def read_layouts(document: Document) -> LayoutsRead:
    unknown = list(_unknown_keys(document.data))
    try:
        file = LayoutsFile.model_validate(document.data)
    except ValidationError as error:
        faults = map(_without_key_mark, value_faults(error, unknown))
        return LayoutsRead(None, _problems(document, [*faults, *unknown]))
    entries = [
        ((LAYOUTS_KEY, name, position), entry)
        for name, layout in file.mig_configs.items()
        for position, entry in enumerate(layout)
    ]
    if faults_of_entries := unknown or [it for each in entries for it in _contradictions(*each)]:
        return LayoutsRead(None, _problems(document, faults_of_entries))
    layouts = {name: tuple(map(_entry, layout)) for name, layout in file.mig_configs.items()}
    return LayoutsRead(layouts, _problems(document, [it for each in entries for it in _dead_parts(*each)]))


def sole_document(documents: Sequence[Document], source: str) -> Document:
    """Return the layouts of a file: its one document, or the one that a ConfigMap or values hold."""
    if documents and value_at(documents[0].data, CHART_LAYOUTS):
        return held_document(documents[0], CHART_LAYOUTS)
    held = [(each, path) for each in documents if is_config_map(each) for path in layout_texts(each)]
    if len(held) > 1:
        parent, path = held[1]
        raise parent.refusal_at(
            path, Code.BAD_MIG_LAYOUTS, "a second file of layouts begins", "Keep only one"
        )
    return embedded_document(*held[0], only_document) if held else only_document(documents, source)


def held_document(holder: Document, path: FieldPath) -> Document:
    """Return the layouts in one field, which holds the file's text or its data."""
    held = holder.part(path)
    return embedded_document(holder, path, only_document) if isinstance(held.data, str) else held


def only_document(documents: Sequence[Document], source: str) -> Document:
    remedy = f"Give a file that begins with `version: v1` and has {LAYOUTS_KEY}"
    if not documents:
        raise BadInput(Code.BAD_MIG_LAYOUTS, f"{source} is empty", remedy)
    if kind := value_at(documents[0].data, ("kind",)):
        cause = f"this is a Kubernetes {kind} manifest without MIG layouts"
        raise documents[0].refusal_at(("kind",), Code.BAD_MIG_LAYOUTS, cause, remedy)
    if len(documents) > 1:
        remedy = f"Put all of the layouts under one {LAYOUTS_KEY}"
        raise documents[1].refusal_at((), Code.BAD_MIG_LAYOUTS, "a second document begins", remedy)
    return documents[0]


def is_layouts_file(document: Document) -> bool:
    return isinstance(document.data, dict) and LAYOUTS_KEY in document.data


def layout_texts(config_map: Document) -> list[FieldPath]:
    """Return the fields of a ConfigMap that hold layouts."""
    data = value_at(config_map.data, ("data",))
    texts = data.items() if isinstance(data, dict) else ()
    return [("data", key) for key, text in texts if isinstance(text, str) and _HAS_LAYOUTS.search(text)]


def _problems(document: Document, faults: Sequence[FieldError]) -> list[Problem]:
    return [document.refusal(Code.BAD_MIG_LAYOUTS, fault).problem for fault in faults]


def _without_key_mark(fault: FieldError) -> FieldError:
    """Name a wrong key by its own path. Pydantic adds a step to that."""
    if fault.path[-1:] != ("[key]",):
        return fault
    return FieldError(fault.path[:-1], "is not a MIG profile", fault.remedy)


def _unknown_keys(data: Any) -> Iterator[FieldError]:
    yield from _unknown_in(data, (), LayoutsFile)
    layouts = value_at(data, (LAYOUTS_KEY,))
    for name, layout in layouts.items() if isinstance(layouts, dict) else ():
        for position, entry in enumerate(layout if isinstance(layout, list) else ()):
            yield from _unknown_in(entry, (LAYOUTS_KEY, name, position), Entry)


def _unknown_in(data: Any, path: FieldPath, section: type[Section]) -> Iterator[FieldError]:
    known = [str(field.alias) for field in section.model_fields.values()]
    for key in data if isinstance(data, dict) else ():
        if key not in known:
            yield unknown_field((*path, key), known)


def _contradictions(path: FieldPath, entry: Entry) -> Iterator[FieldError]:
    path = *path, "mig-devices"
    if entry.mig_enabled and entry.mig_devices is None:
        yield FieldError(path, "is needed where mig-enabled is true", "List partitions, or write {} for none")
    if entry.mig_devices and not entry.mig_enabled:
        yield FieldError(path, "lists partitions, but mig-enabled is false", "Remove it, or enable MIG")


def _dead_parts(path: FieldPath, entry: Entry) -> Iterator[FieldError]:
    """Yield each part that can match no GPU. MIG Manager runs with such a file, and so does the agent."""
    for text in entry.device_filter:
        if _filter(text).device_id & 0xFFFF != _NVIDIA:
            remedy = 'Write the PCI device id and then the vendor\'s, such as "0x233010DE"'
            yield FieldError((*path, "device-filter"), f"has {text!r}, which matches no NVIDIA GPU", remedy)
    if any(index < 0 for index in entry.devices or ()):
        yield FieldError((*path, "devices"), "has a negative index, which no GPU has", "Count from 0")


def _entry(entry: Entry) -> LayoutEntry:
    partitions = {profile: count for profile, count in (entry.mig_devices or {}).items() if count}
    return LayoutEntry(entry.mig_enabled, partitions, entry.devices, tuple(map(_filter, entry.device_filter)))


def _filter(text: str) -> DeviceFilter:
    if not (found := _FILTER.fullmatch(text)):
        return _NO_GPU
    return DeviceFilter(int(found[1], 0), int(found[2], 0) if found[2] else None)
