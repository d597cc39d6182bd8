"""Renames the calls that Kubernetes has and the library would refuse, keeping what follows in its column."""

import re

# The library takes no more overloads for its own string functions, so those for lists need other names.
_ALIASES = {"indexOf": "_ndexOf", "lastIndexOf": "_astIndexOf"}
_TRIPLE = "|".join(quote * 3 for quote in "'\"")
_VARIABLE = r"\s*\w+\s*,"
_PARTS = (
    rf"[rR](?P<raw>{_TRIPLE}|['\"]).*?(?P=raw)",
    rf"(?P<quote>{_TRIPLE}|['\"])(?:\\.|[^\\])*?(?P=quote)",
    r"//[^\n]*",
    r"\b(?:indexOf|lastIndexOf)(?=\s*\()",
    # Kubernetes takes either name with one variable or two. The library has one name for each.
    rf"\bexists_one(?=\s*\({_VARIABLE}{_VARIABLE})",
    rf"\bexistsOne(?P<variable>\s*\({_VARIABLE})(?!{_VARIABLE}) ?",
)
_PART = re.compile("|".join(_PARTS), re.DOTALL)
_NAMES = {**_ALIASES, "exists_one": "existsOne "}


def respelt(expression: str) -> str:
    """Strings and comments stay as they are."""
    return _PART.sub(
        lambda it: f"exists_one{it['variable']}" if it["variable"] else _NAMES.get(it[0], it[0]), expression
    )


def as_written(message: str) -> str:
    for name, alias in _ALIASES.items():
        message = message.replace(alias, name)
    return message
