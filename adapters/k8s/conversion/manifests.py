"""Converts a set of manifests. An object is translated whole or left as it is, so nothing is lost."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from adapters.k8s.api import dig
from adapters.k8s.conversion import classic, objects
from adapters.k8s.conversion.pods import with_current_pods
from adapters.k8s.conversion.spot import Findings, Spot
from core.documents import Document
from core.problems import Problem


@dataclass(frozen=True)
class Converted:
    original: Document
    documents: tuple[Document, ...]
    """What takes its place: nothing for parameters that went into their claims, several for a List."""
    faults: tuple[Problem, ...] = ()
    """Why it, or some of its items, stayed as they were."""
    notes: tuple[Problem, ...] = ()

    @property
    def changed(self) -> bool:
        return len(self.documents) != 1 or self.documents[0] is not self.original


def convert(documents: Sequence[Document], keep_betas: bool = False) -> list[Converted]:
    """One result for each document. With `keep_betas`, only what no current cluster serves is rewritten."""
    groups = [list(_objects(document)) for document in documents]
    everything = [each for group in groups for each in group]
    parameters = classic.Parameters(everything)
    results = {}
    needed, folded = set[int](), set[int]()
    for each in everything:
        results[id(each)], followed = _translate(each, parameters, keep_betas)
        (needed if results[id(each)].faults else folded).update(map(id, followed))
    for each in filter(classic.is_parameters, everything):
        if id(each) not in needed:
            results[id(each)] = Converted(each, ()) if id(each) in folded else _unused(each)
    return [
        _joined(document, [results[id(each)] for each in group])
        for document, group in zip(documents, groups, strict=True)
    ]


def _objects(document: Document) -> Iterator[Document]:
    if dig(document.data, "kind") == "List" and isinstance(document.data.get("items"), list):
        for part in document.parts("items"):
            yield from _objects(part)
    else:
        yield document


def _translate(
    document: Document, parameters: classic.Parameters, keep_betas: bool
) -> tuple[Converted, list[Document]]:
    old = Spot(document, document.data)
    new, found = _current(old, parameters, keep_betas), old.findings
    if found.faults and keep_betas and old["apiVersion"].value in (*objects.BETAS, objects.CURRENT):
        # It is wrong rather than old, and whatever reads it next will say so.
        return Converted(document, (document,)), []
    if found.faults or new == document.data or _without_nulls(new) == _without_nulls(document.data):
        return _unchanged(document, found), found.followed
    return Converted(document, (replace(document, data=new),), (), tuple(found.notes)), found.followed


def _current(old: Spot, parameters: classic.Parameters, keep_betas: bool) -> Any:
    version = old["apiVersion"].value
    if version and old["kind"].value is None:
        old["kind"].refuse("is missing", "Add it, spelt in just that letter case")
        return old.value
    if version in objects.VERSIONS:
        return objects.current_object(old, parameters, keep_betas)
    if str(version).partition("/")[0].endswith(classic.NVIDIA_GROUP) and not classic.is_parameters(
        old.document
    ):
        old["kind"].refuse(f"is {old['kind'].value}, which has no counterpart", "Remove it")
    return with_current_pods(old) if version else old.value


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nulls(item) for name, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _unused(document: Document) -> Converted:
    spot = Spot(document, document.data)
    complaint = f"is {document.data['kind']}, which lives on only inside a claim or class, and none names it"
    spot["kind"].refuse(complaint, "Convert it together with those that use it, or remove it")
    return _unchanged(document, spot.findings)


def _unchanged(document: Document, found: Findings) -> Converted:
    return Converted(document, (document,), tuple(dict.fromkeys(found.faults)))


def _joined(original: Document, parts: Sequence[Converted]) -> Converted:
    changed = any(part.changed for part in parts)
    return Converted(
        original,
        tuple(document for part in parts for document in part.documents) if changed else (original,),
        tuple(fault for part in parts for fault in part.faults),
        tuple(note for part in parts for note in part.notes),
    )
