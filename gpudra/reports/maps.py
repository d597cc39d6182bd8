"""Describes a map of nodes in the dashboard's form, and chooses the nodes of a fleet that is too large."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

from gpudra.reports.page import Block

MAX_GPUS = 8000
"""A page draws at most this many, on all of its maps together."""


class NodeOutline(NamedTuple):
    name: str
    gpus: int
    likeness: Hashable
    """This is equal for nodes that would look much the same."""


def nodes_to_draw(nodes: Sequence[NodeOutline], max_gpus: int, first: Collection[str] = ()) -> set[str]:
    """Choose the `first` nodes, and then one of each likeness in turn, so that a rare one is not left out."""
    alike = defaultdict[Hashable, list[NodeOutline]](list)
    for node in nodes:
        alike[node.likeness].append(node)
    in_turn = filter(None, chain.from_iterable(zip_longest(*alike.values())))
    chosen, gpus = set[str](), 0
    for node in sorted(in_turn, key=lambda it: it.name not in first):
        if (gpus := gpus + node.gpus) > max_gpus and chosen:
            break
        chosen.add(node.name)
    return chosen


def sample_notes(drawn: int, in_all: int) -> list[str]:
    if drawn == in_all:
        return []
    return [
        f"The map has {drawn:,} of the {in_all:,} nodes, chosen to show each model of GPU at each load. "
        "The figures above are of the whole fleet."
    ]


def fleet_map(nodes: Iterable[Block], notes: Iterable[str] = (), label: str = "") -> Block:
    return {"label": label, "nodes": list(nodes), "notes": list(notes)}


def maps(*choices: Block) -> Block | None:
    """Return a block that shows one of these maps at a time."""
    return {"kind": "maps", "maps": choices} if any(it["nodes"] for it in choices) else None
