"""Phrases that the checks share."""

from collections import Counter
from collections.abc import Iterable, Sequence

from core.explain.wording import first_few

NO_REPORTS = "No agent reports from a node with GPUs"
NO_DRA = "The cluster does not serve DRA"


_MOST_NAMED = 5


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def nodes(count: int) -> str:
    return counted(count, "node")


def some_of(names: Sequence[str]) -> str:
    return first_few(names, _MOST_NAMED)


def tally(values: Iterable[str]) -> str:
    """Given one value for each node: "0.2.0 on 7 nodes, 0.1.0 on 1 node"."""
    return ", ".join(f"{value} on {nodes(count)}" for value, count in Counter(values).most_common())
