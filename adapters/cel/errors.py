"""Translates between a selector's author and the CEL library.

Calls that Kubernetes has and the library would refuse are renamed before compiling. The library's messages
become problems that use the author's names and say what to do.
"""

import re

from adapters.cel.functions import TOO_LARGE
from core.errors import BadInput, Code

# The library takes no more overloads for its own string functions, so those for lists need other names.
_ALIASES = {"indexOf": "_ndexOf", "lastIndexOf": "_astIndexOf"}
_TRIPLE_QUOTE = "|".join(quote * 3 for quote in "'\"")
_VARIABLE = r"\s*\w+\s*,"
_TOKENS = (
    rf"[rR](?P<raw>{_TRIPLE_QUOTE}|['\"]).*?(?P=raw)",
    rf"(?P<quote>{_TRIPLE_QUOTE}|['\"])(?:\\.|[^\\])*?(?P=quote)",
    r"//[^\n]*",
    r"\b(?:indexOf|lastIndexOf)(?=\s*\()",
    # Kubernetes takes either name with one variable or two. The library has one name for each.
    rf"\bexists_one(?=\s*\({_VARIABLE}{_VARIABLE})",
    rf"\bexistsOne(?P<variable>\s*\({_VARIABLE})(?!{_VARIABLE}) ?",
)
_TOKEN = re.compile("|".join(_TOKENS), re.DOTALL)
_RENAMED = {**_ALIASES, "exists_one": "existsOne "}

_STATUS = re.compile(r"^[A-Z_]{5,}: | \[[A-Z_]{5,}\]$")
_POSITION = re.compile(r"ERROR: <input>:(\d+):(\d+): ")
_MISSING_KEY = re.compile(r'Key not found in map : "?(.*?)"?$')
_ORDERING = re.compile(r"_[<>]=?_.*(Quantity|Semver|struct)")
_LONGEST_CAUSE = 300
_UNDECLARED = re.compile(r"undeclared reference to '(\w+)")
# The functions and namespaces of each library that Kubernetes has and gpudra lacks.
_MISSING_LIBRARIES = {
    **dict.fromkeys(("url", "isURL"), "URL"),
    **dict.fromkeys(("ip", "isIP"), "IP address"),
    **dict.fromkeys(("cidr", "isCIDR"), "CIDR"),
    "format": "format",
}


def with_aliases(expression: str) -> str:
    """Rename the calls that the library would refuse. Strings, comments and columns stay as they are."""
    return _TOKEN.sub(
        lambda it: f"exists_one{it['variable']}" if it["variable"] else _RENAMED.get(it[0], it[0]), expression
    )


def _without_aliases(message: str) -> str:
    for name, alias in _ALIASES.items():
        message = message.replace(alias, name)
    return message


def invalid(message: str) -> BadInput:
    """Return the error for a compiler message. Only its first error is kept: the rest tend to follow."""
    if name := next((name for name in _UNDECLARED.findall(message) if name in _MISSING_LIBRARIES), None):
        library = _MISSING_LIBRARIES[name]
        return BadInput(
            Code.FEATURE_UNSUPPORTED,
            f"The expression uses `{name}`, of Kubernetes' {library} library, which gpudra lacks",
            "The scheduler can still evaluate it. For gpudra to evaluate it too, "
            "use `matches` or `startsWith`",
        )
    text = _plain(message).replace(" (in container '')", "")
    if position := _POSITION.match(text):
        return invalid_at(f"line {position[1]}, column {position[2]}", text[position.end() :])
    return _problem(f"The expression is not valid: {text}", "Correct or simplify the expression")


def invalid_at(position: str, message: str) -> BadInput:
    cause = f"The expression is not valid at {position}: {_plain(message)}"
    return _problem(cause, "Correct the expression")


def too_costly(cause: str) -> BadInput:
    remedy = "Use fewer or shorter loops, and simpler regular expressions"
    return BadInput(Code.SELECTOR_TOO_COSTLY, f"It is too costly for gpudra to evaluate: {cause}", remedy)


def failed(message: str, position: str = "") -> BadInput:
    """Return the error for an evaluation that failed."""
    if TOO_LARGE in message:
        return too_costly("it computes a regular expression that would take too long to compile")
    text = _plain(message)
    where = f", at {position}" if position else ""
    if missing := _MISSING_KEY.match(text):
        return _problem(
            f"No such key: {missing[1]}{where}",
            "Check the name and its domain against the ResourceSlices; if only some devices have it, "
            "test for it first with has(...)",
        )
    text = text.replace("No matching overloads found : ", "No such overload: ")
    return _problem(text + where, "Check the expression against the types and values in the ResourceSlices")


def _plain(message: str) -> str:
    return _STATUS.sub("", _without_aliases(message.partition("\n")[0]))


def _problem(cause: str, remedy: str) -> BadInput:
    if _ORDERING.search(cause):
        remedy = "Compare quantities and versions with isGreaterThan, isLessThan or compareTo"
    brief = cause if len(cause) <= _LONGEST_CAUSE else f"{cause[:_LONGEST_CAUSE]} [...]"
    return BadInput(Code.BAD_SELECTOR, brief[:1].upper() + brief[1:], remedy)
