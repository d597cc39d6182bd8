"""Writes documents as one YAML stream, keeping the author's own text wherever it can."""

import re
from collections.abc import Sequence
from typing import Any

import yaml

from adapters.files.yaml_documents import parse_documents
from core.documents import Document
from core.problems import BadInput

_SEPARATOR = re.compile(r"^---(?:[ \t]*\n|[ \t]+|\Z)", re.MULTILINE)
_LEADING_COMMENTS = re.compile(r"(?:[ \t]*(?:#.*)?\n)*+")
# Text to PyYAML, but a boolean or a number to Kubernetes.
_NEEDS_QUOTES = re.compile(r"[yYnN]|[-+]?(?:0[oOxXbB][0-9a-fA-F_]+|[0-9_.]+(?:[eE][-+]?[0-9]+)?)")
_UNWRAPPED = 2**30


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = "|" if "\n" in data else "'" if _NEEDS_QUOTES.fullmatch(data) else None
        # Only in double quotes do Unicode's other line breaks come back as they were.
        style = '"' if re.search("[\x85\u2028\u2029]", data) else style
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def dumped(data: Any) -> str:
    text = yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=_UNWRAPPED)
    return text.removesuffix("...\n") if text.endswith("\n...\n") else text


def as_written(text: str, documents: Sequence[Document]) -> list[str]:
    """The text of each of a file's documents, with its comments, ready to follow a `---` line."""
    pieces, comments = [], ""
    for piece in _SEPARATOR.split(text.removesuffix("\n") + "\n"):
        if _LEADING_COMMENTS.fullmatch(piece):
            comments += piece
        else:
            pieces.append(comments + piece)
            comments = ""
    if len(pieces) != len(documents):
        return [dumped(document.data) for document in documents]
    return [
        piece if _stands_alone(piece, document) else dumped(document.data)
        for piece, document in zip(pieces, documents, strict=True)
    ]


def leading_comments(text: str) -> str:
    return found[0] if (found := _LEADING_COMMENTS.match(text)) else ""


def _stands_alone(piece: str, document: Document) -> bool:
    try:
        return [each.data for each in parse_documents(f"---\n{piece}", document.source)] == [document.data]
    except BadInput:
        return False
