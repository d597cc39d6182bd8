"""Builds two CEL environments: one that checks a selector as the API server does, and one that runs it.

One cannot do both. The library types `device` only as a protobuf message, whose maps could not hold a
Semver beside an int, and at run time it cannot tell overloads for one message from those for another.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import product
from typing import Any, NamedTuple

from cel_expr_python import cel

from adapters.cel.functions import FUNCTIONS, HELPERS, POOL, WRITTEN_IN_CEL

_T = cel.Type
_TYPES = {
    "bool": _T.BOOL,
    "int": _T.INT,
    "uint": _T.UINT,
    "double": _T.DOUBLE,
    "string": _T.STRING,
    "bytes": _T.BYTES,
    "timestamp": _T.TIMESTAMP,
    "duration": _T.DURATION,
    "dyn": _T.DYN,
    "list": _T.List(_T.DYN),
    "strings": _T.List(_T.STRING),
    "Q": _T("kubernetes.Quantity"),
    "S": _T("kubernetes.Semver"),
}
# The library's version 2 of the lists has the functions of Kubernetes' version 3, which adds only costs.
_EXTENSIONS = """
extensions:
- {name: bindings}
- {name: lists, version: 2}
- {name: optional}
- {name: sets}
- {name: strings, version: 2}
- {name: two-var-comprehensions}
"""
_ORDERINGS = ("_<_", "_<=_", "_>_", "_>=_")


class Signature(NamedTuple):
    """A signature describes one overload of a function. Its text is like `Q.add(int) Q`."""

    name: str
    parameters: tuple[str, ...]
    """The receiver, if there is one, comes first."""
    result: str
    is_member: bool

    @classmethod
    def parse(cls, text: str) -> "Signature":
        head, arguments, result = re.split(r"\(|\) ", text)
        receiver, _, name = head.rpartition(".")
        if receiver not in _TYPES:  # A namespace, as in optional.unwrap.
            receiver, name = "", head
        parameters = tuple(filter(None, [receiver, *arguments.split(",")]))
        return cls(name, parameters, result, is_member=bool(receiver))


def new_checker() -> cel.Env:
    # Kubernetes lets any kind of number be compared with any other, so the orderings are declared afresh.
    excluded = ", ".join(f"{{name: '{name}'}}" for name in _ORDERINGS)
    pairs = [*product(("int", "uint", "double"), repeat=2)]
    pairs += [(kind, kind) for kind in ("bool", "string", "bytes", "timestamp", "duration")]
    orderings = [Signature(name, pair, "bool", is_member=False) for name in _ORDERINGS for pair in pairs]
    return cel.NewEnv(
        POOL,
        config=cel.NewEnvConfigFromYaml(f"{_EXTENSIONS}stdlib: {{exclude_functions: [{excluded}]}}"),
        variables={
            "device": _T("kubernetes.DRADevice"),
            # A dotted name wins over the field, and can have a type that no field can.
            "device.capacity": _T.Map(_T.STRING, _T.Map(_T.STRING, _TYPES["Q"])),
        },
        functions=_declare([*orderings, *map(Signature.parse, FUNCTIONS | WRITTEN_IN_CEL)], {}),
    )


def new_runner() -> cel.Env:
    # Any message passes for a Quantity at run time, so one overload serves Semver too.
    bodies = {Signature.parse(re.sub(r"\bS(?=[.,)])", "Q", s)): f for s, f in (FUNCTIONS | HELPERS).items()}
    return cel.NewEnv(
        POOL,
        config=cel.NewEnvConfigFromYaml(f"{_EXTENSIONS}- {{name: regex}}"),
        variables=dict.fromkeys(("device", "device.capacity", "a", "b", "c"), _T.DYN),
        functions=_declare(bodies, bodies),
    )


def _declare(
    signatures: Iterable[Signature], bodies: Mapping[Signature, Callable[..., Any]]
) -> list[cel.FunctionDecl]:
    overloads = defaultdict(list)
    for each in signatures:
        body = {"impl": bodies[each]} if each in bodies else {}
        name, types = "_".join((each.name, *each.parameters)), [_TYPES[kind] for kind in each.parameters]
        overloads[each.name].append(cel.Overload(name, _TYPES[each.result], types, each.is_member, **body))
    return [cel.FunctionDecl(name, declared) for name, declared in overloads.items()]
