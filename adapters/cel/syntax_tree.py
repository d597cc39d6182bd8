"""Reads and rewrites the syntax tree of a checked selector."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from cel_expr_python import cel
from google.protobuf import any_pb2

from adapters.cel.environments import Signature
from adapters.cel.functions import MERGED_MAPS, TAKE_A_PATTERN, WRITTEN_IN_CEL, Checked

Node = Any
"""A node is an `Expr` protobuf message, as functions.py declares it."""

_PARAMETERS = ("a", "b", "c")
# An unknown domain gives an empty map, although `in` does not find it.
_DOMAIN_LOOKUP = "b in a ? a[b] : {}"


class SyntaxTree:
    """A syntax tree holds a compiled expression, with the type and the position of each node."""

    def __init__(self, compiled: cel.Expression) -> None:
        envelope = any_pb2.Any.FromString(compiled.serialize())
        self._type_url = envelope.type_url
        self._checked = Checked.FromString(envelope.value)
        self.root: Node = self._checked.expr

    def type_of(self, node: Node) -> bytes:
        """Return the node's type in wire format, which is good only for comparing."""
        return bytes(self._checked.types.get(node.id, b""))

    def offset_of(self, node: Node) -> int:
        return int(self._checked.source.offsets.get(node.id, 0))

    def load_into(self, env: cel.Env, part: Node = None) -> cel.Expression:
        """Return the tree, or a part, as a program. Types are left out, since a rewrite outdates them."""
        bare = Checked(expr=part or self.root).SerializeToString()
        return env.deserialize(any_pb2.Any(type_url=self._type_url, value=bare).SerializeToString())


def operands(node: Node) -> list[Node]:
    """Return a call's receiver, if it has one, and its arguments."""
    return [node.call.target, *node.call.args] if node.call.HasField("target") else [*node.call.args]


def children(node: Node) -> list[Node]:
    if node.HasField("select"):
        return [node.select.operand]
    if node.HasField("loop"):
        return [node.loop.range, node.loop.start, node.loop.condition, node.loop.step, node.loop.result]
    pairs = [part for pair in node.struct.pairs for part in (pair.key, pair.value)]
    return [*operands(node), *node.list.elements, *pairs]


def walk(node: Node) -> Iterator[Node]:
    """Yield each node after its children, so that the caller may replace it."""
    for child in children(node):
        yield from walk(child)
    yield node


class Rewriter:
    """The rewriter gives a selector the behaviour that Kubernetes adds and the library has no hook for."""

    def __init__(self, checker: cel.Env, runner: cel.Env) -> None:
        self._runner = runner
        maps = [SyntaxTree(checker.compile(f"device.{field}")) for field in ("attributes", "capacity")]
        self._domain_maps = {tree.type_of(tree.root) for tree in maps}
        self._domain_lookup = self._template(_DOMAIN_LOOKUP)
        self._merged_maps = self._template(MERGED_MAPS)
        self._templates = {
            ((signature := Signature.parse(text)).name, len(signature.parameters)): self._template(source)
            for text, source in WRITTEN_IN_CEL.items()
        }

    def rewrite(self, tree: SyntaxTree) -> None:
        for node in walk(tree.root):
            if node.call.function in TAKE_A_PATTERN:
                _limit_pattern(operands(node)[1])
            if template := self._template_for(node, tree):
                _replace(node, template)
            elif node.call.function == "cel.@mapInsert":
                _append_map(node)
            elif node.loop.total == "@result" and node.loop.start.HasField("struct"):
                _gather_maps(node)
                _replace(node, self._merged_maps)
        _bind_eagerly_beside_loops(tree.root)

    def _template_for(self, node: Node, tree: SyntaxTree) -> Node | None:
        if node.call.function == "_[_]" and tree.type_of(node.call.args[0]) in self._domain_maps:
            return self._domain_lookup
        return self._templates.get((node.call.function, len(operands(node))))

    def _template(self, source: str) -> Node:
        """Compile a template that binds each operand once, to a name with @, which no selector can use."""
        for name in reversed(_PARAMETERS):
            source = f"cel.bind({name}, dyn(null), {source})"
        root = SyntaxTree(self._runner.compile(source)).root
        for node in walk(root):
            node.id = 0
            if node.ident.name in _PARAMETERS:
                node.ident.name = f"@{node.ident.name}"
            if node.loop.total in _PARAMETERS:
                node.loop.total = f"@{node.loop.total}"
        return root


def _replace(call: Node, template: Node) -> None:
    filled = binding = deepcopy(template)
    for operand in operands(call):
        binding.loop.start.CopyFrom(operand)
        binding = binding.loop.result
    filled.id = call.id
    call.CopyFrom(filled)


def _limit_pattern(pattern: Node) -> None:
    """Have a computed pattern's size checked when it is used, since its cost cannot be known earlier."""
    if not pattern.HasField("constant"):
        computed = deepcopy(pattern)
        pattern.Clear()
        pattern.call.function = "smallPattern"
        pattern.call.args.append(computed)


def _append_map(insert: Node) -> None:
    """Have transformMap and transformMapEntry gather a list of maps: the library cannot add to a map."""
    _, *added = deepcopy(insert).call.args
    insert.call.function = "_+_"
    del insert.call.args[1:]
    entry = insert.call.args.add().list.elements.add()
    if len(added) == 1:
        entry.CopyFrom(added[0])
    else:
        entry.struct.pairs.add(key=added[0], value=added[1])


def _gather_maps(node: Node) -> None:
    """Have the loop start from a list, and make it the only argument of a call."""
    gathering = deepcopy(node)
    gathering.loop.start.ClearField("struct")
    gathering.loop.start.list.SetInParent()
    node.ClearField("loop")
    node.call.args.append(gathering)


def _bind_eagerly_beside_loops(root: Node) -> None:
    """Make each `cel.bind` eager if the selector also has a loop.

    A lazy binding would find the value that a loop which ended early has left in its slot. The library knows
    a binding by the name of its item, and under any other name evaluates it at once.
    """
    loops = [node.loop for node in walk(root) if node.HasField("loop")]
    bindings = [loop for loop in loops if loop.item == "#unused"]
    if len(bindings) < len(loops):
        for binding in bindings:
            binding.item = "@unused"
