"""Describes a request that does not fit on a node even alone, and has the phrases that all reasons share.

Claims that ask for the same share one answer. So text that names a claim is built as a `Phrase`, which can
then be given for each of them under its own name. An f-string would lose the phrase's parts.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Self

from core.errors import Problem
from core.model.claim_spec import MAX_DEVICES
from core.model.quantity import format_quantity
from core.model.resource_slice import DRIVER_NAME, DeviceId, Taint
from core.scheduling.allocator.counters import Consumable
from core.scheduling.allocator.selector_cache import ActualValues

_LONGEST_QUOTE = 200  # An Event holds 1 KiB, and a selector may have 10 KiB.
_MAX_FIELDS_SHOWN = 3
_MAX_VALUES_SHOWN = 3

_IN_USE = "in use"
_SHARING = "sharing"
_VFIO_TYPE = re.compile(r"""type\s*==\s*["']vfio["']""")
# By class, the GPUs that it takes and how a node gets some.
_BY_SHARING = {
    f"unshared.{DRIVER_NAME}": ("not shared", "leave a GPU unshared in the node's config"),
    f"time-sliced.{DRIVER_NAME}": (
        "time-sliced",
        "set `sharing.timeSlicing` in the node's config, with --api dra",
    ),
    f"mps.{DRIVER_NAME}": ("shared through MPS", "set `sharing.mps` in the node's config, with --api dra"),
    f"shared-by-memory.{DRIVER_NAME}": (
        "shared by memory",
        "set `shareBy: memory` in a rule of the node's config",
    ),
}

LEAVE_TO_SCHEDULER = "let a real cluster's scheduler decide, as it does for all but immediate claims"
NARROW_ALL = "narrow the selectors or ask for a count, since each replica of a shared GPU counts as a device"
NO_VFIO = f"use the class {DRIVER_NAME} instead, since gpudra does not support or simulate VFIO passthrough"

RequestAliases = Mapping[tuple[str, str], str]
"""These are other names for some requests, by their claim and their name."""


class CasePreservedName(str):
    """A name keeps its letter case wherever it stands in a sentence."""


class ClaimName(CasePreservedName):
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
    """Return the problem for identical claims. `names` maps the names in it to theirs."""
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
    """Name one request or several. An alias is used only for a single request."""
    first, *others = (name_request(claim, request) for claim, request in requests)
    if not others:
        return aliases.get(requests[0]) or Phrase("request ", first)
    if len(others) == 1 and requests[0][0] == requests[1][0]:
        return Phrase(f"requests {requests[0][1]} and ", others[0])
    return Phrase("requests ", first, " and ", others[0] if len(others) == 1 else f"{len(others)} others")


def name_fields(fields: Sequence[str]) -> str:
    return listed([f"`{name}`" for name in fields[:_MAX_FIELDS_SHOWN]])


def sentence(text: str) -> str:
    """Return the text as the start of a sentence."""
    return _with_initial(text, str.upper)


def clause(text: str) -> str:
    """Return the text as a later part of a sentence."""
    return _with_initial(text, str.lower)


def _with_initial(text: str, change_case: Callable[[str], str]) -> str:
    first, *rest = _parts_of(text)
    if isinstance(first, CasePreservedName):
        return text
    first = change_case(first[:1]) + first[1:]
    return Phrase(first, *rest) if rest else first


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def count_devices(count: int) -> str:
    return f"{count} device" if count == 1 else f"{count} devices"


def is_or_are(count: int) -> str:
    return {0: "none is", 1: "1 is"}.get(count, f"{count} are")


@dataclass(frozen=True)
class RuledOut:
    """A selector, with how many devices it ruled out and the values that they have."""

    expression: str
    device_class: str | None
    """It is None if the selector is the request's own."""
    devices: int
    actual: ActualValues = ()

    @property
    def by_sharing(self) -> tuple[str, str] | None:
        """For a class that selects by sharing, these are the GPUs that it takes and how to get some.

        Such a selector is too long to quote, and unshared GPUs lack its attribute, so they have no value to
        show.
        """
        return _BY_SHARING.get(self.device_class or "") if _SHARING in self.expression else None

    def __str__(self) -> str:
        if self.by_sharing:
            takes = f"takes only GPUs that are {self.by_sharing[0]}"
            return f"the class {self.device_class} {takes}, which rules out {count_devices(self.devices)}"
        # A long list of values is most likely one of UUIDs, which would give each node its own cause.
        facts = [
            f"{name} is {' or '.join(has)}" for name, has in self.actual if len(has) <= _MAX_VALUES_SHOWN
        ]
        whose = f", whose {listed(facts)}" if facts else ""
        return f"{name_selector(self.expression, self.device_class)} rules out {self.devices}{whose}"


@dataclass(frozen=True)
class DepletedDevice:
    """A device that nobody holds whole, but that lacks some capacity or counter."""

    device: DeviceId
    consumable: Consumable
    wanted: Fraction
    left: Fraction
    takers: tuple[str, ...]
    """These claims have what it lacks."""

    def __str__(self) -> str:
        if self.consumable.is_counter:
            return "blocked by other use of the same GPU" if self.takers else "larger than the GPU"
        return f"short of {self.consumable.name} ({format_quantity(self.wanted)} wanted)"


@dataclass(frozen=True)
class Shortage:
    """A request does not fit on a node even alone. Every device of the node is accounted for."""

    claim: str
    request: str
    """This names the request, or one of its subrequests."""
    wanted: int | None
    """None means all that match."""
    matched: int
    ruled_out: tuple[RuledOut, ...]
    held: tuple[tuple[DeviceId, str], ...]
    """These matching devices are in use or depleted. Each is listed with every claim that blocks it."""
    tainted: tuple[tuple[DeviceId, Taint], ...] = ()
    unable: tuple[tuple[DeviceId, str, Fraction], ...] = ()
    """These devices could never give this amount of this capacity."""
    depleted: tuple[DepletedDevice, ...] = ()
    unsupported: tuple[DeviceId, ...] = ()
    by_name_only: tuple[DeviceId, ...] = ()
    """These devices have less of some capacity than its default, so a request must name an amount."""

    @property
    def cause(self) -> str:
        return self.cause_with({})

    def cause_with(self, aliases: RequestAliases) -> str:
        wanted = "all matching devices" if self.wanted is None else count_devices(self.wanted)
        return Phrase(
            name_requests([(self.claim, self.request)], aliases), f" wants {wanted}, but {self._obstacle}"
        )

    @property
    def or_configure(self) -> str:
        """This continues a remedy where no GPU is shared as the class wants, and is empty otherwise."""
        # A later selector rules devices out only if the class has let some through.
        last = self.ruled_out[-1].by_sharing if self.ruled_out and not self.matched else None
        return f"; or {last[1]}" if last else ""

    @property
    def transient(self) -> bool:
        """It is true if the request would fit once other claims released their devices."""
        return self._action_needed is None

    @property
    def remedy(self) -> str:
        return self._action_needed or "wait for a claim to release its devices, or add a node"

    @property
    def _action_needed(self) -> str | None:
        """This is the remedy for an obstacle that waiting does not remove, if there is one."""
        if self._oversize:
            return "split the claim into smaller ones" if self.wanted else NARROW_ALL
        if not self.matched and any(_VFIO_TYPE.search(it.expression) for it in self.ruled_out):
            return NO_VFIO
        if not self.matched:
            return f"change the class or the selectors, or add a node with such devices{self.or_configure}"
        if self.matched < (self.wanted or 1):
            return "ask for fewer devices, or add a node with more"
        able = self.matched - len(self.unable) - len(self.by_name_only)
        if able < (self.wanted or 1):
            return "ask for an amount that the devices offer, or add a node with larger ones"
        if able - len(self.tainted) < (self.wanted or able):
            return "remove the cause of the taint, or tolerate it in the request"
        return None

    @property
    def _oversize(self) -> bool:
        return (self.wanted or self.matched) > MAX_DEVICES

    @property
    def _obstacle(self) -> str:
        if self._oversize:
            return f"a claim can hold at most {MAX_DEVICES}"
        if self.matched >= (self.wanted or 1):
            return self._unavailable
        if not self.ruled_out:
            return f"the node has only {self.matched}"
        matching = {0: "none matches", 1: "only 1 matches"}.get(self.matched, f"only {self.matched} match")
        return f"{matching} ({'; '.join(map(str, self.ruled_out))})"

    @property
    def _unavailable(self) -> str:
        states = {device: _IN_USE for device, _ in self.held}
        states |= {lack.device: str(lack) for lack in self.depleted}
        states |= dict.fromkeys(self.unsupported, "left out")
        states |= dict.fromkeys(self.by_name_only, "only for requests that name an amount")
        states |= {device: f"tainted {taint}" for device, taint in self.tainted}
        states |= {
            it: f"without the requested capacity ({name}: {format_quantity(n)})"
            for it, name, n in self.unable
        }
        counts = sorted(Counter(states.values()).items())
        if [count for _, count in counts] == [self.matched]:
            every = "the only match is" if self.matched == 1 else f"all {self.matched} matches are"
            return f"{every} {counts[0][0]}"
        return (
            f"of the {self.matched} that match {listed([f'{is_or_are(n)} {state}' for state, n in counts])}"
        )
