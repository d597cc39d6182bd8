"""Phrases that the explanations share."""

from collections.abc import Sequence


def first_few(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def release_name(numbers: Sequence[int]) -> str:
    return ".".join(map(str, numbers))
