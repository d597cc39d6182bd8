"""A request that would not fit on a node even alone, with every device accounted for."""

from collections import Counter
from dataclasses import dataclass
from fractions import Fraction

from core.allocation.requests import MOST_DEVICES
from core.allocation.sieve import Actual
from core.allocation.supplies import Supply
from core.allocation.wording import (
    NARROW_ALL,
    Phrase,
    RequestAliases,
    are,
    devices,
    listed,
    name_requests,
    name_selector,
)
from core.devices import DRIVER_NAME, DeviceId, Taint
from core.quantity import format_quantity

_MOST_VALUES_TOLD = 3
_IN_USE = "in use"
_SHARING = "sharing"
# By class, the cards that it takes and how a node gets some.
_BY_SHARING = {
    f"unshared.{DRIVER_NAME}": ("not shared", "leave a card unshared in the node's config"),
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


@dataclass(frozen=True)
class RuledOut:
    expression: str
    device_class: str | None
    """None if the selector is the request's own."""
    devices: int
    actual: Actual = ()

    @property
    def by_sharing(self) -> tuple[str, str] | None:
        """Such a class's selector is long, and what it misses is an attribute that unshared cards lack."""
        return _BY_SHARING.get(self.device_class or "") if _SHARING in self.expression else None

    def __str__(self) -> str:
        if self.by_sharing:
            takes = f"takes only cards that are {self.by_sharing[0]}"
            return f"the class {self.device_class} {takes}, which rules out {devices(self.devices)}"
        # A long list of values is most likely one of UUIDs, which would set every node apart.
        facts = [
            f"{name} is {' or '.join(has)}" for name, has in self.actual if len(has) <= _MOST_VALUES_TOLD
        ]
        whose = f", whose {listed(facts)}" if facts else ""
        return f"{name_selector(self.expression, self.device_class)} rules out {self.devices}{whose}"


@dataclass(frozen=True)
class Depletion:
    """A device that nobody holds whole, but that lacks some capacity or counter."""

    device: DeviceId
    supply: Supply
    wanted: Fraction
    left: Fraction
    takers: tuple[str, ...]
    """The claims that have what it lacks."""

    def __str__(self) -> str:
        if self.supply.is_counter:
            return "blocked by other use of the same card" if self.takers else "larger than the card"
        return f"short of {self.supply.name} ({format_quantity(self.wanted)} wanted)"


@dataclass(frozen=True)
class Shortage:
    claim: str
    request: str
    """Or one of its alternatives."""
    wanted: int | None
    """None means all that match."""
    matched: int
    ruled_out: tuple[RuledOut, ...]
    held: tuple[tuple[DeviceId, str], ...]
    """The matching devices that are in use or depleted, once with each claim that is in the way."""
    tainted: tuple[tuple[DeviceId, Taint], ...] = ()
    unable: tuple[tuple[DeviceId, str, Fraction], ...] = ()
    """Those that could never give this amount of this capacity."""
    depleted: tuple[Depletion, ...] = ()
    unsupported: tuple[DeviceId, ...] = ()
    by_name_only: tuple[DeviceId, ...] = ()
    """Those whose default for some capacity is more than they have."""

    @property
    def cause(self) -> str:
        return self.cause_with({})

    def cause_with(self, aliases: RequestAliases) -> str:
        wanted = "all matching devices" if self.wanted is None else devices(self.wanted)
        return Phrase(
            name_requests([(self.claim, self.request)], aliases), f" wants {wanted}, but {self._obstacle}"
        )

    @property
    def or_configure(self) -> str:
        """Reads on from a remedy, where no card is shared as the class wants."""
        # A later selector rules devices out only if the class has let some through.
        last = self.ruled_out[-1].by_sharing if self.ruled_out and not self.matched else None
        return f"; or {last[1]}" if last else ""

    @property
    def transient(self) -> bool:
        """Whether the request would fit if other claims released their devices."""
        return self._action_needed is None

    @property
    def remedy(self) -> str:
        return self._action_needed or "wait for a claim to release its devices, or add a node"

    @property
    def _action_needed(self) -> str | None:
        """The remedy for an obstacle that waiting does not remove, if there is one."""
        if self._oversize:
            return "split the claim into smaller ones" if self.wanted else NARROW_ALL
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
        return (self.wanted or self.matched) > MOST_DEVICES

    @property
    def _obstacle(self) -> str:
        if self._oversize:
            return f"a claim can hold at most {MOST_DEVICES}"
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
        states |= {it: f"unable to give {format_quantity(n)} of {name}" for it, name, n in self.unable}
        counts = sorted(Counter(states.values()).items())
        if [count for _, count in counts] == [self.matched]:
            every = "the only match is" if self.matched == 1 else f"all {self.matched} matches are"
            return f"{every} {counts[0][0]}"
        return f"of the {self.matched} that match {listed([f'{are(n)} {state}' for state, n in counts])}"
