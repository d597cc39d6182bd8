"""Estimates the work of a regular expression, which the library compiles anew at every call."""

import re

_TOKEN = re.compile(
    r"\\Q.*?(?:\\E|$)|\\[pPx]\{[^}]*\}|\\[pP].|\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*+\]|\{(\d{1,4}),?(\d{0,4})\}|.",
    re.DOTALL,
)
_UNICODE_CLASS = re.compile(r"\\[pP]")
_WIDE = re.compile(r"\\x\{|[^\x00-\x7f]")
# In instructions of RE2, which spells out each range of characters as UTF-8.
_PER_UNICODE_CLASS = 4000
_PER_WIDE_CHARACTER = 200
_PER_ANY_CHARACTER = 8

TAKE_A_PATTERN = ("matches", "find", "findAll")
LARGEST_COMPUTED = 2000
"""The size that is assumed of a pattern that is not a constant, and that it is then held to."""
TOO_LARGE = "gpudra:pattern-too-large"
"""This marks an error on its way through the library, which keeps only text. No user sees it."""


def pattern_size(pattern: str) -> int:
    """Return roughly how many instructions the pattern has once its counted repeats are written out."""
    groups, last = [0], 0
    for token in _TOKEN.finditer(pattern):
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
    size = _PER_ANY_CHARACTER if atom in (".", r"\D", r"\S", r"\W") or atom.startswith("[^") else 0
    size += _PER_UNICODE_CLASS * len(_UNICODE_CLASS.findall(atom))
    return size + len(atom) + (_PER_WIDE_CHARACTER * len(_WIDE.findall(atom)) if atom[0] == "[" else 0)
