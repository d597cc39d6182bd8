"""Phrases that the checks share."""

from collections import Counter
from collections.abc import Iterable

NO_REPORTS = "No agent reports from a node with GPUs"
NO_DRA = "The cluster does not serve DRA"


def nodes(count: int) -> str:
    return f"{count} node{'' if count == 1 else 's'}"


def tally(values: Iterable[str]) -> str:
    """Given one value for each node: "0.2.0 on 7 nodes, 0.1.0 on 1 node"."""
    return ", ".join(f"{value} on {nodes(count)}" for value, count in Counter(values).most_common())
