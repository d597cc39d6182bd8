"""Estimates the most that one evaluation of a selector can take, since the library cannot be interrupted.

Costs are in microseconds of an ordinary core. They follow from the expression alone, so every machine gives
the same answer. Kubernetes' own estimate is no guide: what is one cheap step there is a call to Python here.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from adapters.cel.environments import Signature
from adapters.cel.functions import FUNCTIONS, HELPERS, LARGEST_COMPUTED, pattern_size
from adapters.cel.syntax_tree import Node, children, operands

HIGHEST_COST = 100_000
"""The limit is a tenth of a second, which is also what Kubernetes means its own limit to allow."""

_PER_EVALUATION = 50
_PER_NODE = 0.05
_PER_ITEM = 0.03
_PER_PYTHON_CALL = 20
_PER_TIME_ZONE = 20
_PER_PATTERN = 20
_PER_INSTRUCTION = 0.5
_PER_INSTRUCTION_AND_CHARACTER = 0.01
_CHARACTERS_PER_ITEM = 4
_MAX_ITERATIONS = 10_000  # The library ends an evaluation whose loops take more in total.
_LARGEST = 1e12

_IN_PYTHON = frozenset(Signature.parse(text).name for text in FUNCTIONS | HELPERS)
_REGEX = ("matches", "regex.extract", "regex.extractAll", "extract", "extractAll")
_LOOKUPS = ("_[_]", "_[?_]", "_?._", "first", "last")
_TOUCH_NO_ITEMS = (*_LOOKUPS, "_?_:_", "dyn", "type", "size", "value", "hasValue", "orValue", "optional.of")
_SCALAR_OPERATORS = ("_&&_", "_||_", "!_", "_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_", "@in", "size")
_PAIRWISE = ("sets.contains", "sets.equivalent", "sets.intersects")
_SEARCHES = ("contains", "indexOf", "lastIndexOf", "replace", "split")
_SHALLOW = ("_+_", "flatten", "reverse", "slice")
_SORTS = ("sort", "@sortByAssociatedKeys")


class _Shape(NamedTuple):
    """A shape is the largest that a value can be."""

    length: float
    item: "_Shape | None" = None
    """This is None for a string, a scalar or an attribute, which may be either of those or a list."""
    as_pattern: float = LARGEST_COMPUTED
    """This is the value's size if it is used as a regular expression."""

    @property
    def characters(self) -> float:
        return self.length * (1 + self.item.characters if self.item else 1)

    @property
    def items(self) -> float:
        return self.length * (1 + self.item.items if self.item else 1 / _CHARACTERS_PER_ITEM)


_SCALAR = _Shape(1)
_ATTRIBUTE = _Shape(64)


def estimate_cost(root: Node) -> int:
    """Return the most that one evaluation can cost. Give the rewritten tree, which is what runs."""
    estimate = _Estimate()
    estimate.shape_of(root, {}, 1)
    return round(min(estimate.cost, _LARGEST))


def compiling_cost(pattern: str) -> float:
    return _PER_PATTERN + _PER_INSTRUCTION * min(pattern_size(pattern), _LARGEST)


class _Estimate:
    def __init__(self) -> None:
        self.cost: float = _PER_EVALUATION

    def shape_of(self, node: Node, scope: Mapping[str, _Shape], iterations: float) -> _Shape:
        """Return the node's shape, and add the cost of evaluating it `iterations` times."""
        self.cost += _PER_NODE * iterations
        if node.HasField("constant"):
            text = node.constant.text
            length = len(text or node.constant.data) or 1
            return _Shape(length, as_pattern=min(pattern_size(text), _LARGEST))
        if node.HasField("ident"):
            return scope.get(node.ident.name, _ATTRIBUTE)
        if node.HasField("loop"):
            return self._loop(node.loop, scope, iterations)
        parts = [self.shape_of(child, scope, iterations) for child in children(node)]
        if node.HasField("select"):
            return parts[0].item or _ATTRIBUTE
        if not node.HasField("call"):
            self.cost += _PER_NODE * len(parts) * iterations * (4 if node.HasField("struct") else 1)
            return _Shape(len(parts), _widest(parts))
        result = _result(node, parts)
        result = result._replace(length=min(result.length, _LARGEST))
        self.cost += _call_cost(node, parts, result) * iterations
        return result

    def _loop(self, loop: Node, scope: Mapping[str, _Shape], iterations: float) -> _Shape:
        over, total = (
            self.shape_of(loop.range, scope, iterations),
            self.shape_of(loop.start, scope, iterations),
        )
        if length := min(over.length, _MAX_ITERATIONS):  # A binding is a loop over nothing.
            item, inner_iterations = over.item or _ATTRIBUTE, min(iterations * length, _MAX_ITERATIONS)
            inner = {**scope, loop.item: item, loop.second_item: item, loop.total: total}
            self.shape_of(loop.condition, inner, inner_iterations)
            step = self.shape_of(loop.step, inner, inner_iterations)
            if not loop.start.HasField("constant"):  # It gathers a list, which is copied at every iteration.
                total = _Shape(length * step.length, step.item)
                self.cost += _PER_ITEM * total.length * inner_iterations / 2
        return self.shape_of(loop.result, {**scope, loop.total: total}, iterations)


def _result(node: Node, parts: Sequence[_Shape]) -> _Shape:
    function, widest = node.call.function, _widest(parts)
    if function in _SCALAR_OPERATORS or not parts:
        return _SCALAR
    if function == "uncaptured":
        return parts[0]
    if function in _LOOKUPS:
        return parts[0].item or _ATTRIBUTE
    if function == "lists.range":
        return _Shape(max(operands(node)[-1].constant.number, 1), _SCALAR)
    if function == "_+_":
        return widest._replace(length=sum(part.length for part in parts))
    if function == "flatten":
        return _flattened(parts[0], all_the_way=len(parts) > 1)
    if function in ("split", "regex.extractAll", "extractAll"):
        return _Shape(widest.length, widest)
    if function == "replace":
        return _Shape(parts[0].length * (1 + parts[2].length))
    if function == "join":
        return _Shape(parts[0].characters + parts[0].length * parts[-1].length)
    if function in ("format", "strings.quote", "quote"):
        return _Shape(2 * sum(part.characters for part in parts))
    return widest


def _flattened(shape: _Shape, all_the_way: bool) -> _Shape:
    if not shape.item:
        return shape
    inner = _flattened(shape.item, all_the_way=True) if all_the_way else shape.item
    return _Shape(shape.length * inner.length, inner.item or inner)


def _call_cost(node: Node, parts: Sequence[_Shape], result: _Shape) -> float:
    function = node.call.function
    if function in _TOUCH_NO_ITEMS or not parts:
        return 0
    if function in _REGEX:
        return _regex_cost(parts[-1].as_pattern, parts[-2], finds_all=function.endswith("All"))
    if function in ("_==_", "_!=_"):
        return _PER_ITEM * min(part.items for part in parts)
    if function in _SHALLOW:
        return _PER_ITEM * result.length
    if function.startswith("get") and len(parts) > 1:
        return _PER_TIME_ZONE
    items = sum(part.items for part in parts) + result.length
    if function in _IN_PYTHON:
        return _PER_PYTHON_CALL + 10 * _PER_ITEM * items
    if function == "distinct":
        items *= parts[0].length / 2
    elif function in _PAIRWISE:
        items += 2 * parts[-1].items * parts[-2].length
    elif function in _SEARCHES and len(parts) > 1:
        items += parts[0].length * parts[1].items / _CHARACTERS_PER_ITEM
    elif function in _SORTS:
        items *= int(parts[0].length).bit_length()
    return _PER_ITEM * items


def _regex_cost(size: float, text: _Shape, finds_all: bool) -> float:
    # After each match, the search may run to the end of the text again.
    passes = 1 + text.length / _ATTRIBUTE.length if finds_all else 1
    per_instruction = _PER_INSTRUCTION + _PER_INSTRUCTION_AND_CHARACTER * text.length * passes
    return _PER_PATTERN + size * per_instruction


def _widest(shapes: Iterable[_Shape | None]) -> _Shape:
    known = [shape for shape in shapes if shape]
    items = [shape.item for shape in known if shape.item]
    return _Shape(max((shape.length for shape in known), default=0), _widest(items) if items else None)
