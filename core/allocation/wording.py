"""Phrases that misfits and refusals share.

Claims that ask for the same share one answer. So text that names a claim is built as a `Phrase`, which can
then be given for each of them under its own name. An f-string would lose the phrase's parts.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Self

from core.problems import Problem

_LONGEST_QUOTE = 200  # An Event holds 1 KiB, and a selector may have 10.
_MOST_FIELDS_TOLD = 3

LEAVE_TO_SCHEDULER = "let a real cluster's scheduler decide, as it does for all but immediate claims"
NARROW_ALL = "narrow the selectors or ask for a count, since each replica of a shared card counts as a device"


RequestAliases = Mapping[tuple[str, str], str]
"""What to call some requests, by their claim and their name."""


class ProperName(str):
    """A name keeps its letter case wherever it stands in a sentence."""


class ClaimName(ProperName):
    """The name of a claim, as a part of a `Phrase`."""


class Phrase(str):
    """A phrase is text that keeps the parts from which it was joined."""

    parts: tuple[str, ...]

    def __new__(cls, *parts: str) -> Self:
        phrase = super().__new__(cls, "".join(parts))
        phrase.parts = tuple(it for part in parts for it in _parts_of(part))
        return phrase

    @classmethod
    def joined(cls, separator: str, items: Iterable[str]) -> Self:
        return cls(*[part for item in items for part in (separator, item)][1:])


def _parts_of(text: str) -> tuple[str, ...]:
    return text.parts if isinstance(text, Phrase) else (text,)


def with_claim_names(problem: Problem, names: Mapping[str, str]) -> Problem:
    """Return the problem as it is for alike claims. `names` has the name of each in place of another's."""
    parts = (names.get(it, it) if isinstance(it, ClaimName) else it for it in _parts_of(problem.cause))
    return replace(problem, cause="".join(parts))


def name_claim(claim: str) -> Phrase:
    return Phrase("claim ", ClaimName(claim))


def name_claims(claims: Sequence[str]) -> Phrase:
    *others, last = [name_claim(claim) for claim in claims] or [Phrase()]
    return Phrase(Phrase.joined(", ", others), " and ", last) if others else last


def name_request(claim: str, request: str) -> Phrase:
    return Phrase(f"{request} of ", name_claim(claim))


def name_selector(expression: str, device_class: str | None) -> str:
    line = " ".join(expression.split())
    quoted = line if len(line) <= _LONGEST_QUOTE else f"{line[:_LONGEST_QUOTE]}..."
    return f"the selector `{quoted}`" + (f" of class {device_class}" if device_class else "")


def name_requests(requests: Sequence[tuple[str, str]], aliases: RequestAliases) -> str:
    """Name one request or several. Only one that stands alone goes by its alias."""
    first, *others = (name_request(claim, request) for claim, request in requests)
    if not others:
        return aliases.get(requests[0]) or Phrase("request ", first)
    if len(others) == 1 and requests[0][0] == requests[1][0]:
        return Phrase(f"requests {requests[0][1]} and ", others[0])
    return Phrase("requests ", first, " and ", others[0] if len(others) == 1 else f"{len(others)} others")


def name_fields(fields: Sequence[str]) -> str:
    return listed([f"`{name}`" for name in fields[:_MOST_FIELDS_TOLD]])


def sentence(text: str) -> str:
    """Return the text as the start of a sentence."""
    return _with_initial(text, str.upper)


def clause(text: str) -> str:
    """Return the text as a later part of a sentence."""
    return _with_initial(text, str.lower)


def _with_initial(text: str, change_case: Callable[[str], str]) -> str:
    first, *rest = _parts_of(text)
    if isinstance(first, ProperName):
        return text
    first = change_case(first[:1]) + first[1:]
    return Phrase(first, *rest) if rest else first


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def devices(count: int) -> str:
    return f"{count} device" if count == 1 else f"{count} devices"


def are(count: int) -> str:
    return {0: "none is", 1: "1 is"}.get(count, f"{count} are")
