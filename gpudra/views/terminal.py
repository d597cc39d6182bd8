"""Prints lines, tables and progress on the terminal. Values are shown as text, never read as markup."""

import json
import shutil
import sys
import textwrap
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style, StyleType
from rich.table import Table
from rich.text import Span, Text

from core.errors import Problem
from core.text import printable

if TYPE_CHECKING:
    from adapters.k8s.api import Kind
    from adapters.k8s.client.live import LiveApi


# Output that is piped is not wrapped, so that each row stays one line.
_UNWRAPPED = 100_000
_WIDEST_PROSE = 100
_NARROWEST_PROSE = 30

Cell = str | Text


def styled(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def problem_json(problem: Problem) -> dict[str, str]:
    return {"code": problem.code, "cause": problem.cause, "remedy": problem.remedy}


def print_json(report: object) -> None:
    print(json.dumps(report, indent=2))


def print_line(*parts: Cell) -> None:
    _console().print(Text.assemble(*map(_text, parts)), soft_wrap=True)


def print_lines(lines: Iterable[Text]) -> None:
    """Print lines from `joined` or `hanging`. This skips rich's layout, so it is fast for thousands."""
    if (console := _console()).is_terminal:
        style_of = cache(console.get_style)
        segments = (segment for line in lines for segment in _segments(line, style_of))
        console.print(Segments(segments), soft_wrap=True)
    else:
        print("\n".join(line.plain for line in lines))


def joined(*parts: Cell) -> Text:
    """Join parts into one line. This is several times as fast as `Text.assemble`, which large fleets need."""
    plain, spans = "", list[Span]()
    for part in parts:
        if isinstance(part, Text):
            spans += (span.move(len(plain)) for span in _spans(part))
        plain += part.plain if isinstance(part, Text) else printable(part)
    return Text(plain, spans=spans)


def hanging(lead: Cell, prose: str, style: str = "") -> Iterator[Text]:
    """Yield `prose` after `lead`. On a terminal it is wrapped, with a hanging indent as wide as the lead."""
    lead, lines = _text(lead), [printable(prose)]
    if sys.stdout.isatty():
        room = max(min(shutil.get_terminal_size().columns, _WIDEST_PROSE) - lead.cell_len, _NARROWEST_PROSE)
        lines = textwrap.wrap(lines[0], room, break_long_words=False, break_on_hyphens=False) or lines
    for number, line in enumerate(lines):
        yield joined(" " * lead.cell_len if number else lead, styled(line, style))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*map(_text, row))
    console = _console()
    with console.capture() as drawn:
        console.print(table)
    print("\n".join(line.rstrip() for line in drawn.get().splitlines()))


def yes_or_no(answer: bool | None) -> str:
    return {True: "yes", False: "no", None: "unknown"}[answer]


@contextmanager
def status_line(first: str = "") -> Iterator[Callable[[str], None]]:
    """Yield a function that shows progress on standard error, if that is a terminal, and then erase it.

    Without a first text, the line appears when the function is first called.
    """
    if not (console := Console(stderr=True)).is_terminal:
        yield lambda _: None
        return
    status = console.status("", refresh_per_second=4)

    def show(text: str) -> None:
        status.update(styled(text))
        status.start()

    try:
        if first:
            show(first)
        yield show
    finally:
        status.stop()


@contextmanager
def progress(api: "LiveApi") -> Iterator[None]:
    """Show how many objects have been listed."""
    read, lock = Counter[str](), threading.Lock()

    def count(kind: "Kind", objects: int) -> None:
        with lock:
            read[kind.plural] += objects
            show("Read " + ", ".join(f"{total:,} {name}" for name, total in read.items() if total))

    with status_line("Connecting") as show:
        api.on_page = count
        yield


def _spans(text: Text) -> list[Span]:
    """Return a text's spans. They never overlap: a text is `styled` as a whole, or `joined` from such."""
    return [Span(0, len(text), text.style)] if text.style else text.spans


def _segments(line: Text, style_of: Callable[[StyleType], Style]) -> Iterator[Segment]:
    plain, done = line.plain, 0
    for start, end, style in _spans(line):
        yield from (Segment(plain[done:start]), Segment(plain[start:end], style_of(style)))
        done = end
    yield Segment(f"{plain[done:]}\n")


def _text(cell: Cell) -> Text:
    return cell if isinstance(cell, Text) else styled(cell)


def _console() -> Console:
    return Console(width=None if sys.stdout.isatty() else _UNWRAPPED, highlight=False)
