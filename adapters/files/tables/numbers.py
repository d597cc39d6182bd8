"""Reads numbers as spreadsheets write them, with either decimal mark and with thousands separators."""

import re
from collections.abc import Callable, Collection
from fractions import Fraction

from adapters.files.tables.table import Table, UnreadableValue

_OTHER_MARK = {".": ",", ",": "."}
_SPELLINGS = {
    mark: re.compile(
        rf"\+?(?:[0-9]{{1,30}}|(?=\{mark}[0-9])"
        rf"|[1-9][0-9]{{0,2}}(?:[\s'\u2019{other}][0-9]{{2,3}}){{0,8}}[\s'\u2019{other}][0-9]{{3}})"
        rf"(?:\{mark}[0-9]{{0,30}})?(?:[eE][+-]?[0-9]{{1,2}})?"
    )
    for mark, other in _OTHER_MARK.items()
}
_MAX_DIGITS = 30
_FROM_FULL_WIDTH = {ord(letter) + 0xFEE0: letter for letter in "0123456789.,"}

Number = int | Fraction


def readings(text: str) -> dict[str, Fraction]:
    """Return the text's value under each decimal mark with which it is a number."""
    text = text.translate(_FROM_FULL_WIDTH)
    return {
        mark: Fraction(re.sub(rf"[\s'\u2019{_OTHER_MARK[mark]}]", "", text).replace(",", "."))
        for mark, spelling in _SPELLINGS.items()
        if spelling.fullmatch(text)
    }


class Numbers:
    """Reads one table's numbers. The other values decide whether 1,234 is near one or above a thousand."""

    def __init__(self, table: Table, fields: Collection[str], whole_fields: Collection[str]) -> None:
        self._table = table
        self._marks = _marks_shown(table.texts(*fields), lambda _: True)
        self._marks |= _marks_shown(table.texts(*whole_fields), lambda value: value.denominator == 1)

    def read(self, text: str, example: str = "a number") -> Number:
        """Return a number that is not negative, or raise UnreadableValue."""
        if text.isascii() and text.isdigit() and len(text) <= _MAX_DIGITS:
            return int(text)
        if not (found := readings(text)):
            if text[:1] in "-\u2212" and readings(text[1:]):
                raise UnreadableValue("is negative", "Write 0 or more")
            raise UnreadableValue("is not a number" if text else "is empty", f"Write {example}")
        if len(values := set(found.values())) == 1:
            return values.pop()
        return found[self._decimal_mark(text, values)]

    def read_whole(self, text: str, most: int) -> int:
        if (value := self.read(text, "a whole number")).denominator != 1:
            raise UnreadableValue("is not a whole number", "Round it")
        return int(at_most(value, most))

    def _decimal_mark(self, text: str, values: Collection[Fraction]) -> str:
        if len(self._marks) == 1:
            return next(iter(self._marks))
        if not self._marks and self._table.delimiter == ",":
            if "," in text:
                self._table.note("Commas in numbers were read as thousands separators")
            return "."
        cause = f"could be {float(min(values)):g} or {max(values)}"
        raise UnreadableValue(cause, "Save numbers without thousands separators, and not with three decimals")


def at_most(value: Number, most: int) -> Number:
    if value > most:
        raise UnreadableValue("is too large", f"Write at most {most:,}")
    return value


def _marks_shown(texts: Collection[str], is_possible: Callable[[Fraction], bool]) -> set[str]:
    """Return the decimal mark of each value that can be read with only one."""
    marked = (readings(text) for text in texts if "." in text or "," in text)
    possible = ([mark for mark, value in found.items() if is_possible(value)] for found in marked)
    return {marks[0] for marks in possible if len(marks) == 1}
