"""The syntax tree of a checked expression."""

from collections.abc import Iterator
from typing import Any

from cel_expr_python import cel
from google.protobuf import any_pb2

from adapters.cel.messages import Checked

Node = Any
"""An Expr of messages.py."""


class Tree:
    def __init__(self, compiled: cel.Expression) -> None:
        envelope = any_pb2.Any.FromString(compiled.serialize())
        self._type_url = envelope.type_url
        self._checked = Checked.FromString(envelope.value)
        self.root: Node = self._checked.expr

    def type_of(self, node: Node) -> bytes:
        """In wire format: good for comparing only."""
        return bytes(self._checked.types.get(node.id, b""))

    def offset_of(self, node: Node) -> int:
        return int(self._checked.source.offsets.get(node.id, 0))

    def load_into(self, env: cel.Env, part: Node = None) -> cel.Expression:
        """The types are left behind, since a rewrite outdates them."""
        bare = Checked(expr=part or self.root).SerializeToString()
        return env.deserialize(any_pb2.Any(type_url=self._type_url, value=bare).SerializeToString())


def operands(node: Node) -> list[Node]:
    """Of a call: the receiver, if there is one, and the arguments."""
    return [node.call.target, *node.call.args] if node.call.HasField("target") else [*node.call.args]


def children(node: Node) -> list[Node]:
    if node.HasField("select"):
        return [node.select.operand]
    if node.HasField("loop"):
        return [node.loop.range, node.loop.start, node.loop.condition, node.loop.step, node.loop.result]
    pairs = [part for pair in node.struct.pairs for part in (pair.key, pair.value)]
    return [*operands(node), *node.list.elements, *pairs]


def walk(node: Node) -> Iterator[Node]:
    """Children first, so a node may be replaced when it comes up."""
    for child in children(node):
        yield from walk(child)
    yield node
