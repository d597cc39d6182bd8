"""Phrases that the explanations share."""

from collections import Counter
from collections.abc import Iterable, Sequence

# MERGED: Phrases that the explanations share.


def first_few(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def release_name(numbers: Sequence[int]) -> str:
    return ".".join(map(str, numbers))


# MERGED: Phrases that the checks share.


NO_REPORTS = "No agent reports from a node with GPUs"
NO_DRA = "The cluster does not serve DRA"


_MOST_NAMED = 5


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def name_nodes(count: int) -> str:
    return counted(count, "node")


def some_of(names: Sequence[str]) -> str:
    return first_few(names, _MOST_NAMED)


def tally(values: Iterable[str]) -> str:
    """Given one value for each node: "0.2.0 on 7 nodes, 0.1.0 on 1 node"."""
    return ", ".join(f"{value} on {name_nodes(count)}" for value, count in Counter(values).most_common())


# MERGED: Text for people, made of values that anyone may have written.


def printable(text: str) -> str:
    """Control characters are spelt out, so that a name cannot move the cursor or forge a line."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
