"""Reads from the text of selectors what is certain of any device that they match.

Only comparisons with literals, joined by `&&` and `||`, are understood. Anything else may match any device.
"""

import re
from collections.abc import Mapping
from functools import lru_cache

from core.config import Sharing
from core.devices import DRIVER_NAME

Facts = Mapping[str, frozenset[str]]
"""For an attribute or for `driver`, these are the only values that a matching device can have."""

UNSHARED = ""
"""This stands for the `sharing` of a device that has no such attribute."""

_ATTRIBUTES = rf"device\.attributes\['{re.escape(DRIVER_NAME)}'\]"
_SUBJECT = rf"(?:{_ATTRIBUTES}(?:\.(?P<field>\w+)|\['(?P<key>\w+)'\])|device\.(?P<driver>driver))"
_LITERAL = r"(?:'[^']*'|[1-9][0-9]{0,8})"
_COMPARISONS = (
    re.compile(rf"{_SUBJECT}\s*==\s*(?P<values>{_LITERAL})"),
    re.compile(rf"(?P<values>{_LITERAL})\s*==\s*{_SUBJECT}"),
    re.compile(rf"{_SUBJECT}\s+in\s*\[(?P<values>\s*{_LITERAL}(?:\s*,\s*{_LITERAL})*)\s*\]"),
)
_HAS_SHARING = re.compile(rf"'sharing'\s+in\s+{_ATTRIBUTES}|has\({_ATTRIBUTES}\.sharing\)")
_LACKS_SHARING = re.compile(rf"!\s*(?:\((?:{_HAS_SHARING.pattern})\)|has\({_ATTRIBUTES}\.sharing\))")
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|&&|\|\||(?<![.\[])\?|[][(){}]""")
_ESCAPES_OR_COMMENTS = re.compile(r"\\|//|'''|" + '"""')


@lru_cache(256)
def facts_of(selectors: tuple[str, ...]) -> Facts:
    """Return what holds for a device that matches all of the selectors."""
    facts: dict[str, frozenset[str]] = {}
    for condition in (condition for selector in selectors for condition in conditions_of(selector)):
        for name, values in _facts_of_condition(condition).items():
            facts[name] = facts.get(name, values) & values
    return facts


@lru_cache(256)
def conditions_of(selector: str) -> tuple[str, ...]:
    """Return the parts of a selector that must each be true."""
    text = _unwrapped(selector)
    parts = _split(text, "&&") if len(_split(text, "||")) == 1 else [text]
    return (text,) if len(parts) == 1 else tuple(it for part in parts for it in conditions_of(part))


def _facts_of_condition(condition: str) -> Facts:
    if len(alternatives := _split(condition, "||")) > 1:
        first, *others = each = [facts_of((alternative,)) for alternative in alternatives]
        common = (name for name in first if all(name in other for other in others))
        return {name: frozenset(value for facts in each for value in facts[name]) for name in common}
    text = condition.replace('"', "'")
    if _HAS_SHARING.fullmatch(text):
        return {"sharing": frozenset(sharing.value for sharing in Sharing)}
    if _LACKS_SHARING.fullmatch(text):
        return {"sharing": frozenset({UNSHARED})}
    for found in filter(None, (comparison.fullmatch(text) for comparison in _COMPARISONS)):
        values = (literal.strip("'") for literal in re.findall(_LITERAL, found["values"]))
        return {found["field"] or found["key"] or found["driver"]: frozenset(values)}
    return {}


def _outer_tokens(text: str) -> list[re.Match[str]]:
    """Return the operators and brackets that no bracket encloses, or none if the text is hard to read."""
    outer, depth = [], 0
    for token in () if _ESCAPES_OR_COMMENTS.search(text) else _TOKEN.finditer(text):
        depth -= token[0] in ")]}"
        if depth == 0:
            outer.append(token)
        depth += token[0] in "([{"
    return outer


def _unwrapped(text: str) -> str:
    text = text.strip()
    ends = [(token[0], token.start()) for token in _outer_tokens(text)]
    return _unwrapped(text[1:-1]) if ends == [("(", 0), (")", len(text) - 1)] else text


def _split(text: str, operator: str) -> list[str]:
    tokens = _outer_tokens(text)
    if any(token[0] == "?" for token in tokens):  # A conditional binds more weakly than either operator.
        return [text]
    cuts = [token for token in tokens if token[0] == operator]
    starts, ends = [0, *(cut.end() for cut in cuts)], [*(cut.start() for cut in cuts), len(text)]
    return [text[start:end] for start, end in zip(starts, ends, strict=True)]
