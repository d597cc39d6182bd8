"""A cursor into an old manifest. Reading through it collects what cannot be converted, with its line."""

from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from adapters.k8s.api import Json
from core.errors import Code, Problem
from core.model.document import Document, FieldError, FieldPath, unknown_field

_T = TypeVar("_T", str, int, bool)

_TYPE_NAMES = {str: "text", int: "a whole number", bool: "true or false"}


@dataclass(frozen=True)
class ConversionFindings:
    """The errors and notes that are collected while one object is converted."""

    faults: list[Problem] = field(default_factory=list)
    notes: list[Problem] = field(default_factory=list)
    followed: list[Document] = field(default_factory=list)
    """These are the parameters objects that it refers to and that were read."""


@dataclass(frozen=True)
class FieldCursor:
    """Points at one value of a document. A wrong value is added to `findings`, and nothing is raised."""

    document: Document
    value: Any
    path: FieldPath = ()
    findings: ConversionFindings = field(default_factory=ConversionFindings)

    def __getitem__(self, name: str) -> "FieldCursor":
        value = self.value.get(name) if isinstance(self.value, dict) else None
        return replace(self, value=value, path=(*self.path, name))

    def follow(self, document: Document) -> "FieldCursor":
        """Return a cursor at the root of a referenced document, which shares these findings."""
        self.findings.followed.append(document)
        return FieldCursor(document, document.data, (), self.findings)

    def fields(self, *known: str) -> Json:
        """Return a copy of the fields, without nulls. If any are `known`, report every other one."""
        if not isinstance(self.value, dict):
            if self.value is not None:
                self.refuse("must hold named fields", "Check the indentation")
            return {}
        for name in self.value:
            if known and name not in known:
                self.report(unknown_field((name,), known))
        return {name: value for name, value in self.value.items() if value is not None}

    def items(self) -> list["FieldCursor"]:
        if not isinstance(self.value, list):
            if self.value is not None:
                self.refuse("must be a list", "Begin each item with a dash")
            return []
        return [replace(self, value=item, path=(*self.path, index)) for index, item in enumerate(self.value)]

    def read(self, kind: type[_T]) -> _T:
        """Return a required value of this type. If there is none, report that and return an empty one."""
        if isinstance(self.value, kind) and type(self.value) is kind:
            return self.value
        if self.value is None:
            self.refuse("is missing", "Add it")
        else:
            self.refuse(f"must be {_TYPE_NAMES[kind]}", "Put it in quotes" if kind is str else "Correct it")
        return kind()

    def refuse(self, complaint: str, remedy: str) -> None:
        self.report(FieldError((), complaint, remedy))

    def report(self, fault: FieldError) -> None:
        """Add an error whose path is relative to this cursor."""
        self.findings.faults.append(self._problem(Code.NOT_CONVERTED, fault))

    def note(self, remark: str, advice: str) -> None:
        self.findings.notes.append(self._problem(Code.OLD_MANIFEST, FieldError((), remark, advice)))

    def _problem(self, code: Code, fault: FieldError) -> Problem:
        return self.document.refusal(code, replace(fault, path=(*self.path, *fault.path))).problem
