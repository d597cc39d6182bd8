"""Checks and evaluates device selectors.

This takes the selectors of the newest release, with list attributes on. Unlike Kubernetes, it has no URL, IP,
CIDR or format library, and allows only 32 levels of nesting. It estimates the size of values rather than the
whole cost, so it passes a few selectors that the API server finds too complex, such as `!=` on quantities.
It also refuses to run some that the API server takes; see cost.py.
"""

import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeVar

from cel_expr_python import cel
from google.protobuf.message import DecodeError

from adapters.cel import errors
from adapters.cel.cost import HIGHEST_COST, compiling_cost, estimate_cost
from adapters.cel.environments import new_checker, new_runner
from adapters.cel.functions import TAKE_A_PATTERN, quantity, semver
from adapters.cel.syntax_tree import Node, Rewriter, SyntaxTree, children, operands, walk
from core.model.resource_slice import Attribute, Device, Version

_V = TypeVar("_V")

_LONGEST_BYTES = 10 * 1024
_PROGRAMS_KEPT = 1024
# Enough for one node. Each of its devices meets many selectors, and converting costs more than evaluating.
_DEVICES_KEPT = 512
# Finding where a selector failed runs its parts again, many times over.
_HIGHEST_COST_TRACED = 5000

_MULTIPLYING = ("replace", "join", "format")
_RANGE = "lists.range"
_QUADRATIC = ("distinct", "sets.contains", "sets.equivalent", "sets.intersects")
_LONGEST_ATTRIBUTE = 64
_LARGEST_VALUE = 1_000_000
_MAX_COPIED = 4_000_000


class CelSelectors:
    """This thread-safe class compiles, estimates and evaluates selectors, and caches their programs."""

    def __init__(self) -> None:
        self._checker, self._runner = new_checker(), new_runner()
        self._validator = _SelectorValidator(self._checker, self._runner)
        self._rewriter = Rewriter(self._checker, self._runner)
        self._tree = lru_cache(_PROGRAMS_KEPT)(self._build)
        self._program = lru_cache(_PROGRAMS_KEPT)(self._compile)
        self._estimate = lru_cache(_PROGRAMS_KEPT)(lambda text: estimate_cost(self._tree(text).root))
        self._converted: dict[tuple[str, int], tuple[Device, dict[str, Any]]] = {}
        # The library builds parts of itself on first use, and calls back into Python while it does.
        self._lock = threading.Lock()

    def check(self, expression: str) -> None:
        with self._lock:
            self._program(expression)

    def cost(self, expression: str) -> int:
        with self._lock:
            return self._cost_within_limit(expression)

    def matches(self, expression: str, driver: str, device: Device) -> bool:
        with self._lock:
            traced = self._cost_within_limit(expression) <= _HIGHEST_COST_TRACED
            try:
                program, variables = self._program(expression), self._variables_of(driver, device)
                result = program.eval(data=variables)
                if result.type() == cel.Type.ERROR:
                    position = self._failure_position(expression, result.value(), variables) if traced else ""
                    raise errors.failed(result.value(), position)
                return _as_bool(result)
            except (RuntimeError, ValueError) as error:
                raise errors.failed(str(error)) from error

    def _cost_within_limit(self, expression: str) -> int:
        self._program(expression)
        if (cost := self._estimate(expression)) > HIGHEST_COST:
            most = f"{HIGHEST_COST / 1e6:g} s"
            raise errors.too_costly(f"one device could take {cost / 1e6:,.1f} s, and the limit is {most}")
        return cost

    def _variables_of(self, driver: str, device: Device) -> dict[str, Any]:
        """Return the device as CEL variables. The cache keeps the device, so that its id() is not reused."""
        if (key := (driver, id(device))) not in self._converted:
            if len(self._converted) >= _DEVICES_KEPT:
                self._converted.clear()
            self._converted[key] = device, _variables(driver, device)
        return self._converted[key][1]

    def _compile(self, expression: str) -> cel.Expression:
        try:
            return self._tree(expression).load_into(self._runner)
        except (DecodeError, RecursionError) as error:
            raise errors.invalid("it is nested too deeply") from error
        except (RuntimeError, ValueError) as error:
            raise errors.invalid(str(error)) from error

    def _build(self, expression: str) -> SyntaxTree:
        if (size := len(expression.encode())) > _LONGEST_BYTES:
            raise errors.invalid(f"it has {size:,} bytes, and the limit is {_LONGEST_BYTES:,}")
        compiled = self._checker.compile(errors.with_aliases(expression))
        if compiled.return_type() not in (cel.Type.BOOL, cel.Type.DYN):
            raise errors.invalid(f"it must give a bool, not {compiled.return_type().name().lower()}")
        tree = SyntaxTree(compiled)
        for node, fault in self._validator.faults(tree):
            raise errors.invalid_at(_position(expression, tree, node), fault)
        self._rewriter.rewrite(tree)
        return tree

    def _failure_position(self, expression: str, error: str, variables: dict[str, Any]) -> str:
        """Find the innermost part that fails in the same way alone, since the library gives no position."""
        tree = self._tree(expression)

        def fails(part: Node) -> bool:
            try:
                result = tree.load_into(self._runner, part).eval(data=variables)
            except (RuntimeError, ValueError):
                return False
            return bool(result.type() == cel.Type.ERROR and result.value() == error)

        node = written = tree.root
        while node := next(filter(fails, children(node)), None):
            written = node if node.id else written  # What a rewrite adds has no ID.
        return _position(expression, tree, written)


def _position(expression: str, tree: SyntaxTree, node: Node) -> str:
    lines = expression[: tree.offset_of(node)].split("\n")
    return f"line {len(lines)}, column {len(lines[-1]) + 1}"


def _as_bool(result: cel.Value) -> bool:
    if result.type() == cel.Type.BOOL:
        return bool(result.value())
    raise errors.failed(f"It must give a bool, not {result.type().name().lower()}")


def _variables(driver: str, device: Device) -> dict[str, Any]:
    attributes = _by_domain(driver, device.attributes, _attribute)
    capacity = _by_domain(driver, device.capacity, quantity)
    fields = {"driver": _text(driver), "attributes": attributes, "capacity": capacity}
    return {"device": fields | {"allowMultipleAllocations": device.shareable}, "device.capacity": capacity}


def _by_domain(driver: str, values: Mapping[str, _V], convert: Callable[[_V], Any]) -> dict[str, Any]:
    domains: dict[str, Any] = {}
    for qualified, value in values.items():
        domain, _, name = qualified.rpartition("/")
        domains.setdefault(_text(domain or driver), {})[_text(name)] = convert(value)
    return domains


def _attribute(value: Attribute) -> Any:
    if isinstance(value, tuple):
        return list(map(_attribute, value))
    if isinstance(value, Version):
        return semver(value.text)
    return _text(value) if isinstance(value, str) else value


def _text(value: str) -> str:
    """Return the text, or raise ValueError for half a surrogate pair, which would crash the library."""
    value.encode()  # JSON allows such halves.
    return value


class _SelectorValidator:
    """The validator finds what the API server refuses in a selector whose types are correct."""

    def __init__(self, checker: cel.Env, runner: cel.Env) -> None:
        samples = [
            SyntaxTree(checker.compile(literal)) for literal in ("true", "1", "1u", "1.0", "''", "b''")
        ]
        self._scalars = {tree.type_of(tree.root) for tree in samples}
        self._try_pattern = runner.compile("''.matches(a)")

    def faults(self, tree: SyntaxTree) -> Iterator[tuple[Node, str]]:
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

    def _mixed_types(self, node: Node, tree: SyntaxTree) -> Iterator[tuple[Node, str]]:
        elements = [e for index, e in enumerate(node.list.elements) if index not in node.list.optional_places]
        pairs = [pair for pair in node.struct.pairs if not pair.optional]
        for group in elements, [pair.key for pair in pairs], [pair.value for pair in pairs]:
            for other in group[1:]:
                # Only scalars are judged: the type of an empty list or map is a matter of inference.
                if len(types := {tree.type_of(group[0]), tree.type_of(other)}) > 1 and types & self._scalars:
                    yield other, "the items of a list or map must all have one type"

    def _bad_patterns(self, nodes: Sequence[Node]) -> Iterator[tuple[Node, str]]:
        """Try each constant pattern, unless they take too long to compile: then the selector is never run."""
        patterns = [operands(node)[1] for node in nodes if node.call.function in TAKE_A_PATTERN]
        constants = [pattern for pattern in patterns if pattern.HasField("constant")]
        if sum(compiling_cost(pattern.constant.text) for pattern in constants) > HIGHEST_COST:
            return
        for pattern in constants:
            outcome = self._try_pattern.eval(data={"a": pattern.constant.text})
            if outcome.type() == cel.Type.ERROR:
                yield pattern, outcome.value()


def _size(node: Node, scope: Mapping[str, float], iterations: float | None) -> float:
    """Return roughly how large the value can get, or infinity if any part could exhaust the memory.

    The library limits the iterations of loops, but lets a string or list double with every `cel.bind`. And a
    range makes a long list from a few characters. So if `iterations` is given, as the number of times that
    the node is evaluated, the work of all those times counts against the same limit.
    """
    if node.HasField("constant"):
        return len(node.constant.text or node.constant.data) or 1
    if node.HasField("ident"):
        return scope.get(node.ident.name, _LONGEST_ATTRIBUTE)
    if node.HasField("loop"):
        return _loop_size(node.loop, scope, iterations)
    if node.call.function == _RANGE:
        size: float = max(node.call.args[0].constant.number, 1)
    else:
        size = _combine(node.call.function, [_size(child, scope, iterations) for child in children(node)])
    work = size
    if iterations:
        work = size * iterations * (size if node.call.function in _QUADRATIC else 1)
    return size if work <= _LARGEST_VALUE else math.inf


def _loop_size(loop: Node, scope: Mapping[str, float], iterations: float | None) -> float:
    items, start = _size(loop.range, scope, iterations), _size(loop.start, scope, iterations)
    item = min(items, _LONGEST_ATTRIBUTE) if iterations else items
    if loop.range.call.function == _RANGE:
        item = 1
    inner = {**scope, loop.item: item, loop.second_item: item, loop.total: start}
    step = _size(loop.step, inner, iterations and iterations * items)
    gathers = iterations and loop.total == "@result" and not loop.start.HasField("constant")
    # The library copies the list that it gathers at every iteration, and frees no copy until the end.
    if gathers and iterations and iterations * items * items > _MAX_COPIED:
        return math.inf
    total = max(start, step * items if gathers else step)
    return max(items, total, _size(loop.result, {**scope, loop.total: total}, iterations))


def _combine(function: str, sizes: Sequence[float]) -> float:
    if function in _MULTIPLYING and len(sizes) > 1:
        return sizes[0] * max(sizes[1:] if function != "replace" else sizes[2:])
    return sum(sizes) or 1
