"""Why a pod's claims do not fit on a node.

The words name no device and no holder, so that alike nodes can be reported together. The fields do.
"""

from dataclasses import dataclass

from core.allocation.requests import MOST_DEVICES, Constraint
from core.allocation.wording import are, devices, name_request, name_selector
from core.devices import DeviceId
from core.problems import Code, Problem


@dataclass(frozen=True)
class NothingPublished:
    cause = "the node publishes no devices"
    remedy = "check that the driver runs on the node and finds its cards"


@dataclass(frozen=True)
class RuledOut:
    expression: str
    device_class: str | None
    """None if the selector is the request's own."""
    devices: int

    def __str__(self) -> str:
        return f"{name_selector(self.expression, self.device_class)} rules out {self.devices}"


@dataclass(frozen=True)
class Shortage:
    """A request, or one of its alternatives, that would not fit even alone."""

    claim: str
    request: str
    wanted: int | None
    """None means all that match."""
    matched: int
    ruled_out: tuple[RuledOut, ...]
    held: tuple[tuple[DeviceId, str], ...]
    """The matching devices that are in use, each with the claim that has it."""

    @property
    def cause(self) -> str:
        wanted = "all matching devices" if self.wanted is None else devices(self.wanted)
        return f"request {name_request(self.claim, self.request)} wants {wanted}, but {self._obstacle}"

    @property
    def remedy(self) -> str:
        if self._oversize:
            return "split the claim into smaller ones"
        if self._waiting_helps:
            return "wait for a claim to release its devices, or add a node"
        if not self.matched:
            return "change the class or the selectors, or add a node with such devices"
        return "ask for fewer devices, or add a node with more"

    @property
    def _oversize(self) -> bool:
        return (self.wanted or self.matched) > MOST_DEVICES

    @property
    def _waiting_helps(self) -> bool:
        return self.matched >= (self.wanted or 1)

    @property
    def _obstacle(self) -> str:
        if self._oversize:
            return f"a claim can hold at most {MOST_DEVICES}"
        if self._waiting_helps:
            if len(self.held) < self.matched:
                return f"of the {self.matched} that match {are(len(self.held))} in use"
            return (
                "the only match is in use" if self.matched == 1 else f"all {self.matched} matches are in use"
            )
        if not self.ruled_out:
            return f"the node has only {self.matched}"
        matching = {0: "none matches", 1: "only 1 matches"}.get(self.matched, f"only {self.matched} match")
        return f"{matching} ({', '.join(map(str, self.ruled_out))})"


@dataclass(frozen=True)
class Contention:
    """Requests that fit one by one, but not together."""

    requests: tuple[tuple[str, str], ...]
    """Each as its claim and its name."""
    wanted: int
    """The fewest devices that they would take between them."""
    free: int
    held: tuple[tuple[DeviceId, str], ...]

    @property
    def cause(self) -> str:
        first, *others = (name_request(claim, request) for claim, request in self.requests)
        who = f"requests {first} and {others[0] if len(others) == 1 else f'{len(others)} others'}"
        if self.wanted <= self.free:
            return f"{who} fit one by one, but not together"
        return f"{who} want {devices(self.wanted)} between them, but {are(self.free)} free and matching"

    @property
    def remedy(self) -> str:
        other = "wait for a claim to release its devices" if self.held else "add a node with more"
        return f"ask for fewer devices, or {other}"


@dataclass(frozen=True)
class BrokenConstraint:
    """There are enough devices, but not under this constraint and any others listed with it."""

    claim: str
    constraint: Constraint
    known: bool
    """Whether any device of the node has the attribute."""

    @property
    def cause(self) -> str:
        kind = "a different" if self.constraint.distinct else "the same"
        but = "no choice of free devices gives that" if self.known else "no device has that attribute"
        return f"claim {self.claim} wants devices with {kind} {self.constraint.attribute}, but {but}"

    @property
    def remedy(self) -> str:
        if self.known:
            return "relax the constraint, or ask for fewer devices"
        return "check the attribute's domain and name against the node's ResourceSlices"


Reason = NothingPublished | Shortage | Contention | BrokenConstraint

_MOST_CAUSES_TOLD = 3


@dataclass(frozen=True)
class Misfit:
    reasons: tuple[Reason, ...]

    @property
    def problem(self) -> Problem:
        told = [reason.cause for reason in self.reasons[:_MOST_CAUSES_TOLD]]
        if untold := len(self.reasons) - len(told):
            told.append(f"and {untold} more")
        return Problem(Code.NO_DEVICES_FIT, _sentence("; ".join(told)), _sentence(self.reasons[0].remedy))


def _sentence(clause: str) -> str:
    return clause[0].upper() + clause[1:]
