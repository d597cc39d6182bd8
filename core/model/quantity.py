"""Parses and formats Kubernetes quantities, such as 40Gi or 500m, as exact numbers."""

import math
import re
from fractions import Fraction
from functools import lru_cache

MEBIBYTE = 1024**2

_BINARY = {suffix: 1024**power for power, suffix in enumerate(("Ki", "Mi", "Gi", "Ti", "Pi", "Ei"), start=1)}
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
# These keep a hostile value from costing time or memory.
MAX_DIGITS = 40
"""The limit applies to each side of the point."""
LARGEST_EXPONENT = 999
_DIGITS = f"[0-9]{{1,{MAX_DIGITS}}}"
_SYNTAX = re.compile(
    rf"([+-]?(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS}))"
    rf"(?:[eE]([+-]?[0-9]{{1,{len(str(LARGEST_EXPONENT))}}})|([KMGTPE]i|[numkMGTPE]?))"
)
_NANO = 10**9
# A fleet repeats a few dozen amounts millions of times, and fractions are slow.
_CACHE_SIZE = 1024


@lru_cache(_CACHE_SIZE)
def parse_quantity(text: str) -> Fraction:
    """Return the value, or raise ValueError.

    As in Kubernetes, anything finer than 1n is rounded away from zero.
    """
    match = _SYNTAX.fullmatch(text)
    if not match:
        limits = f", of at most {MAX_DIGITS} digits and an exponent up to {LARGEST_EXPONENT}"
        hint = limits if is_too_long(text) else ""
        raise ValueError(f"{text[:60]!r} is not a quantity, such as 10Gi or 500M{hint}")
    number, exponent, suffix = match.groups()
    scale = _BINARY.get(suffix) or Fraction(10) ** int(exponent or _DECIMAL[suffix])
    value = Fraction(number) * scale
    rounded = Fraction(math.ceil(abs(value) * _NANO), _NANO)
    return rounded if value >= 0 else -rounded


def is_too_long(text: str) -> bool:
    """Return whether it has more digits, or a larger exponent, than a quantity may have here."""
    return bool(re.search(rf"[0-9]{{{MAX_DIGITS + 1}}}|[eE][+-]?[0-9]{{4}}", text))


def format_quantity(value: Fraction | int) -> str:
    """Return the shortest exact spelling with a binary suffix, else a plain number.

    A huge one has an exponent.
    """
    if value.denominator != 1:
        return f"{math.ceil(value * _NANO)}n"
    return _format_whole(value.numerator)


@lru_cache(_CACHE_SIZE)
def _format_whole(value: int) -> str:
    usual = _with_binary_suffix(value)
    return usual if abs(value) <= 2**63 else min(usual, _with_exponent(value), key=len)


def _with_exponent(value: int) -> str:
    sign, digits = "-" if value < 0 else "", str(abs(value))
    zeros = len(digits) - len(digits.rstrip("0"))
    exponent = min(max(zeros, len(digits) - MAX_DIGITS), LARGEST_EXPONENT)
    whole, fraction = digits[: len(digits) - exponent], digits[len(digits) - exponent :].rstrip("0")
    mantissa = f"{whole}.{fraction}" if fraction else whole
    return f"{sign}{mantissa}e{exponent}"


def _with_binary_suffix(value: int) -> str:
    for suffix, scale in reversed(_BINARY.items()):
        if value and value % scale == 0:
            return f"{value // scale}{suffix}"
    return str(value)


def whole_mebibytes(amount_bytes: Fraction | int) -> int:
    """Round the amount down to whole MiB, and return it in bytes."""
    return amount_bytes // MEBIBYTE * MEBIBYTE
