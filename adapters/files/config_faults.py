"""Says in the file's own terms what the schema found wrong."""

import difflib
from collections.abc import Sequence

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from adapters.files.config_schema import WrongValue
from core.documents import Fault, FieldPath

_EXPECTED = {
    "bool_type": "true or false",
    "int_type": "a whole number",
    "string_type": "text",
    "greater_than_equal": "0 or more",
}
_SHAPES = {
    "model_type": ("must hold named fields", "Check the indentation and dashes"),
    "list_type": ("must be a list", "Begin each item with a dash"),
    "too_short": ("is empty", "Add an entry, or remove it"),
    "string_too_short": ("is empty", "Give it a value"),
}


def value_faults(error: ValidationError, unknown: Sequence[Fault]) -> list[Fault]:
    return [_fault(found, [fault.path for fault in unknown]) for found in error.errors()]


def _fault(found: ErrorDetails, strays: Sequence[FieldPath]) -> Fault:
    path, kind, value, context = found["loc"], found["type"], found["input"], found.get("ctx", {})
    if isinstance(wrong := context.get("error"), WrongValue):
        return Fault(path, wrong.complaint, wrong.remedy)
    if kind == "missing":
        return _missing(path, strays)
    if value is None:
        return Fault(path, "is empty", "Give it a value")
    if kind in _SHAPES:
        return Fault(path, *_SHAPES[kind])
    expected = context.get("expected") or _EXPECTED.get(kind, "something else")
    return Fault(path, f"is {value!r} but must be {expected}", _remedy(kind, value))


def _missing(path: FieldPath, strays: Sequence[FieldPath]) -> Fault:
    """The key is most often there, misspelt or a level off."""
    nearby = {str(stray[-1]): stray for stray in strays if stray[:-1] == path[: len(stray) - 1]}
    if alike := difflib.get_close_matches(str(path[-1]), nearby, 1):
        mend = "move" if alike[0] == path[-1] else "rename"
        return Fault(path, "is missing", f"Add it, or {mend} {Fault(nearby[alike[0]], 'if that was meant')}")
    return Fault(path, "is missing", "Add it")


def _remedy(kind: str, value: object) -> str:
    if kind == "string_type" and isinstance(value, int | float):
        return "Put it in quotes"
    unquoted = {"int_type": str(value).isdecimal(), "bool_type": value in ("true", "false")}
    return "Remove the quotes" if unquoted.get(kind) else "Correct it"
