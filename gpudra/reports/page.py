"""Describes a page as sections of blocks, and writes it as one HTML file.

Only static/report.js reads the description, and it comes with it, so the keys may change.
"""

import base64
import hashlib
import html
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from core.text import printable
from gpudra.reports import assets
from gpudra.reports.destination import write_whole

Block = dict[str, Any]

_MAX_ITEMS = 500
_HTML = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>gpudra {command}: {answer}</title>
<style>{style}</style>
</head>
<body>
<div id="app"></div>
<noscript>{answer} The rest of this page needs JavaScript.</noscript>
<script id="page" type="application/json">{data}</script>
<script type="module">{script}</script>
</body>
</html>
"""


@dataclass(frozen=True)
class Page:
    command: str
    subtitle: str
    tone: str
    """This is `ok`, `throttled` or `fault`, which are the dashboard's green, amber and red."""
    answers: Sequence[str]
    """The first is the headline."""
    totals: Sequence[Block]
    sections: Sequence[Block | None]
    """A map comes last, since it may be very long."""

    def write(self, path: Path) -> None:
        write_whole(path, self._html())

    def _html(self) -> str:
        script, style = assets.script(), assets.style_sheet()
        data = {**vars(self), "sections": list(filter(None, self.sections))}
        return _HTML.format(
            policy=_policy(script, style),
            command=self.command,
            answer=html.escape(printable(self.answers[0])),
            style=style,
            # Without a "<", no text can end the element or open a comment.
            data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
            script=script,
        )


def section(title: str, *blocks: Block | None) -> Block | None:
    """Return a section of the blocks that have content, or None if none has."""
    return {"title": title, "blocks": list(filter(None, blocks))} if any(blocks) else None


def total(label: str, value: str, unit: str, note: str, meter: tuple[float, float] | None = None) -> Block:
    """Return one of the figures under the answer. `meter` is a part and its whole."""
    return {"label": label, "value": value, "unit": unit, "note": note, "meter": meter}


def paragraphs(texts: Iterable[str]) -> Block | None:
    return _listing("paragraphs", texts)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], words: int = 1) -> Block | None:
    """Return a table whose first `words` columns are text, and whose others are figures."""
    return _listing("table", ([str(cell) for cell in row] for row in rows), headings=headings, words=words)


def entries(items: Iterable[tuple[str, Sequence[str]]]) -> Block | None:
    """Return a card for each title, with its paragraphs."""
    return _listing("entries", items)


def commands(items: Iterable[tuple[str, str]]) -> Block | None:
    """Return each command line after the words that introduce it."""
    return _listing("commands", items)


def _listing(kind: str, items: Iterable[object], **more: object) -> Block | None:
    if not (listed := list(items)):
        return None
    return {"kind": kind, "items": listed[:_MAX_ITEMS], "omitted": len(listed[_MAX_ITEMS:]), **more}


def _policy(script: str, style: str) -> str:
    """Allow this one script and this one style sheet, and no request."""
    return (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; base-uri 'none'; "
        "form-action 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    )


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
