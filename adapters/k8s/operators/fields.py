"""Reads the fields of a custom object, and refuses a wrong one with its file, line and path."""

from dataclasses import dataclass
from typing import Any, Self

from adapters.k8s.memory.validation.schema import LARGEST_COUNT, field_faults
from core.errors import BadInput, Code
from core.model.document import Document, FieldError, FieldPath


@dataclass(frozen=True)
class Field:
    """A field knows where it is written. One that is left out has the value None, as do the fields in it."""

    document: Document
    path: FieldPath
    value: Any

    @classmethod
    def root(cls, document: Document) -> Self:
        return cls(document, (), document.data)

    def __bool__(self) -> bool:
        """Return whether the field is given, whatever its value."""
        return self.value is not None

    def __getitem__(self, name: str) -> "Field":
        return Field(self.document, (*self.path, name), self._mapping().get(name))

    def fields(self) -> dict[str, "Field"]:
        return {name: self[name] for name, value in self._mapping().items() if value is not None}

    def items(self) -> list["Field"]:
        if not isinstance(self.value, list | None):
            raise self.refusal("must be a list", "Begin each item with a dash")
        return [Field(self.document, (*self.path, at), item) for at, item in enumerate(self.value or ())]

    def count(self, default: int, least: int = 0) -> int:
        if not self:
            return default
        if self.checked("int").value < least:
            raise self.refusal(f"must be {least} or more")
        return int(self.value)

    def count_in_text(self) -> int | None:
        """Return the whole number that an annotation holds, if it holds one."""
        text = self.text().strip()
        return int(text) if text.isdecimal() and len(text) < len(str(LARGEST_COUNT)) else None

    def is_true(self) -> bool:
        return bool(self.checked("bool").value)

    def text(self, default: str = "") -> str:
        return str(self.checked("str").value or default)

    def required(self) -> Self:
        if not self:
            raise self.refusal("is missing", "Add it")
        return self

    def checked(self, type_name: str, partial: bool = False) -> Self:
        """Refuse a value that is not of this Kubernetes type. A partial one may lack required fields."""
        for fault in field_faults(self.value, type_name, self.path):
            if not (partial and fault.complaint == "is missing" and fault.path[-1] == "containers"):
                raise self.document.refusal(Code.BAD_MANIFEST, fault)
        return self

    def refusal(self, complaint: str, remedy: str = "Correct it") -> BadInput:
        return self.document.refusal(Code.BAD_MANIFEST, FieldError(self.path, complaint, remedy))

    def _mapping(self) -> dict[str, Any]:
        if not isinstance(self.value, dict | None):
            raise self.refusal("must hold named fields", "Check the indentation")
        return self.value or {}


def last_given(*fields: Field) -> Field:
    """Return the field that overrides the others, or the last if none is given."""
    return next((field for field in reversed(fields) if field), fields[-1])
