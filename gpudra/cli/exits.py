"""Exit statuses, which scripts rely on."""

from enum import IntEnum


class Exit(IntEnum):
    FINE = 0
    NO = 1
    BAD_INPUT = 2
    UNREACHABLE = 3
