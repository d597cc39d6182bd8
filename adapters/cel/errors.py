"""Turns the library's messages into problems that say what to do."""

import re

from adapters.cel.functions import TOO_LARGE
from core.errors import BadInput, Code

# MERGED: Renames the calls that Kubernetes has and the library would refuse, keeping what follows in its column.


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


# MERGED: Turns the library's messages into problems that say what to do.


_STATUS = re.compile(r"^[A-Z_]{5,}: | \[[A-Z_]{5,}\]$")
_POSITION = re.compile(r"ERROR: <input>:(\d+):(\d+): ")
_MISSING_KEY = re.compile(r'Key not found in map : "?(.*?)"?$')
_ORDERING = re.compile(r"_[<>]=?_.*(Quantity|Semver|struct)")
_LONGEST_CAUSE = 300
_UNDECLARED = re.compile(r"undeclared reference to '(\w+)")
# The functions and namespaces by which a selector enters each library that Kubernetes has and this has not.
_LACKING = {
    **dict.fromkeys(("url", "isURL"), "URL"),
    **dict.fromkeys(("ip", "isIP"), "IP address"),
    **dict.fromkeys(("cidr", "isCIDR"), "CIDR"),
    "format": "format",
}


def invalid(message: str) -> BadInput:
    """For a message from the compiler. Only its first error is kept: the others tend to follow from it."""
    if name := next((name for name in _UNDECLARED.findall(message) if name in _LACKING), None):
        return BadInput(
            Code.FEATURE_UNSUPPORTED,
            f"The expression uses `{name}`, of Kubernetes' {_LACKING[name]} library, which gpudra lacks",
            "The scheduler can evaluate it all the same; for gpudra to, use `matches` or `startsWith`",
        )
    text = _plain(message).replace(" (in container '')", "")
    if position := _POSITION.match(text):
        return invalid_at(f"line {position[1]}, column {position[2]}", text[position.end() :])
    return _problem(f"The expression is not valid: {text}", "Correct or simplify the expression")


def invalid_at(place: str, message: str) -> BadInput:
    cause = f"The expression is not valid at {place}: {_plain(message)}"
    return _problem(cause, "Correct the expression")


def too_costly(cause: str) -> BadInput:
    remedy = "Use fewer or shorter loops, and simpler regular expressions"
    return BadInput(Code.SELECTOR_TOO_COSTLY, f"It is too costly for gpudra to evaluate: {cause}", remedy)


def failed(message: str, place: str = "") -> BadInput:
    if TOO_LARGE in message:
        return too_costly("it computes a regular expression that would take too long to compile")
    text, where = _plain(message), place and f", at {place}"
    if missing := _MISSING_KEY.match(text):
        return _problem(
            f"No such key: {missing[1]}{where}",
            "Check the name and its domain against the ResourceSlices; if only some devices have it, "
            "test for it first with has(...)",
        )
    text = text.replace("No matching overloads found : ", "No such overload: ")
    return _problem(text + where, "Check the expression against the types and values in the ResourceSlices")


def _plain(message: str) -> str:
    return _STATUS.sub("", as_written(message.partition("\n")[0]))


def _problem(cause: str, remedy: str) -> BadInput:
    if _ORDERING.search(cause):
        remedy = "Compare quantities and versions with isGreaterThan, isLessThan or compareTo"
    brief = cause if len(cause) <= _LONGEST_CAUSE else f"{cause[:_LONGEST_CAUSE]} [...]"
    return BadInput(Code.BAD_SELECTOR, brief[:1].upper() + brief[1:], remedy)
