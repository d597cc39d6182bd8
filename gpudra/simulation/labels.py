"""Reads the flag --label, which labels nodes as a Node manifest does."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from adapters.k8s.memory.validation.fields import LABEL_KEY, LABEL_VALUE
from core.errors import BadInput, Code
from core.model.mig_config import LAYOUT_LABEL
from core.text import some_of


class NodeLabel(NamedTuple):
    nodes: Sequence[str]
    key: str
    value: str


def read_label(
    flag: str, simulated: Sequence[str], real: Sequence[str], copies: Mapping[str, Sequence[str]]
) -> NodeLabel:
    """Parse `[NODE:]KEY=VALUE`. `copies` has the nodes of each name that --node gave.

    With no NODE it labels the simulated nodes, and a real fleet's only if there are none.
    """
    nodes = [*real, *simulated]
    target, equals, value = flag.partition("=")
    node, colon, key = target.rpartition(":")
    if not equals:
        remedy = f"Write [NODE:]KEY=VALUE, such as {LAYOUT_LABEL}=all-1g.10gb"
        raise BadInput(Code.BAD_FLAG, f"--label {flag!r} has no value", remedy)
    for fault in *LABEL_KEY.faults(key, "its key"), *LABEL_VALUE.faults(value, "its value"):
        raise BadInput(Code.BAD_FLAG, f"--label {flag!r} cannot be used: {fault}", fault.remedy)
    if not nodes:
        raise BadInput(Code.BAD_FLAG, "--label has no node to label", "Add one with --node SPEC")
    if colon and node not in copies and node not in nodes:
        cause = f"--label {flag!r} names no node; the nodes are {some_of(nodes)}"
        raise BadInput(Code.BAD_FLAG, cause, "Name one of those, or leave the name out to label all")
    return NodeLabel(copies.get(node, [node]) if colon else simulated or real, key, value)
