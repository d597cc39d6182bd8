"""`gpudra convert`: rewrites manifests of the retired DRA APIs to standard output."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from core.errors import BadInput, Code, Problem
from core.model.document import Document
from core.text import printable
from gpudra.cli.options import Exit, Recursive


def convert(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Manifests, directories of them, or -.")
    ],
    recursive: Recursive = False,
) -> None:
    """Rewrite old DRA manifests for resource.k8s.io/v1, and name whatever cannot be translated."""
    from adapters.files.reader import skipped_directories, skipped_problem
    from adapters.files.yaml import dump_yaml, leading_comments
    from adapters.k8s.conversion import manifests
    from gpudra.runtime import in_bulk

    of_files = [] if recursive else list(map(skipped_problem, skipped_directories(files)))
    with in_bulk():
        documents, texts = _read(files, recursive, of_files)
        results = manifests.convert(documents)
    pieces = []
    for result, text in zip(results, texts, strict=True):
        rewritten = [dump_yaml(document.data) for document in result.documents] if result.changed else [text]
        if result.changed and rewritten:
            rewritten[0] = leading_comments(text) + rewritten[0]
        pieces += rewritten
    # YAML is UTF-8, whatever the terminal's encoding.
    sys.stdout.buffer.write("".join(f"---\n{piece}" for piece in pieces).encode())
    sys.stdout.flush()
    notes = {f"note {note}": None for note in (*of_files, *(it for result in results for it in result.notes))}
    faults = {f"error {fault}": None for result in results for fault in result.faults}
    for line in notes | faults:
        print(printable(line), file=sys.stderr)
    if faults:
        print("gpudra: The objects with errors were written out unchanged.", file=sys.stderr)
    raise typer.Exit(Exit.FAILURE if faults else Exit.SUCCESS)


def _read(paths: list[Path], recursive: bool, notes: list[Problem]) -> tuple[list[Document], list[str]]:
    """Return the documents in these files, and each one's original text. Add to the notes."""
    from adapters.files.reader import read_files
    from adapters.files.yaml import AliasTally, as_written, decode_text, parse_documents

    aliases = AliasTally()
    files = [
        (decode_text(content, source), parse_documents(content, source, aliases, notes))
        for source, content in read_files(paths, recursive)
    ]
    if not (documents := [document for _, found in files for document in found]):
        cause = f"There is no manifest in {', '.join(map(str, paths))}"
        raise BadInput(Code.BAD_FILE, cause, "Check that whatever wrote it succeeded")
    return documents, [piece for text, found in files for piece in as_written(text, found)]
