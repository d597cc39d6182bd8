"""The functions that Kubernetes adds to CEL. A ValueError raised here becomes a CEL error."""

import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from semver import Version

from adapters.cel.messages import Quantity, Semver
from adapters.cel.patterns import LARGEST_COMPUTED, TOO_LARGE, pattern_size
from adapters.cel.semver import normalize, parse_semver
from core.quantity import parse_quantity

_INT64 = range(-(2**63), 2**63)
_MOST_MERGED = 64
# An escape or a character class, which stay as they are, or else the opening of a capturing group.
_REGEX_PART = re.compile(
    r"(\\Q.*?(?:\\E|$)|\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*+\])|\((?:\?P?<\w+>|(?!\?))"
)


def quantity(amount: Fraction | int) -> Any:
    return Quantity(fraction=str(amount))


def semver(text: str, loose: bool = False) -> Any:
    strict = normalize(text) if loose else text
    parse_semver(strict)
    return Semver(text=strict.partition("+")[0])


def _amount(value: Any) -> Fraction:
    if isinstance(value, int):
        return Fraction(value)
    if _kind(value) != "Quantity":
        raise ValueError(f"expected a Quantity, not a {_kind(value)}")
    return Fraction(value.fraction)


def _version(value: Any) -> Version:
    if _kind(value) != "Semver":
        raise ValueError(f"expected a Semver, not a {_kind(value)}")
    return parse_semver(value.text)


def _kind(message: Any) -> str:
    return str(message.DESCRIPTOR.name)


def _compare(left: Any, right: Any) -> int:
    read: Callable[[Any], Any] = _amount if _kind(left) == "Quantity" else _version
    first, second = read(left), read(right)
    return int(first > second) - int(first < second)


def _add(left: Any, right: Any) -> Any:
    return quantity(_amount(left) + _amount(right))


def _sub(left: Any, right: Any) -> Any:
    return quantity(_amount(left) - _amount(right))


def _is_int64(amount: Fraction | int) -> bool:
    return amount.denominator == 1 and amount.numerator in _INT64


def _int64(amount: Fraction | int) -> int:
    if not _is_int64(amount):
        raise ValueError("the value is not a whole number that fits 64 bits")
    return amount.numerator


def _parses(parse: Callable[..., object]) -> Callable[..., bool]:
    def attempt(*args: object) -> bool:
        try:
            parse(*args)
        except ValueError:
            return False
        return True

    return attempt


def _total(items: list[Any]) -> Any:
    total = sum(items)
    return _int64(total) if isinstance(total, int) else total


def _fits_map(size: int) -> bool:
    if size > _MOST_MERGED:
        raise ValueError(f"gpudra builds maps of at most {_MOST_MERGED} entries, and this has {size}")
    return True


def _small_pattern(pattern: str) -> str:
    if len(pattern) > LARGEST_COMPUTED or pattern_size(pattern) > LARGEST_COMPUTED:
        raise ValueError(TOO_LARGE)
    return pattern


def _uncaptured(pattern: str) -> str:
    """Kubernetes finds whole matches, where the library would extract a group."""
    return _REGEX_PART.sub(lambda part: part[1] or "(?:", pattern)


# By signature, with Q for Quantity and S for Semver.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "quantity(string) Q": lambda text: quantity(parse_quantity(text)),
    "isQuantity(string) bool": _parses(parse_quantity),
    "sign(Q) int": lambda value: _compare(value, quantity(0)),
    "Q.add(Q) Q": _add,
    "Q.add(int) Q": _add,
    "Q.sub(Q) Q": _sub,
    "Q.sub(int) Q": _sub,
    "Q.isInteger() bool": lambda value: _is_int64(_amount(value)),
    "Q.asInteger() int": lambda value: _int64(_amount(value)),
    "Q.asApproximateFloat() double": lambda value: float(_amount(value)),
    "semver(string) S": semver,
    "semver(string,bool) S": semver,
    "isSemver(string) bool": _parses(semver),
    "isSemver(string,bool) bool": _parses(semver),
    "S.major() int": lambda value: _int64(_version(value).major),
    "S.minor() int": lambda value: _int64(_version(value).minor),
    "S.patch() int": lambda value: _int64(_version(value).patch),
    **{f"{kind}.compareTo({kind}) int": _compare for kind in "QS"},
    **{f"{kind}.isGreaterThan({kind}) bool": lambda left, right: _compare(left, right) > 0 for kind in "QS"},
    **{f"{kind}.isLessThan({kind}) bool": lambda left, right: _compare(left, right) < 0 for kind in "QS"},
}

# For the recipes alone: a selector cannot name these.
HELPERS: dict[str, Callable[..., Any]] = {
    "total(list) dyn": _total,
    "fitsMap(int) bool": _fits_map,
    "smallPattern(string) string": _small_pattern,
    "uncaptured(string) string": _uncaptured,
}

# Merges the list of maps `a`. Only a literal can make a map, so this has an optional entry for each place.
MERGED_MAPS = (
    "cel.bind(keys, a.map(each, each.transformList(key, value, key)).flatten(), "
    "cel.bind(values, a.map(each, each.transformList(key, value, value)).flatten(), fitsMap(size(keys)) ? {"
    + ", ".join(f"?keys[?{place}].orValue(''): values[?{place}]" for place in range(_MOST_MERGED))
    + "} : {}))"
)
_PRESENT = "a.filter(item, item.hasValue()).map(item, item.value())"
_PLACES = "a.transformList(place, item, item == b, place)"
_FIRST_PLACE = f"type(a) == list ? ({_PLACES} + [-1])[0] : a.indexOf(b)"
_LAST_PLACE = f"type(a) == list ? ([-1] + {_PLACES}).reverse()[0] : a.lastIndexOf(b)"

# Functions written in CEL itself, over the receiver `a` and the arguments `b` and `c`. That keeps patterns in
# RE2, which takes linear time, and keeps from Python the values that the library cannot convert.
RECIPES = {
    "string.find(string) string": "regex.extract(a, uncaptured(b)).orValue('')",
    "string.findAll(string) strings": "regex.extractAll(a, uncaptured(b))",
    "string.findAll(string,int) strings": "regex.extractAll(a, uncaptured(b))"
    ".transformList(i, found, c < 0 || i < c, found)",
    "list.isSorted() bool": "a == a.sort()",
    "list.min() dyn": "a.sort()[0]",
    "list.max() dyn": "a.sort().reverse()[0]",
    "list.sum() dyn": "total(a.map(item, item < 0 ? item : item))",  # Only numbers pass the comparison.
    # See respelling.py for these names. One recipe serves all calls of a name with as many arguments.
    **dict.fromkeys(("list._ndexOf(dyn) int", "string._ndexOf(string) int"), _FIRST_PLACE),
    **dict.fromkeys(("list._astIndexOf(dyn) int", "string._astIndexOf(string) int"), _LAST_PLACE),
    "string._ndexOf(string,int) int": "a.indexOf(b, c)",
    "string._astIndexOf(string,int) int": "a.lastIndexOf(b, c)",
    "dyn.includes(dyn) bool": "type(a) == list ? b in a : a == b",
    "list.unwrapOpt() list": _PRESENT,
    "optional.unwrap(list) list": _PRESENT,
}
