"""Reads moments and durations, in milliseconds: numbers of seconds, dates, and clock times."""

import re
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from fractions import Fraction

from adapters.files.tables.numbers import Numbers, readings
from adapters.files.tables.table import Table, UnreadableValue
from core.model.duration import parse_duration

MAX_SECONDS = 10**10
"""As a Unix time this is in 2286, and a Unix time in milliseconds is above it."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_CLOCK = re.compile(r"(?:(\d{1,6})(?:-| days?,? ))?(\d{1,9}):([0-5]\d):([0-5]\d(?:[.,]\d{1,9})?)")
_DATE = re.compile(
    r"(\d{1,4}|[a-z]{3,9})[-/. ]+(\d{1,2}|[a-z]{3,9})[-/., ]+(\d{1,4})"
    r"(?:(?:t|,?\s+)(\d{1,2})(:\d\d(?::\d\d(?:[.,]\d{1,9})?)?)\s*([ap]m)?\s*(z|utc|gmt|[-+]\d\d(?::?\d\d)?)?)?"
)
_WRITE_ISO = "Write dates like 2025-01-31 14:30:00"


class Times:
    """Reads one table's times. The other dates decide whether 01/02/2025 is in January or in February."""

    def __init__(self, table: Table, numbers: Numbers, moment_fields: Collection[str]) -> None:
        self._table, self._numbers = table, numbers
        self._form: str | None = None
        dates = filter(None, (_DATE.fullmatch(it.lower()) for it in table.texts(*moment_fields)))
        pairs = [(int(it[1]), int(it[2])) for it in dates if len(it[1]) <= 2 and (it[1] + it[2]).isdigit()]
        self._day_first = {first > 12 for first, second in pairs if max(first, second) > 12}

    @property
    def are_dates(self) -> bool:
        return self._form not in (None, "seconds")

    def moment_ms(self, text: str, unit_ms: int | None) -> int:
        if not (found := _DATE.fullmatch(text.lower())) or readings(text):
            elapsed_ms = self._elapsed_ms(text, unit_ms, "seconds, or a date like 2025-01-31 14:30:00")
            self._require_form("seconds")
            return elapsed_ms
        self._require_form("dates with a time zone" if found[7] else "dates with no time zone")
        try:
            moment = self._date(found)
            return (moment.astimezone(UTC) - _EPOCH) // timedelta(milliseconds=1)
        except UnreadableValue:
            raise
        except (ValueError, OverflowError) as error:
            raise UnreadableValue("is not a date", _WRITE_ISO) from error

    def duration_ms(self, text: str, unit_ms: int | None) -> int:
        return self._elapsed_ms(text, unit_ms, "seconds, or a duration like 1:30:00 or 1h30m")

    def _elapsed_ms(self, text: str, unit_ms: int | None, example: str) -> int:
        elapsed_ms = _spelt_out_ms(text)
        if elapsed_ms is None:
            elapsed_ms = round(self._numbers.read(text, example) * (unit_ms or 1000))
            if "E+" in text:
                self._table.note(
                    "Some times have an exponent, so a spreadsheet may have dropped their digits"
                )
        if elapsed_ms > MAX_SECONDS * 1000:
            remedy = f"Write at most {MAX_SECONDS:,} seconds. For milliseconds, end the heading with _ms"
            raise UnreadableValue("is too large", remedy)
        return elapsed_ms

    def _require_form(self, form: str) -> None:
        self._form = self._form or form
        if form != self._form:
            raise UnreadableValue(f"follows times that are {self._form}", "Write all times in the same way")

    def _date(self, found: re.Match[str]) -> datetime:
        year, month, day = self._year_month_day(found)
        hour, rest, half, zone = int(found[4] or 0), found[5] or ":00", found[6], found[7] or "z"
        if half and 1 <= hour <= 12:
            hour = hour % 12 + (12 if half == "pm" else 0)
        offset = "Z" if zone.isalpha() else zone
        return datetime.fromisoformat(f"{year:04}-{month:02}-{day:02}T{hour:02}{rest}{offset}")

    def _year_month_day(self, found: re.Match[str]) -> tuple[int, int, int]:
        first, second, third = found.groups()[:3]
        if len(first) == 4 and first.isdigit():
            return int(first), _month(second), int(third)
        if len(third) != 4:
            raise UnreadableValue("has no year of four digits", _WRITE_ISO)
        if first.isalpha() or second.isalpha() or first == second:
            day_first = second.isalpha()
        elif len(self._day_first) == 1:
            (day_first,) = self._day_first
        elif not self._day_first and found[0].startswith(f"{first}."):
            day_first = True
            self._table.note("Dates with dots were read as day.month.year")
        else:
            raise UnreadableValue("could have the day or the month first", _WRITE_ISO)
        day, month = (first, second) if day_first else (second, first)
        return int(third), _month(month), int(day)


def _month(text: str) -> int:
    return int(text) if text.isdigit() else _MONTHS.index(text[:3]) + 1


def _spelt_out_ms(text: str) -> int | None:
    """Return a duration such as 1:30:00, 2-01:30:00 or 1h30m, or None if the text is no such thing."""
    if text.isdigit():
        return None
    if clock := _CLOCK.fullmatch(text):
        days, hours, minutes, seconds = (Fraction(it.replace(",", ".")) for it in clock.groups("0"))
        return round((((days * 24 + hours) * 60 + minutes) * 60 + seconds) * 1000)
    if re.fullmatch(r"\d+:\d\d", text):
        raise UnreadableValue("could be hours and minutes, or minutes and seconds", "Write it like 1:30:00")
    with suppress(ValueError):
        return round(parse_duration("".join(text.lower().split())) * 1000)
    return 0 if text == "0s" else None
