"""What the API server refuses in a selector whose types are sound."""

import math
from collections.abc import Iterator, Mapping, Sequence

from cel_expr_python import cel

from adapters.cel.cost import HIGHEST_COST, compiling_cost
from adapters.cel.patterns import TAKE_A_PATTERN
from adapters.cel.tree import Node, Tree, children, operands, walk

_MULTIPLY = ("replace", "join", "format")
_RANGE = "lists.range"
_QUADRATIC = ("distinct", "sets.contains", "sets.equivalent", "sets.intersects")
_LONGEST_ATTRIBUTE = 64
_LARGEST_VALUE = 1_000_000
_MOST_COPIED = 4_000_000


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
        yield from self._bad_patterns(nodes)
        ranges = [node.call.args[0] for node in nodes if node.call.function == _RANGE]
        for length in (length for length in ranges if not length.HasField("constant")):
            yield length, "too complex: the length of a range must be a plain number"
        if _size(tree.root, {}, None) == math.inf:
            yield tree.root, "too complex: it could build a value of more than a megabyte"
        if ranges and _size(tree.root, {}, 1) == math.inf:
            yield tree.root, "too complex for gpudra: it could go through more than a million items"

    def _mixed_types(self, node: Node, tree: Tree) -> Iterator[tuple[Node, str]]:
        elements = [e for place, e in enumerate(node.list.elements) if place not in node.list.optional_places]
        pairs = [pair for pair in node.struct.pairs if not pair.optional]
        for group in elements, [pair.key for pair in pairs], [pair.value for pair in pairs]:
            for other in group[1:]:
                # Only scalars are judged: the type of an empty list or map is a matter of inference.
                if len(types := {tree.type_of(group[0]), tree.type_of(other)}) > 1 and types & self._scalars:
                    yield other, "the items of a list or map must all have one type"

    def _bad_patterns(self, nodes: Sequence[Node]) -> Iterator[tuple[Node, str]]:
        """Patterns that take too long to compile are not tried. Their selector is never run either."""
        patterns = [operands(node)[1] for node in nodes if node.call.function in TAKE_A_PATTERN]
        constants = [pattern for pattern in patterns if pattern.HasField("constant")]
        if sum(compiling_cost(pattern.constant.text) for pattern in constants) > HIGHEST_COST:
            return
        for pattern in constants:
            outcome = self._try_pattern.eval(data={"a": pattern.constant.text})
            if outcome.type() == cel.Type.ERROR:
                yield pattern, outcome.value()


def _size(node: Node, scope: Mapping[str, float], turns: float | None) -> float:
    """Roughly how large the value can get, or infinity if any part could exhaust the memory.

    The library limits the turns of loops, but lets a string or list double with every `cel.bind`. And a
    range makes a long list from a few characters, so where `turns` is given, as the number of times that the
    node is evaluated, the work of all those times counts against the same limit.
    """
    if node.HasField("constant"):
        return len(node.constant.text or node.constant.data) or 1
    if node.HasField("ident"):
        return scope.get(node.ident.name, _LONGEST_ATTRIBUTE)
    if node.HasField("loop"):
        return _loop_size(node.loop, scope, turns)
    if node.call.function == _RANGE:
        size: float = max(node.call.args[0].constant.number, 1)
    else:
        size = _combine(node.call.function, [_size(child, scope, turns) for child in children(node)])
    work = size * turns * (size if node.call.function in _QUADRATIC else 1) if turns else size
    return size if work <= _LARGEST_VALUE else math.inf


def _loop_size(loop: Node, scope: Mapping[str, float], turns: float | None) -> float:
    items, start = _size(loop.range, scope, turns), _size(loop.start, scope, turns)
    item = 1 if loop.range.call.function == _RANGE else min(items, _LONGEST_ATTRIBUTE) if turns else items
    inner = {**scope, loop.item: item, loop.second_item: item, loop.total: start}
    step = _size(loop.step, inner, turns and turns * items)
    gathers = turns and loop.total == "@result" and not loop.start.HasField("constant")
    # The library copies the list that it gathers at every turn, and frees no copy until the end.
    if gathers and turns and turns * items * items > _MOST_COPIED:
        return math.inf
    total = max(start, step * items if gathers else step)
    return max(items, total, _size(loop.result, {**scope, loop.total: total}, turns))


def _combine(function: str, sizes: Sequence[float]) -> float:
    if function in _MULTIPLY and len(sizes) > 1:
        return sizes[0] * max(sizes[1:] if function != "replace" else sizes[2:])
    return sum(sizes) or 1
