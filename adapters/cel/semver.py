"""Semantic versions 2.0.0, as Kubernetes reads and orders them."""

import re
from contextlib import suppress
from functools import lru_cache

from semver import Version

# Kubernetes holds each number in 64 bits, where the library takes any.
_MOST_DIGITS = 20


# A selector compares the same few versions for every device, and the library is slow to parse.
@lru_cache(maxsize=1024)
def parse_semver(text: str) -> Version:
    """Return the version that the text spells in full, or raise ValueError."""
    with suppress(ValueError):
        version = Version.parse(text)
        parts = *map(str, version.to_tuple()[:3]), *(version.prerelease or "").split(".")
        if all(len(part) <= _MOST_DIGITS for part in parts if part.isdigit()):
            return version
    raise ValueError(f"{text!r} is not a semantic version, such as 8.0.0")


def normalize(text: str) -> str:
    """Drops a leading v and leading zeros, and fills in a missing minor and patch: v08.6 gives 8.6.0."""
    parts = [re.sub(r"^0+(?=[0-9])", "", part) for part in text.removeprefix("v").split(".", 2)]
    return ".".join([*parts, "0", "0"][:3]) if all(map(str.isdigit, parts)) else ".".join(parts)
