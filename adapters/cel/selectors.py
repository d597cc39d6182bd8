"""Checks and evaluates device selectors.

This takes the selectors of the newest release, with list attributes on. Unlike Kubernetes, it has no URL, IP,
CIDR or format library, and allows only 32 levels of nesting. It estimates the size of values rather than the
whole cost, so it passes a few selectors that the API server finds too complex, such as `!=` on quantities.
It also refuses to run some that the API server takes; see cost.py.
"""

import threading
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, TypeVar

from cel_expr_python import cel
from google.protobuf.message import DecodeError

from adapters.cel import errors
from adapters.cel.cost import HIGHEST_COST, estimate_cost
from adapters.cel.environments import new_checker, new_runner
from adapters.cel.functions import quantity, semver
from adapters.cel.respelling import respelt
from adapters.cel.rewriting import Rewriter
from adapters.cel.tree import Node, Tree, children
from adapters.cel.vetting import Vetter
from core.devices import Attribute, Device, Version

_V = TypeVar("_V")

_LONGEST_BYTES = 10 * 1024
_PROGRAMS_KEPT = 1024
# A node's worth: its devices meet one selector after another, and converting them costs more than running it.
_DEVICES_KEPT = 512
# Finding where a selector failed runs its parts again, many times over.
_HIGHEST_COST_TRACED = 5000


class CelSelectors:
    def __init__(self) -> None:
        self._checker, self._runner = new_checker(), new_runner()
        self._vetter = Vetter(self._checker, self._runner)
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
            return self._bearable_cost(expression)

    def matches(self, expression: str, driver: str, device: Device) -> bool:
        with self._lock:
            traced = self._bearable_cost(expression) <= _HIGHEST_COST_TRACED
            try:
                program, variables = self._program(expression), self._variables_of(driver, device)
                result = program.eval(data=variables)
                if result.type() == cel.Type.ERROR:
                    place = self._origin(expression, result.value(), variables) if traced else ""
                    raise errors.failed(result.value(), place)
                return _verdict(result)
            except (RuntimeError, ValueError) as error:
                raise errors.failed(str(error)) from error

    def _bearable_cost(self, expression: str) -> int:
        self._program(expression)
        if (cost := self._estimate(expression)) > HIGHEST_COST:
            most = f"{HIGHEST_COST / 1e6:g} s"
            raise errors.too_costly(f"one device could take {cost / 1e6:,.1f} s, and the limit is {most}")
        return cost

    def _variables_of(self, driver: str, device: Device) -> dict[str, Any]:
        """The device is kept too, so that no other can take its identity."""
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

    def _build(self, expression: str) -> Tree:
        if (size := len(expression.encode())) > _LONGEST_BYTES:
            raise errors.invalid(f"it has {size:,} bytes, and the limit is {_LONGEST_BYTES:,}")
        compiled = self._checker.compile(respelt(expression))
        if compiled.return_type() not in (cel.Type.BOOL, cel.Type.DYN):
            raise errors.invalid(f"it must give a bool, not {compiled.return_type().name().lower()}")
        tree = Tree(compiled)
        for node, objection in self._vetter.objections(tree):
            raise errors.invalid_at(_place(expression, tree, node), objection)
        self._rewriter.rewrite(tree)
        return tree

    def _origin(self, expression: str, error: str, variables: dict[str, Any]) -> str:
        """The library gives a failure no position. This finds the innermost part that fails alike alone."""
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
        return _place(expression, tree, written)


def _place(expression: str, tree: Tree, node: Node) -> str:
    lines = expression[: tree.offset_of(node)].split("\n")
    return f"line {len(lines)}, column {len(lines[-1]) + 1}"


def _verdict(result: cel.Value) -> bool:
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
    """Raises ValueError for half of a surrogate pair, which JSON allows and the library crashes on."""
    value.encode()
    return value
