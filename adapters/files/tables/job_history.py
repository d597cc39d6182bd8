"""Reads a history of jobs, in the plain format or in that of Alibaba's cluster-trace-gpu-v2023."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path

from adapters.files.tables.compute import COMPUTE_COLUMNS, Compute, whole_compute_fields
from adapters.files.tables.numbers import Numbers, at_most
from adapters.files.tables.table import Column, Layout, Row, Table
from adapters.files.tables.times import Times
from core.planning.replay.jobs import WHOLE_GPU, HistoryJob
from core.text import some_of

MAX_JOBS = 250_000
MAX_JOB_GPUS = 1_000_000

_MOMENTS = "submit", "start", "end"
_TIME_HEADINGS = {
    "submit": ("submit", "submittime", "submitted", "creationtime", "arrival", "arrivaltime"),
    "start": ("start", "starttime", "started"),
    "end": ("end", "endtime", "ended", "deletiontime"),
    "duration": ("duration", "elapsed", "runtime"),
}
_UNITS_MS = {
    "": None,
    "ms": 1,
    "s": 1000,
    "sec": 1000,
    "seconds": 1000,
    "min": 60_000,
    "minutes": 60_000,
    "h": 3_600_000,
    "hours": 3_600_000,
}
_NO_VALUE = "", "unknown", "none", "null", "nan", "n/a", "na", "-"
# A spreadsheet counts days from 1900. These are the years 2009 to 2064.
_DAY_NUMBERS_MS = range(40_000_000, 60_000_000)

_LAYOUT = Layout(
    noun="job",
    columns={
        **dict.fromkeys(("name", "job", "jobname"), Column("name")),
        **{
            heading + unit: Column(field, unit_ms)
            for field, headings in _TIME_HEADINGS.items()
            for heading in headings
            for unit, unit_ms in _UNITS_MS.items()
        },
        **dict.fromkeys(("gpus", "gpu", "numgpu", "numgpus", "gpucount"), Column("gpus")),
        "gpumilli": Column("gpu_milli"),
        **dict.fromkeys(("models", "model", "gpuspec", "gpumodel", "gpumodels"), Column("models")),
        **COMPUTE_COLUMNS,
    },
    required=[("submit", "start"), ("duration", "end"), ("gpus",)],
    unused=frozenset({"qos", "podphase", "scheduledtime"}),
    example="name,submit,duration,gpus",
    max_rows=MAX_JOBS,
)


@dataclass(frozen=True)
class JobHistory:
    jobs: Sequence[HistoryJob]
    has_dates: bool
    """If so, its times are counted from 1970 in UTC."""
    notes: Sequence[str]


def read_job_history(path: Path) -> JobHistory:
    return _JobReader(Table(path, _LAYOUT)).history()


class _JobReader:
    def __init__(self, table: Table) -> None:
        self._table = table
        fields = (*_TIME_HEADINGS, "gpus", "cpu", "memory")
        self._numbers = Numbers(table, fields, ["gpu_milli", *whole_compute_fields(table)])
        self._times = Times(table, self._numbers, _MOMENTS)
        self._compute = Compute(table, self._numbers)
        self._units = {field: table.unit(field) for field in _TIME_HEADINGS}
        self._arrival = "submit" if "submit" in table else "start"
        self._moments: set[int] = set()

    def history(self) -> JobHistory:
        table = self._table
        read = [(row, self._job(row), self._span_ms(row)) for row in table.rows]
        last_ms = max(*self._moments, *(span[1] or 0 for *_, span in read if span), 0)
        jobs = [
            replace(job, duration_ms=(last_ms if span[1] is None else span[1]) - span[0])
            for _, job, span in read
            if span
        ]
        if not jobs:
            raise table.refusal(None, "has no job with a start time", "Remove that column to play them all")
        self._note_rows(
            "were skipped, as jobs that never started", [row for row, _, span in read if not span]
        )
        unended = [row for row, _, span in read if span and span[1] is None]
        self._note_rows("have no end, so those jobs last until the latest time in the file", unended)
        seen = Counter(tuple(row.cells) for row in table.rows if table.has_names)
        self._note_rows(
            "are repeated, and each was played", [it for it in table.rows if seen[(*it.cells,)] > 1]
        )
        self._check_for_day_numbers()
        return JobHistory(jobs, self._times.are_dates, table.notes)

    def _job(self, row: Row) -> HistoryJob:
        """Return the job, without its duration."""
        table = self._table
        name = table.name_of(row) or f"line {row.line}"
        submit_ms, milligpus = self._moment_ms(row, self._arrival), self._milligpus(row)
        millicores, memory_bytes = self._compute.of(row)
        listed = re.split("[|,;]", table.text(row, "models")) if self._has(row, "models") else ()
        models = tuple(filter(None, map(str.strip, listed)))
        return HistoryJob(name, submit_ms, 0, milligpus, millicores or 0, memory_bytes or 0, models)

    def _span_ms(self, row: Row) -> tuple[int, int | None] | None:
        """Return when the job really began and ended, or None if it never began."""
        table = self._table
        began = "start" if self._has(row, "start") else self._arrival
        began_ms = self._moment_ms(row, began)
        lacks_start = "start" in table and began != "start"
        if self._has(row, "duration") or not ("end" in table or lacks_start):
            unit = self._units["duration"]
            duration_ms = table.value(row, "duration", lambda it: self._times.duration_ms(it, unit))
            # Slurm gives a job that never started an elapsed time of zero.
            return None if lacks_start and not duration_ms else (began_ms, began_ms + duration_ms)
        if lacks_start:
            return None
        if not self._has(row, "end"):
            return began_ms, None
        if (ended_ms := self._moment_ms(row, "end")) < began_ms:
            cause = f"is before the job began, at {table.text(row, began)}"
            raise table.bad_cell(row, "end", cause, "Correct one of the two")
        return began_ms, ended_ms

    def _has(self, row: Row, field: str) -> bool:
        return self._table.text(row, field).lower() not in _NO_VALUE

    def _moment_ms(self, row: Row, field: str) -> int:
        moment_ms = self._table.value(row, field, lambda it: self._times.moment_ms(it, self._units[field]))
        self._moments.add(moment_ms)
        return moment_ms

    def _milligpus(self, row: Row) -> int:
        table = self._table
        milligpus = table.value(row, "gpus", self._thousandths)
        if not table.text(row, "gpu_milli"):
            return milligpus
        of_each = table.value(row, "gpu_milli", lambda text: self._numbers.read_whole(text, WHOLE_GPU))
        if milligpus == WHOLE_GPU and of_each:
            return of_each
        if of_each != (WHOLE_GPU if milligpus else 0):
            cause = f"does not go with a count of {table.text(row, 'gpus')} GPUs"
            raise table.bad_cell(
                row, "gpu_milli", cause, "Write 0 for none, 1 to 1000 for one, and 1000 for more"
            )
        return milligpus

    def _thousandths(self, text: str) -> int:
        """Round down, so that six jobs of 0.1667 share a GPU, but not for the error in 0.29999999."""
        gpus = at_most(self._numbers.read(text, "a number of GPUs, such as 0, 0.5 or 8"), MAX_JOB_GPUS)
        return max(math.floor(gpus * WHOLE_GPU + Fraction(1, 1000)), 1) if gpus else 0

    def _note_rows(self, what: str, rows: Sequence[Row]) -> None:
        if rows:
            self._table.note(f"These lines {what}: {some_of([str(row.line) for row in rows])}")

    def _check_for_day_numbers(self) -> None:
        """Look for the numbers that a spreadsheet saves for dates that have lost their format."""
        if self._units[self._arrival] or not all(it in _DAY_NUMBERS_MS for it in self._moments):
            return
        self._table.note("The times were read as seconds, but could be a spreadsheet's numbers for dates")
        if any(moment_ms % 1000 for moment_ms in self._moments):
            remedy = f"Format the column as dates or, for seconds, name it {self._arrival}_seconds"
            cause = "could be seconds, or a spreadsheet's number for a date"
            raise self._table.bad_cell(self._table.rows[0], self._arrival, cause, remedy)
