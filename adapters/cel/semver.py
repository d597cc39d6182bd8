"""Semantic versions 2.0.0, as Kubernetes reads and orders them."""

import re
from typing import NamedTuple

_NUMBER = r"(?:0|[1-9][0-9]{0,19})"
_LABEL = rf"(?:{_NUMBER}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_BUILD = r"[0-9A-Za-z-]+"
_SYNTAX = re.compile(
    rf"({_NUMBER})\.({_NUMBER})\.({_NUMBER})(?:-({_LABEL}(?:\.{_LABEL})*))?(?:\+{_BUILD}(?:\.{_BUILD})*)?"
)


class Precedence(NamedTuple):
    """Sorts as versions do. Build metadata has no part in it."""

    major: int
    minor: int
    patch: int
    released: bool
    labels: tuple[tuple[bool, int | str], ...]
    """Of the pre-release. Numbers sort before words."""


def parse_semver(text: str) -> Precedence:
    """Raises ValueError."""
    if not (match := _SYNTAX.fullmatch(text)):
        raise ValueError(f"{text!r} is not a semantic version, such as 8.0.0")
    major, minor, patch, prerelease = match.groups()
    labels = prerelease.split(".") if prerelease else []
    ranked = tuple((False, int(label)) if label.isdigit() else (True, label) for label in labels)
    return Precedence(int(major), int(minor), int(patch), not labels, ranked)


def normalize(text: str) -> str:
    """Drops a leading v and leading zeros, and fills in a missing minor and patch: v08.6 gives 8.6.0."""
    parts = [re.sub(r"^0+(?=[0-9])", "", part) for part in text.removeprefix("v").split(".", 2)]
    return ".".join([*parts, "0", "0"][:3]) if all(map(str.isdigit, parts)) else ".".join(parts)
