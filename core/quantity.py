"""Kubernetes quantities, such as 40Gi or 500m, as exact numbers."""

import math
import re
from fractions import Fraction
from functools import lru_cache

MEBIBYTE = 1024**2

_BINARY = {suffix: 1024**power for power, suffix in enumerate(("Ki", "Mi", "Gi", "Ti", "Pi", "Ei"), start=1)}
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
# The digit counts keep a hostile value from costing time or memory.
_SYNTAX = re.compile(
    r"([+-]?(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40}))(?:[eE]([+-]?[0-9]{1,3})|([KMGTPE]i|[numkMGTPE]?))"
)
_NANO = 10**9
# A fleet repeats a few dozen amounts millions of times, and fractions are slow.
_KEPT = 1024


@lru_cache(_KEPT)
def parse_quantity(text: str) -> Fraction:
    """Raises ValueError. As in Kubernetes, anything finer than 1n is rounded away from zero."""
    match = _SYNTAX.fullmatch(text)
    if not match:
        raise ValueError(f"{text!r} is not a quantity, such as 10Gi or 500M")
    number, exponent, suffix = match.groups()
    scale = _BINARY.get(suffix) or Fraction(10) ** int(exponent or _DECIMAL[suffix])
    value = Fraction(number) * scale
    rounded = Fraction(math.ceil(abs(value) * _NANO), _NANO)
    return rounded if value >= 0 else -rounded


def format_quantity(value: Fraction | int) -> str:
    """The shortest exact spelling with a binary suffix, else a plain number."""
    if value.denominator != 1:
        return f"{math.ceil(value * _NANO)}n"
    return _format_whole(value.numerator)


@lru_cache(_KEPT)
def _format_whole(value: int) -> str:
    for suffix, scale in reversed(_BINARY.items()):
        if value and value % scale == 0:
            return f"{value // scale}{suffix}"
    return str(value)


def whole_mebibytes(amount_bytes: Fraction | int) -> int:
    """In bytes, rounded down."""
    return amount_bytes // MEBIBYTE * MEBIBYTE
