"""Finds the headings and the rows of a CSV file."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

from adapters.files.reader import read_files
from adapters.files.yaml import decode_text
from core.errors import BadInput, Code, Location
from core.text import some_of

MAX_LINES = 2_000_000
"""A spreadsheet may save a million empty rows."""

_DELIMITERS = ",;\t|"
_MAX_ROWS_ABOVE_HEADINGS = 30
_HEADINGS_WITHIN_CHARACTERS = 100_000
_MAX_SHOWN_CHARACTERS = 60
_WORKBOOK_SIGNATURES = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_TOTALS = re.compile(
    r"((grand|sub) ?)?(totals?|sum|summe|gesamt|totale|totaal|合计|总计|合計)\W*", re.IGNORECASE
)


_T = TypeVar("_T")


class UnreadableValue(ValueError):
    """A cell cannot be read. The cause follows the column's heading and the value."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause)
        self.cause, self.remedy = cause, remedy


class Column(NamedTuple):
    """A heading stands for a field, and may give the unit of its plain numbers."""

    field: str
    unit: int | None = None


@dataclass(frozen=True)
class Layout:
    """Describes one kind of file."""

    noun: str
    """Each row is one of these."""
    columns: Mapping[str, Column]
    """The keys are headings in lower case, with only their letters and digits."""
    required: Sequence[Sequence[str]]
    """The file must have one field of each of these groups."""
    unused: frozenset[str]
    """These headings are known to have no bearing."""
    example: str
    max_rows: int


class Row(NamedTuple):
    line: int
    cells: Sequence[str]


class Table:
    """Holds the rows below the headings, and notes on what was skipped or assumed."""

    def __init__(self, path: Path, layout: Layout) -> None:
        self.source, text = _read_text(path)
        self.notes: list[str] = []
        self._layout = layout
        self.delimiter, self._headings = self._find_headings(text[:_HEADINGS_WITHIN_CHARACTERS])
        self._positions = self._place_columns()
        below = (row for row in self._split(text, self.delimiter, True) if row.line > self._headings.line)
        self.rows = self._without_totals(list(islice(self._data_rows(below), layout.max_rows + 2)))
        if len(self.rows) > layout.max_rows:
            raise self.refusal(None, f"has more than {layout.max_rows:,} {layout.noun}s", "Give fewer")
        if not self.rows:
            raise self.refusal(None, f"has headings, but no {layout.noun}", "Check whatever wrote it")

    def __contains__(self, field: str) -> bool:
        return field in self._positions

    def name_of(self, row: Row) -> str:
        """Return the row's name, or nothing if no row has one. A lone row without one may hold totals."""
        if not (name := self.text(row, "name")) and self.has_names:
            remedy = f"Name the {self._layout.noun} or, if the row has totals or units, remove it"
            raise self.bad_cell(row, "name", "is empty", remedy)
        return name

    @cached_property
    def has_names(self) -> bool:
        return any(self.texts("name"))

    def text(self, row: Row, field: str) -> str:
        position = self._positions.get(field)
        return "" if position is None else row.cells[position]

    def texts(self, *fields: str) -> set[str]:
        return {self.text(row, field) for field in fields if field in self for row in self.rows}

    def unit(self, field: str) -> int | None:
        if field not in self:
            return None
        return self._layout.columns[_key(self._headings.cells[self._positions[field]])].unit

    def value(self, row: Row, field: str, read: Callable[[str], _T]) -> _T:
        """Return what `read` makes of the cell. It may raise UnreadableValue."""
        try:
            return read(self.text(row, field))
        except UnreadableValue as error:
            raise self.bad_cell(row, field, error.cause, error.remedy) from error

    def bad_cell(self, row: Row, field: str, cause: str, remedy: str) -> BadInput:
        heading, text = self._headings.cells[self._positions[field]], self.text(row, field)
        return self.refusal(
            row.line, f"{heading} {_shown(text)} {cause}" if text else f"{heading} {cause}", remedy
        )

    def refusal(self, line: int | None, cause: str, remedy: str) -> BadInput:
        if line is None:
            return BadInput(Code.BAD_FILE, f"{self.source} {cause}", remedy)
        location = Location(self.source, line)
        return BadInput(Code.BAD_FILE, f"{location}: {cause}", remedy, location)

    def note(self, text: str) -> None:
        if (note := f"{self.source}: {text}") not in self.notes:
            self.notes.append(note)

    def _split(self, text: str, delimiter: str, strict: bool = False) -> Iterator[Row]:
        """Yield the rows that are not empty. Unless `strict`, an open quote takes in the rest of the text."""
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
        line = 1
        try:
            for cells in reader:
                if any(stripped := [cell.strip() for cell in cells]):
                    yield Row(line, stripped)
                line = reader.line_num + 1
        except csv.Error as error:
            raise self.refusal(line, f"the row cannot be read: {error}", "Check its quotes") from error

    def _find_headings(self, text: str) -> tuple[str, Row]:
        """Return the delimiter and the row that give the most known headings. Titles may come before."""
        tried = list[tuple[str, Row]]()
        for delimiter in _DELIMITERS:
            with suppress(BadInput):
                tried += (
                    (delimiter, it) for it in islice(self._split(text, delimiter), _MAX_ROWS_ABOVE_HEADINGS)
                )
        remedy = f"Begin it with headings such as {self._layout.example}"
        if not any(self._fields(row) for _, row in tried):
            raise self.refusal(None, "has no row of known headings" if text.strip() else "is empty", remedy)
        delimiter, row = max(tried, key=lambda it: len(self._fields(it[1])))
        for group in self._layout.required:
            if self._fields(row).isdisjoint(group):
                found = some_of([_shown(cell) for cell in row.cells])
                raise self.refusal(row.line, f"no column is named {' or '.join(group)}, of {found}", remedy)
        return delimiter, row

    def _fields(self, row: Row) -> set[str]:
        return {column.field for cell in row.cells if (column := self._layout.columns.get(_key(cell)))}

    def _place_columns(self) -> dict[str, int]:
        line, headings = self._headings
        positions, ignored = dict[str, int](), []
        for position, heading in enumerate(headings):
            if not (column := self._layout.columns.get(_key(heading))):
                ignored += [_shown(heading)] if heading and _key(heading) not in self._layout.unused else []
            elif (first := positions.setdefault(column.field, position)) != position:
                cause = f"the columns {_shown(headings[first])} and {_shown(heading)} mean the same"
                raise self.refusal(line, cause, "Remove or rename one")
        if ignored:
            self.note(f"These columns were ignored: {some_of(ignored)}")
        return positions

    def _data_rows(self, rows: Iterator[Row]) -> Iterator[Row]:
        """Yield each row at the width of the headings, which come again where files were joined."""
        headings = self._headings.cells
        width = max(position for position, heading in enumerate(headings) if heading) + 1
        required = {field for group in self._layout.required for field in group}
        needed = max(position for field, position in self._positions.items() if field in required) + 1
        for line, cells in rows:
            if any(cells[width:]):
                remedy = f"Put quotes around a value that contains {self.delimiter!r}, or add a heading"
                raise self.refusal(line, f"the row has more values than the {width} headings", remedy)
            if len(cells) < needed and not _is_totals(cells):
                cause = f"the row {_shown(self.delimiter.join(cells))} ends before {headings[needed - 1]}"
                raise self.refusal(line, cause, "Complete it, or remove it")
            if cells != headings:
                yield Row(line, [*cells, *[""] * (width - len(cells))])

    def _without_totals(self, rows: list[Row]) -> list[Row]:
        if len(rows) > 1 and _is_totals(rows[-1].cells):
            self.note(f"Line {rows.pop().line} was skipped as a row of totals")
        return rows


def _read_text(path: Path) -> tuple[str, str]:
    if str(path) != "-" and path.is_dir():
        raise BadInput(Code.BAD_FILE, f"{path} is a directory", "Name the CSV file itself")
    ((source, content),) = read_files([path])
    if content.startswith(_WORKBOOK_SIGNATURES):
        cause = f"{source} is a workbook or an archive, not a CSV file"
        raise BadInput(Code.BAD_FILE, cause, "Save the sheet as CSV UTF-8")
    if (text := decode_text(content, source)).count("\n") > MAX_LINES:
        raise BadInput(Code.BAD_FILE, f"{source} has more than {MAX_LINES:,} lines", "Give fewer")
    return source, text


def _is_totals(cells: Sequence[str]) -> bool:
    return bool(_TOTALS.fullmatch(next(filter(None, cells))))


def _key(heading: str) -> str:
    return "".join(filter(str.isalnum, heading.casefold()))


def _shown(text: str) -> str:
    return repr(text if len(text) <= _MAX_SHOWN_CHARACTERS else f"{text[:_MAX_SHOWN_CHARACTERS]}...")
