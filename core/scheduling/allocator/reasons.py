"""Defines the reasons why a pod's claims do not fit on a node.

A reason's text names no device and no holder, so that similar nodes can be reported together. Its fields do.
"""

from dataclasses import dataclass

from core.errors import Code, Problem
from core.model.claim_spec import DeviceConstraint
from core.model.resource_slice import DeviceId
from core.scheduling.allocator.shortage import (
    LEAVE_TO_SCHEDULER,
    CasePreservedName,
    Phrase,
    RequestAliases,
    Shortage,
    count_devices,
    is_or_are,
    listed,
    name_claim,
    name_fields,
    name_requests,
    sentence,
)

_MAX_SHOWN = 3


@dataclass(frozen=True)
class NothingPublished:
    cause = "the node publishes no devices"
    remedy = "check that the driver runs on the node and finds its GPUs"


@dataclass(frozen=True)
class UnusablePool:
    """A pool is incomplete or invalid, so its devices are ignored, as in Kubernetes 1.35 and later."""

    driver: str
    pool: str
    flaw: str

    remedy = "wait for the driver to publish its devices again; if that lasts, read the driver's log"

    @property
    def cause(self) -> str:
        return f"a pool of {self.driver} {self.flaw}"


@dataclass(frozen=True)
class UnsupportedDevices:
    """Some devices match and are free, but depend on fields that gpudra does not support."""

    count: int
    fields: tuple[str, ...]

    remedy = LEAVE_TO_SCHEDULER

    @property
    def cause(self) -> str:
        fields, left_out = name_fields(self.fields), count_devices(self.count)
        return Phrase(
            CasePreservedName("gpudra"), f" does not support {fields}, and so leaves out {left_out}"
        )


@dataclass(frozen=True)
class Contention:
    """Some requests fit one by one, but not together."""

    requests: tuple[tuple[str, str], ...]
    """Each is given as its claim and its name."""
    wanted: int
    """They would take at least this many devices between them."""
    free: int
    held: tuple[tuple[DeviceId, str], ...]

    @property
    def cause(self) -> str:
        return self.cause_with({})

    def cause_with(self, aliases: RequestAliases) -> str:
        who = name_requests(self.requests, aliases)
        if self.wanted <= self.free:
            return Phrase(who, " fit one by one, but not together")
        return Phrase(
            who,
            f" want {count_devices(self.wanted)} between them, but {is_or_are(self.free)} free and matching",
        )

    @property
    def remedy(self) -> str:
        other = "wait for a claim to release its devices" if self.held else "add a node with more"
        return f"ask for fewer devices, or {other}"


@dataclass(frozen=True)
class CapacityExceeded:
    """There are enough devices, but their capacities or counters cannot cover all of them at once."""

    requests: tuple[tuple[str, str], ...]
    consumables: tuple[str, ...]
    """At least one of the consumables with these names runs out, whichever devices are chosen."""
    takers: tuple[str, ...]

    @property
    def cause(self) -> str:
        return self.cause_with({})

    def cause_with(self, aliases: RequestAliases) -> str:
        lack = "there is no room on the GPUs"
        if len(self.consumables) <= _MAX_SHOWN:
            lack = f"there is not enough left of {listed(self.consumables)}"
        return Phrase(f"{lack} for all the devices of ", name_requests(self.requests, aliases), " at once")

    @property
    def remedy(self) -> str:
        other = "wait for a claim to release its devices" if self.takers else "add a node with more"
        return f"ask for fewer or smaller devices, or {other}"


@dataclass(frozen=True)
class BrokenConstraint:
    """There are enough devices, but not under this constraint and any others listed with it."""

    claim: str
    constraint: DeviceConstraint
    known: bool
    """It is true if any device of the node has the attribute."""

    @property
    def cause(self) -> str:
        kind = "a different" if self.constraint.distinct else "the same"
        but = "no choice of free devices gives that" if self.known else "no device has that attribute"
        return Phrase(
            name_claim(self.claim), f" wants devices with {kind} {self.constraint.attribute}, but {but}"
        )

    @property
    def remedy(self) -> str:
        if self.known:
            return "relax the constraint, or ask for fewer devices"
        return "check the attribute's domain and name against the node's ResourceSlices"


Reason = (
    NothingPublished
    | UnusablePool
    | UnsupportedDevices
    | Shortage
    | Contention
    | CapacityExceeded
    | BrokenConstraint
)


@dataclass(frozen=True)
class Unsatisfiable:
    """The claims do not fit on the node. The first reason gives the code and the remedy."""

    reasons: tuple[Reason, ...]

    @property
    def problem(self) -> Problem:
        return self.problem_with({})

    def problem_with(self, aliases: RequestAliases) -> Problem:
        """Return the problem, with these requests called by their aliases."""
        shown = [
            reason.cause_with(aliases)
            if isinstance(reason, Shortage | Contention | CapacityExceeded)
            else reason.cause
            for reason in self.reasons[:_MAX_SHOWN]
        ]
        if omitted := len(self.reasons) - len(shown):
            shown.append(f"and {omitted} more")
        first = self.reasons[0]
        code = Code.FEATURE_UNSUPPORTED if isinstance(first, UnsupportedDevices) else Code.NO_DEVICES_FIT
        transient = isinstance(first, UnusablePool) or (isinstance(first, Shortage) and first.transient)
        return Problem(
            code, sentence(Phrase.joined("; ", shown)), sentence(first.remedy), transient=transient
        )
