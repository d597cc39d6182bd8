"""Reads the columns for CPU and memory, which jobs and nodes share."""

import math
import re

from adapters.files.tables.numbers import Numbers
from adapters.files.tables.table import Column, Row, Table, UnreadableValue
from core.model.quantity import MEBIBYTE, parse_quantity

_MAX_MILLICORES = 10**9
_MAX_BYTES = 1024**6
_BYTES = {"bytes": 1, "mb": 10**6, "mib": MEBIBYTE, "gb": 10**9, "gib": 1024**3}
_WITH_UNIT = re.compile(r"(.*[0-9])\s*([kKMGTP])(i?)B?|(.*[0-9])\s*([kmgtp])(i?)b")

COMPUTE_COLUMNS = {
    **dict.fromkeys(("cpu", "cpus", "cores", "cpucores", "vcpus"), Column("cpu", 1000)),
    "cpumilli": Column("cpu", 1),
    **dict.fromkeys(("memory", "mem"), Column("memory")),
    **{name + unit: Column("memory", size) for name in ("memory", "mem") for unit, size in _BYTES.items()},
}


def whole_compute_fields(table: Table) -> list[str]:
    """Return the fields whose unit is too small to have fractions."""
    return [field for field in ("cpu", "memory") if table.unit(field) in (1, MEBIBYTE)]


class Compute:
    """Reads one table's CPU and memory. An empty cell gives None."""

    def __init__(self, table: Table, numbers: Numbers) -> None:
        self._table, self._numbers = table, numbers
        self._cpu_unit, self._memory_unit = table.unit("cpu") or 1000, table.unit("memory")

    def of(self, row: Row) -> tuple[int | None, int | None]:
        """Return the millicores and the bytes."""
        return self._table.value(row, "cpu", self._millicores), self._table.value(row, "memory", self._bytes)

    def _millicores(self, text: str) -> int | None:
        if not text:
            return None
        number, unit = (text[:-1], 1) if text.endswith("m") else (text, self._cpu_unit)
        millicores = math.ceil(self._numbers.read(number, "a number, such as 4, 0.5 or 500m") * unit)
        if millicores > _MAX_MILLICORES:
            raise UnreadableValue("is too large", f"Write at most {_MAX_MILLICORES // 1000:,} CPUs")
        return millicores

    def _bytes(self, text: str) -> int | None:
        if not text:
            return None
        number, unit = text, self._memory_unit
        if found := _WITH_UNIT.fullmatch(text):
            number, prefix, binary = (part for part in found.groups() if part is not None)
            unit = int(parse_quantity(f"1{prefix.upper()}{binary}".replace("K", "K" if binary else "k")))
        amount = math.ceil(self._numbers.read(number, "an amount, such as 16Gi") * (unit or 1))
        if unit is None and 0 < amount < 16 * MEBIBYTE:
            raise UnreadableValue(
                "has no unit", "Write it like 16Gi, or name the column memory_gib or memory_mib"
            )
        if amount > _MAX_BYTES:
            raise UnreadableValue("is too large", "Write at most 1Ei")
        return amount
