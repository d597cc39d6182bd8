"""Checks MIG Manager's file of layouts: alone, in a ConfigMap or in a chart's values."""

from dataclasses import replace

from adapters.files.mig_layouts.load import (
    LAYOUTS_KEY,
    held_document,
    layout_texts,
    read_layouts,
)
from adapters.k8s.memory.validation.fields import LABEL_VALUE
from core.diagnostics.validation.layouts import check_entry
from core.diagnostics.validation.sample_nodes import ValidationFinding, ValidationResult
from core.errors import BadInput, Code
from core.model.document import Document, FieldError, FieldPath
from core.model.mig_config import LAYOUT_LABEL, LayoutEntry
from gpudra.validation.manifests import KNOWN_GPUS, CheckedFile


def check_layouts(document: Document, checked: CheckedFile) -> None:
    read = read_layouts(document)
    checked.problems += read.problems
    for name, entries in (read.layouts or {}).items():
        checked.add(document, _check_layout(name, entries), "MIG layout")


def check_held_layouts(holder: Document, path: FieldPath, checked: CheckedFile) -> None:
    try:
        check_layouts(held_document(holder, path), checked)
    except BadInput as error:
        checked.problems.append(replace(error.problem, code=Code.BAD_MIG_LAYOUTS))


def take_layouts(config_map: Document, checked: CheckedFile) -> Document | None:
    """Check a ConfigMap's layouts. Return it without them, or None if it holds nothing else."""
    if not (paths := layout_texts(config_map)):
        return config_map
    for path in paths:
        check_held_layouts(config_map, path, checked)
    rest = {key: text for key, text in config_map.data["data"].items() if ("data", key) not in paths}
    return replace(config_map, data={**config_map.data, "data": rest}) if rest else None


def _check_layout(name: str, entries: tuple[LayoutEntry, ...]) -> ValidationResult:
    path = LAYOUTS_KEY, name
    checks = [check_entry(entry, (*path, position), KNOWN_GPUS) for position, entry in enumerate(entries)]
    found = [check.finding for check in checks if check.finding]
    for fault in LABEL_VALUE.faults(name):
        complaint = f"has a name that the label {LAYOUT_LABEL} cannot hold"
        found.append(
            ValidationFinding(Code.BAD_MIG_LAYOUTS, FieldError(path, complaint, fault.remedy), False)
        )
    return ValidationResult(tuple(found), all(check.is_complete for check in checks))
