"""Lets `simulate` and `validate` read manifests that no current cluster takes."""

import sys
from collections.abc import Iterable, Sequence

from adapters.k8s.conversion.manifests import Converted, convert
from core.documents import Document
from core.problems import BadInput, Code, Problem
from gpudra.text import printable


def modernized(documents: Iterable[Document]) -> list[Document]:
    """Notes go to standard error, which keeps a JSON report whole."""
    results = convert(list(documents), keep_betas=True)
    if fault := next((fault for result in results for fault in result.faults), None):
        raise BadInput(fault.code, fault.cause, fault.remedy)
    for note in notes_on(results):
        print(printable(f"note {note}"), file=sys.stderr)
    return [document for result in results for document in result.documents]


def notes_on(results: Sequence[Converted]) -> list[Problem]:
    changed = [result.original for result in results if result.changed]
    if not changed:
        return []
    subject = "this object is" if len(changed) == 1 else f"{len(changed)} objects are"
    cause = f"{changed[0].place()}: {subject} in a form that no current cluster takes"
    summary = Problem(
        Code.OLD_MANIFEST, cause, "Run `gpudra convert` before applying", location=changed[0].location()
    )
    return [summary, *dict.fromkeys(note for result in results for note in result.notes)]
