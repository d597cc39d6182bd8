"""Reads --node-type and --price: the node types that a plan may buy, and what each counts for."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property

from core.errors import BadInput, Code
from core.planning.purchase.prices import parse_price, price_unit
from core.text import some_of
from gpudra.backends import read_spec
from gpudra.planning.claims import SharingMode

MAX_NODE_TYPES = 50
_LONGEST_NODE_NAME = 50


@dataclass(frozen=True)
class NodeType:
    name: str
    spec: str
    gpus: int
    node_name: str
    """Its simulated nodes have this name, numbered if there are several. A type's own may not be valid."""
    bought_as: str
    """This is its own name or, for a variant, that of the type which the user gave."""
    config: SharingMode | None = None
    """It is None if its nodes have the settings that the user gave."""

    def node_flag(self, count: int) -> str:
        return f"{self.node_name}={self.spec}" if count == 1 else f"{self.node_name}:{count}={self.spec}"


@dataclass(frozen=True)
class Catalog:
    types: Mapping[str, NodeType]
    prices: Mapping[str, Decimal] = field(default_factory=dict)
    """Every type has a price, or none has."""
    currency: str = ""

    @cached_property
    def weights(self) -> dict[str, int]:
        """A search minimizes these: the prices as whole numbers, or else the GPUs."""
        if not self.prices:
            return {name: it.gpus for name, it in self.types.items()}
        return {name: int(price / price_unit(self.prices)) for name, price in self.prices.items()}

    def gpus_of(self, nodes: Mapping[str, int]) -> int:
        return sum(self.types[name].gpus * count for name, count in nodes.items())

    def price_of(self, nodes: Mapping[str, int]) -> Decimal | None:
        prices = (self.prices[name] * count for name, count in nodes.items())
        return sum(prices, Decimal(0)) if self.prices else None

    def to_buy(self, nodes: Mapping[str, int]) -> Counter[str]:
        """Count the nodes by the types that the user gave, in that order."""
        bought = Counter[str]()
        for it in sorted(self.types.values(), key=lambda it: list(self.types).index(it.bought_as)):
            bought[it.bought_as] += nodes.get(it.name, 0)
        return +bought

    def with_config(self, name: str, config: SharingMode) -> "Catalog":
        return replace(self, types={**self.types, name: replace(self.types[name], config=config)})

    def with_variant(self, of: str, config: SharingMode, spec: str) -> "Catalog":
        """Add a last type that is the same machine as another, set up in another way."""
        variant = replace(_node_type(f"{of} ({config})", spec, self.types), bought_as=of, config=config)
        prices = {**self.prices, variant.name: self.prices[of]} if self.prices else {}
        return replace(self, types={**self.types, variant.name: variant}, prices=prices)


def read_catalog(type_flags: Sequence[str], price_flags: Sequence[str]) -> Catalog:
    if not 0 < len(type_flags) <= MAX_NODE_TYPES:
        remedy = f"Give --node-type [NAME=]SPEC, such as big=h100:8, at most {MAX_NODE_TYPES} times"
        raise BadInput(Code.BAD_FLAG, f"There are {len(type_flags)} node types to choose from", remedy)
    types: dict[str, NodeType] = {}
    for flag in type_flags:
        name, spec = _name_and_spec(flag)
        if name in types:
            raise BadInput(Code.BAD_FLAG, f"Two node types are named {name}", "Give each its own NAME")
        types[name] = _node_type(name, spec, types)
    return Catalog(types, *_read_prices(price_flags, list(types)))


def _name_and_spec(flag: str) -> tuple[str, str]:
    name, equals, spec = (part.strip() for part in flag.partition("="))
    if not equals or "@" in name:  # The equals sign of `@mig=` is the SPEC's own.
        return flag.strip(), flag.strip()
    if re.search(r":\s*[0-9]+$", name):
        cause = f"--node-type {flag!r} has a number of nodes, which the plan is to find"
        raise BadInput(Code.BAD_FLAG, cause, "Write NAME=SPEC, such as big=h100:8")
    return name or spec, spec


def _node_type(name: str, spec: str, others: Mapping[str, NodeType]) -> NodeType:
    node_name = "-".join(re.findall("[a-z0-9]+", name.lower()))[:_LONGEST_NODE_NAME].strip("-") or "node"
    if re.fullmatch(r"[a-z0-9]+([-.][a-z0-9]+)*", name) and len(name) <= _LONGEST_NODE_NAME:
        node_name = name
    # The copies of `a` are `a-1` and so on, which another type must not be named.
    while any(_may_clash(node_name, it.node_name) for it in others.values()):
        node_name += "x"
    return NodeType(name, spec, len(read_spec(spec)), node_name, name)


def _may_clash(one: str, other: str) -> bool:
    shorter, longer = sorted((one, other), key=len)
    return bool(re.fullmatch(f"{re.escape(shorter)}(-[0-9]+)?", longer))


def _read_prices(flags: Sequence[str], names: Sequence[str]) -> tuple[dict[str, Decimal], str]:
    prices, currencies = dict[str, Decimal](), set[str]()
    for flag in flags:
        name, price, currency = _read_price(flag, names)
        if prices.setdefault(name, price) != price:
            raise BadInput(Code.BAD_FLAG, f"{name} has two prices", "Give one --price for each node type")
        currencies.update(currency)
    if prices and (unpriced := [name for name in names if name not in prices]):
        remedy = "Give a --price for every node type, or for none"
        raise BadInput(Code.BAD_FLAG, f"There is no price for {some_of(unpriced)}", remedy)
    if len(currencies) > 1:
        cause = f"The prices are in {' and '.join(sorted(currencies))}"
        raise BadInput(Code.BAD_FLAG, cause, "Give them all in one currency")
    return prices, "".join(currencies)


def _read_price(flag: str, names: Sequence[str]) -> tuple[str, Decimal, str]:
    name, equals, amount = (part.strip() for part in flag.rpartition("="))
    how = f"Write NAME=AMOUNT in digits, such as {names[0]}=1200.50"
    if not equals:
        raise BadInput(Code.BAD_FLAG, f"--price {flag!r} is not a name and an amount", how)
    alike = [it for it in names if it == name] or [it for it in names if it.casefold() == name.casefold()]
    if len(alike) != 1:
        cause = f"--price {flag!r} names no node type; the types are {some_of(names)}"
        raise BadInput(Code.BAD_FLAG, cause, "Name one of those. A type without a NAME is named by its SPEC")
    # A shell reads $3.50 as its empty third argument, followed by .50.
    if not amount or amount.startswith("."):
        remedy = "Put a digit first. A shell removes $ and the digit after it, so leave the $ out"
        raise BadInput(Code.BAD_FLAG, f"The amount in --price {flag!r} does not begin with a digit", remedy)
    try:
        return alike[0], *parse_price(amount)
    except ValueError as error:
        raise BadInput(Code.BAD_FLAG, f"The amount in --price {flag!r} {error}", how) from error
