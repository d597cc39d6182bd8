"""Formats the lists, counts and names that messages share."""

from collections import Counter
from collections.abc import Iterable, Sequence

NO_REPORTS = "No agent reports from a node with GPUs"
NO_DRA = "The cluster does not serve DRA"
_MAX_NAMED = 5


def first_few(names: Sequence[str], most: int) -> str:
    """Join the first names and count the rest, as in "a, b and 3 more"."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def some_of(names: Sequence[str]) -> str:
    return first_few(names, _MAX_NAMED)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def count_nodes(count: int) -> str:
    return counted(count, "node")


def tally(values: Iterable[str]) -> str:
    """Summarize one value for each node, as in "0.2.0 on 7 nodes, 0.1.0 on 1 node"."""
    return ", ".join(f"{value} on {count_nodes(count)}" for value, count in Counter(values).most_common())


def release_name(numbers: Sequence[int]) -> str:
    return ".".join(map(str, numbers))


def printable(text: str) -> str:
    """Escape control characters, so that a name which anyone wrote cannot move the cursor or forge a line."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
