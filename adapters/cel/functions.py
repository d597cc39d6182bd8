"""Defines the types and functions that Kubernetes adds to CEL.

The only custom types that the CEL library knows are protobuf messages, so quantities, versions and devices
are declared as such, and so are the library's syntax trees. A ValueError that a function raises becomes a CEL
error.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, struct_pb2
from semver import Version

from core.model.quantity import parse_quantity

_Field = descriptor_pb2.FieldDescriptorProto
_SCALARS = {
    "bool": _Field.TYPE_BOOL,
    "string": _Field.TYPE_STRING,
    "bytes": _Field.TYPE_BYTES,
    "int64": _Field.TYPE_INT64,
}

# Fields are `[repeated] type name number`. A message whose name ends in Entry is the entry of a map.
_VALUE_MESSAGES = {
    # Equal values have equal messages, which is what makes `==` compare by value.
    "Quantity": "string fraction 1",
    "Semver": "string text 1",
    "DRADevice": "string driver 1, repeated DRADevice.AttributesEntry attributes 2,"
    "repeated DRADevice.CapacityEntry capacity 3, bool allowMultipleAllocations 4",
    "DRADevice.AttributesEntry": "string key 1, .google.protobuf.Struct value 2",
    "DRADevice.CapacityEntry": "string key 1, .google.protobuf.Struct value 2",
}
# The part of the wire format of cel.expr.CheckedExpr that is read here. Other fields are preserved.
_TREE_MESSAGES = {
    "Checked": "repeated Checked.TypesEntry types 3, Expr expr 4, Source source 5",
    "Checked.TypesEntry": "int64 key 1, bytes value 2",
    "Source": "repeated Source.OffsetsEntry offsets 4",
    "Source.OffsetsEntry": "int64 key 1, int64 value 2",
    "Expr": "int64 id 2, Constant constant 3, Ident ident 4, Select select 5, Call call 6, List list 7,"
    "Struct struct 8, Loop loop 9",
    "Constant": "int64 number 3, string text 6, bytes data 7",
    "Ident": "string name 1",
    "Select": "Expr operand 1",
    "Call": "Expr target 1, string function 2, repeated Expr args 3",
    "List": "repeated Expr elements 1, repeated int64 optional_places 2",
    "Struct": "string message 1, repeated Pair pairs 2",
    "Pair": "Expr key 3, Expr value 4, int64 optional 5",
    "Loop": "string item 1, Expr range 2, string total 3, Expr start 4, Expr condition 5, Expr step 6,"
    "Expr result 7, string second_item 8",
}

# Kubernetes holds each number of a version in 64 bits, where the semver library takes any size.
_MAX_DIGITS = 20

_REGEX_TOKEN = re.compile(
    r"\\Q.*?(?:\\E|$)|\\[pPx]\{[^}]*\}|\\[pP].|\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*+\]|\{(\d{1,4}),?(\d{0,4})\}|.",
    re.DOTALL,
)
_UNICODE_CLASS = re.compile(r"\\[pP]")
_WIDE = re.compile(r"\\x\{|[^\x00-\x7f]")
# These sizes are in instructions of RE2, which spells out each range of characters as UTF-8.
_PER_UNICODE_CLASS = 4000
_PER_WIDE_CHARACTER = 200
_PER_ANY_CHARACTER = 8

TAKE_A_PATTERN = ("matches", "find", "findAll")
LARGEST_COMPUTED = 2000
"""A pattern that is not a constant is assumed to have this size, and is refused if it is larger."""
TOO_LARGE = "gpudra:pattern-too-large"
"""This marks an error on its way through the library, which keeps only text. No user sees it."""

_INT64 = range(-(2**63), 2**63)
_MAX_MERGED = 64
# An escape or a character class, which stay as they are, or else the opening of a capturing group.
_REGEX_PART = re.compile(
    r"(\\Q.*?(?:\\E|$)|\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*+\])|\((?:\?P?<\w+>|(?!\?))"
)


def _describe(package: str, messages: dict[str, str]) -> descriptor_pb2.FileDescriptorProto:
    file = descriptor_pb2.FileDescriptorProto(
        name=f"{package}.proto", package=package, dependency=[struct_pb2.DESCRIPTOR.name]
    )
    for path, fields in messages.items():
        outer, _, name = path.rpartition(".")
        message = (file.message_type[-1].nested_type if outer else file.message_type).add(name=name)
        message.options.map_entry = name.endswith("Entry")
        message.field.extend(_field(*field.split()) for field in fields.split(","))
    return file


def _field(*words: str) -> _Field:
    *repeated, kind, name, number = words
    label = _Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL
    if kind in _SCALARS:
        return _Field(name=name, number=int(number), label=label, type=_SCALARS[kind])
    return _Field(name=name, number=int(number), label=label, type=_Field.TYPE_MESSAGE, type_name=kind)


def _message_class(name: str) -> Any:
    return message_factory.GetMessageClass(POOL.FindMessageTypeByName(name))


POOL = descriptor_pool.DescriptorPool()
POOL.AddSerializedFile(struct_pb2.DESCRIPTOR.serialized_pb)
POOL.Add(_describe("kubernetes", _VALUE_MESSAGES))
POOL.Add(_describe("tree", _TREE_MESSAGES))

Quantity = _message_class("kubernetes.Quantity")
Semver = _message_class("kubernetes.Semver")
Checked = _message_class("tree.Checked")


# A selector compares the same few versions for every device, and the library is slow to parse.
@lru_cache(maxsize=1024)
def _parse_semver(text: str) -> Version:
    """Return the version that the text spells in full, or raise ValueError."""
    with suppress(ValueError):
        version = Version.parse(text)
        parts = *map(str, version.to_tuple()[:3]), *(version.prerelease or "").split(".")
        if all(len(part) <= _MAX_DIGITS for part in parts if part.isdigit()):
            return version
    raise ValueError(f"{text!r} is not a semantic version, such as 8.0.0")


def _normalize_semver(text: str) -> str:
    """Drop a leading v and leading zeros, and fill in a missing minor and patch: v08.6 gives 8.6.0."""
    parts = [re.sub(r"^0+(?=[0-9])", "", part) for part in text.removeprefix("v").split(".", 2)]
    return ".".join([*parts, "0", "0"][:3]) if all(map(str.isdigit, parts)) else ".".join(parts)


def pattern_size(pattern: str) -> int:
    """Return roughly how many instructions the pattern has once its counted repeats are written out.

    The size matters because the library compiles a pattern again at every call.
    """
    groups, last = [0], 0
    for token in _REGEX_TOKEN.finditer(pattern):
        if token[0] == "(":
            groups.append(0)
        elif token[0] == ")" and len(groups) > 1:
            last = groups.pop()
            groups[-1] += last
        elif token[1]:
            groups[-1] += last * max(int(token[2] or token[1]) - 1, 0)
        else:
            last = _atom_size(token[0])
            groups[-1] += last
    return sum(groups)


def _atom_size(atom: str) -> int:
    size = len(atom) + _PER_UNICODE_CLASS * len(_UNICODE_CLASS.findall(atom))
    if atom in (".", r"\D", r"\S", r"\W") or atom.startswith("[^"):
        size += _PER_ANY_CHARACTER
    if atom[0] == "[":
        size += _PER_WIDE_CHARACTER * len(_WIDE.findall(atom))
    return size


def quantity(amount: Fraction | int) -> Any:
    return Quantity(fraction=str(amount))


def semver(text: str, loose: bool = False) -> Any:
    strict = _normalize_semver(text) if loose else text
    _parse_semver(strict)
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
    return _parse_semver(value.text)


def _kind(message: Any) -> str:
    return str(message.DESCRIPTOR.name)


def _compare(left: Any, right: Any) -> int:
    read: Callable[[Any], Any] = _amount if _kind(left) == "Quantity" else _version
    first, second = read(left), read(right)
    if first > second:
        return 1
    return -1 if first < second else 0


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
    if size > _MAX_MERGED:
        raise ValueError(f"gpudra builds maps of at most {_MAX_MERGED} entries, and this has {size}")
    return True


def _small_pattern(pattern: str) -> str:
    if len(pattern) > LARGEST_COMPUTED or pattern_size(pattern) > LARGEST_COMPUTED:
        raise ValueError(TOO_LARGE)
    return pattern


def _uncaptured(pattern: str) -> str:
    """Make each group non-capturing: Kubernetes finds whole matches, where the library extracts a group."""
    return _REGEX_PART.sub(lambda part: part[1] or "(?:", pattern)


# The functions written in Python, by signature, with Q for Quantity and S for Semver.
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

# Only rewritten selectors call these. An author cannot name them.
HELPERS: dict[str, Callable[..., Any]] = {
    "total(list) dyn": _total,
    "fitsMap(int) bool": _fits_map,
    "smallPattern(string) string": _small_pattern,
    "uncaptured(string) string": _uncaptured,
}

# Merges the list of maps `a`. Only a literal can make a map, so this has an optional entry for each index.
MERGED_MAPS = (
    "cel.bind(keys, a.map(each, each.transformList(key, value, key)).flatten(), "
    "cel.bind(values, a.map(each, each.transformList(key, value, value)).flatten(), fitsMap(size(keys)) ? {"
    + ", ".join(f"?keys[?{place}].orValue(''): values[?{place}]" for place in range(_MAX_MERGED))
    + "} : {}))"
)
_PRESENT = "a.filter(item, item.hasValue()).map(item, item.value())"
_INDEXES = "a.transformList(place, item, item == b, place)"
_FIRST_INDEX = f"type(a) == list ? ({_INDEXES} + [-1])[0] : a.indexOf(b)"
_LAST_INDEX = f"type(a) == list ? ([-1] + {_INDEXES}).reverse()[0] : a.lastIndexOf(b)"

# Functions written in CEL itself, over the receiver `a` and the arguments `b` and `c`. That keeps patterns in
# RE2, which takes linear time, and keeps from Python the values that the library cannot convert.
WRITTEN_IN_CEL = {
    "string.find(string) string": "regex.extract(a, uncaptured(b)).orValue('')",
    "string.findAll(string) strings": "regex.extractAll(a, uncaptured(b))",
    "string.findAll(string,int) strings": "regex.extractAll(a, uncaptured(b))"
    ".transformList(i, found, c < 0 || i < c, found)",
    "list.isSorted() bool": "a == a.sort()",
    "list.min() dyn": "a.sort()[0]",
    "list.max() dyn": "a.sort().reverse()[0]",
    "list.sum() dyn": "total(a.map(item, item < 0 ? item : item))",  # Only numbers pass the comparison.
    # errors.py gives these aliases. One definition serves all calls of a name with as many arguments.
    **dict.fromkeys(("list._ndexOf(dyn) int", "string._ndexOf(string) int"), _FIRST_INDEX),
    **dict.fromkeys(("list._astIndexOf(dyn) int", "string._astIndexOf(string) int"), _LAST_INDEX),
    "string._ndexOf(string,int) int": "a.indexOf(b, c)",
    "string._astIndexOf(string,int) int": "a.lastIndexOf(b, c)",
    "dyn.includes(dyn) bool": "type(a) == list ? b in a : a == b",
    "list.unwrapOpt() list": _PRESENT,
    "optional.unwrap(list) list": _PRESENT,
}
