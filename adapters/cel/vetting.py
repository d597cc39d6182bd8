"""What the API server refuses in a selector whose types are sound."""

import math
from collections.abc import Iterator, Mapping, Sequence

from cel_expr_python import cel

from adapters.cel.tree import Node, Tree, children, operands, walk

_TAKE_A_PATTERN = ("matches", "find", "findAll")
_MULTIPLY = ("replace", "join", "format")
_LONGEST_ATTRIBUTE = 64
_LARGEST_VALUE = 1_000_000


class Vetter:
    def __init__(self, checker: cel.Env, runner: cel.Env) -> None:
        samples = [Tree(checker.compile(literal)) for literal in ("true", "1", "1u", "1.0", "''", "b''")]
        self._scalars = {tree.type_of(tree.root) for tree in samples}
        self._try_pattern = runner.compile("''.matches(a)")

    def objections(self, tree: Tree) -> Iterator[tuple[Node, str]]:
        nodes = list(walk(tree.root))
        formatted = {
            n.id for call in nodes if call.call.function == "format" for n in walk(call.call.args[0])
        }
        for node in nodes:
            if node.struct.message:
                yield node, f"a selector cannot build a {node.struct.message}"
            if node.id not in formatted:
                yield from self._mixed_types(node, tree)
            yield from self._bad_pattern(node)
        if _size(tree.root, {}) == math.inf:
            yield tree.root, "too complex: it could build a value of more than a megabyte"

    def _mixed_types(self, node: Node, tree: Tree) -> Iterator[tuple[Node, str]]:
        elements = [e for place, e in enumerate(node.list.elements) if place not in node.list.optional_places]
        pairs = [pair for pair in node.struct.pairs if not pair.optional]
        for group in elements, [pair.key for pair in pairs], [pair.value for pair in pairs]:
            for other in group[1:]:
                # Only scalars are judged: the type of an empty list or map is a matter of inference.
                if len(types := {tree.type_of(group[0]), tree.type_of(other)}) > 1 and types & self._scalars:
                    yield other, "the items of a list or map must all have one type"

    def _bad_pattern(self, node: Node) -> Iterator[tuple[Node, str]]:
        if node.call.function in _TAKE_A_PATTERN and (pattern := operands(node)[1]).HasField("constant"):
            outcome = self._try_pattern.eval(data={"a": pattern.constant.text})
            if outcome.type() == cel.Type.ERROR:
                yield pattern, outcome.value()


def _size(node: Node, scope: Mapping[str, float]) -> float:
    """Roughly how large the value can get, or infinity if any part could exhaust the memory.

    The library limits the turns of loops, but lets a string or list double with every `cel.bind`.
    """
    if node.HasField("constant"):
        return len(node.constant.text or node.constant.data) or 1
    if node.HasField("ident"):
        return scope.get(node.ident.name, _LONGEST_ATTRIBUTE)
    if node.HasField("loop"):
        return _loop_size(node.loop, scope)
    size = _combine(node.call.function, [_size(child, scope) for child in children(node)])
    return size if size <= _LARGEST_VALUE else math.inf


def _loop_size(loop: Node, scope: Mapping[str, float]) -> float:
    items, start = _size(loop.range, scope), _size(loop.start, scope)
    inner = {**scope, loop.item: items, loop.second_item: items, loop.total: start}
    total = max(start, _size(loop.step, inner))
    return max(items, total, _size(loop.result, {**scope, loop.total: total}))


def _combine(function: str, sizes: Sequence[float]) -> float:
    if function in _MULTIPLY and len(sizes) > 1:
        return sizes[0] * max(sizes[1:] if function != "replace" else sizes[2:])
    return sum(sizes) or 1
