"""Reports on the terminal. Values are always shown as text, never read as markup."""

import json
import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from gpudra.text import printable

# Output that is piped is not wrapped, so that each row stays one line.
_UNWRAPPED = 100_000

Cell = str | Text


def styled(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def print_json(report: object) -> None:
    print(json.dumps(report, indent=2))


def print_line(*parts: Cell) -> None:
    _console().print(Text.assemble(*map(_text, parts)), soft_wrap=True)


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


def _text(cell: Cell) -> Text:
    return cell if isinstance(cell, Text) else styled(cell)


def _console() -> Console:
    return Console(width=None if sys.stdout.isatty() else _UNWRAPPED, highlight=False)
