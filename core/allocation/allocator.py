"""Allocates all of a pod's claims on one node, or none."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256

from core.allocation import refusals
from core.allocation.budget import (
    MOST_SELECTOR_MICROSECONDS,
    MOST_STEPS,
    QUICK_SELECTOR_MICROSECONDS,
    Budget,
    Effort,
    GivenUp,
    OutOfSteps,
    Quota,
    quick_steps,
)
from core.allocation.catalog import Catalog
from core.allocation.diagnosis import Diagnosis
from core.allocation.misfit import Misfit
from core.allocation.occupancy import Occupancy
from core.allocation.options import Option, Slot, lay_out, rules_in
from core.allocation.ordering import find_fit
from core.allocation.picks import Picks
from core.allocation.requests import ConditionalDevice, Demand, DeviceClass
from core.allocation.search import Choice
from core.allocation.sieve import Allowance, OutOfTime
from core.allocation.usage import Usage
from core.claims import AllocatedDevice
from core.devices import DeviceId, Pool
from core.ports.selectors import Selectors

__all__ = ["Allocator", "DeviceId", "GivenUp", "Misfit", "Placement"]

# Twice the largest cluster that Kubernetes supports, so that only nodes long gone can fill it.
_CATALOGS_KEPT = 10_000
_FAILURES_KEPT = 10_000


@dataclass(frozen=True)
class Placement:
    devices: tuple[tuple[AllocatedDevice, ...], ...]
    """One tuple for each demand, in order. A share has no ID yet: that takes randomness."""


class Allocator:
    """Remembers what selectors said about each node until its pools change. Threads may share one."""

    def __init__(self, selectors: Selectors, most_steps: int = MOST_STEPS) -> None:
        self._selectors = selectors
        self._most_steps = most_steps
        self._catalogs: dict[Hashable, Catalog] = {}
        self._given_up: set[tuple[bytes, int]] = set()
        """Each search that has run out of steps, and the steps that it had."""
        self._hard: set[int] = set()
        """Their requests, hashed. No other search need be looked up."""

    def allocate(
        self,
        demands: Sequence[Demand],
        classes: Mapping[str, DeviceClass],
        pools: Sequence[Pool],
        usage: Usage,
        reverse: bool = False,
        effort: Effort | None = None,
    ) -> Placement | Misfit | GivenUp:
        """`pools` are one node's. `reverse` starts with the devices that the scheduler would try last.

        After a Misfit or a GivenUp another node may do. Raises Refusal where the scheduler would stop trying.
        The try is thorough unless `effort` says otherwise.
        """
        quota, pause = effort = effort or Effort(Quota())
        node = Occupancy(self._catalog(pools, reverse), usage)
        allowance = Allowance(MOST_SELECTOR_MICROSECONDS if quota else QUICK_SELECTOR_MICROSECONDS, pause)
        outcome: Placement | Misfit | GivenUp
        try:
            outcome = self._search(demands, lay_out(demands, classes, node, allowance), node, effort)
        except OutOfTime as error:
            outcome = GivenUp(refusals.too_costly([demand.claim for demand in demands], error.chain[-1]))
        if quota and allowance.spent > QUICK_SELECTOR_MICROSECONDS and not isinstance(outcome, Placement):
            quota.charge(allowance.spent / MOST_SELECTOR_MICROSECONDS)
        return outcome

    def _search(
        self, demands: Sequence[Demand], slots: Sequence[Slot], node: Occupancy, effort: Effort
    ) -> Placement | Misfit | GivenUp:
        quota, quick = effort.quota, quick_steps(self._most_steps, len(node.catalog.ids))
        steps = self._most_steps if quota else quick
        search = _digest(slots, node) if self._hard and _requests_of(slots) in self._hard else None
        if (search, steps) not in self._given_up:
            budget = Budget(steps, effort.pause)
            with suppress(OutOfSteps):
                if (fit := find_fit(slots, Picks(node.left, node.shared), budget)) is not None:
                    return _placement(fit, len(demands))
                misfit = Misfit(tuple(Diagnosis(slots, node, budget).reasons()))
                if quota and steps - budget.left > quick:
                    quota.charge((steps - budget.left) / steps)
                return misfit
        if len(self._given_up) >= _FAILURES_KEPT:
            self._given_up.clear()
            self._hard.clear()
        self._given_up.add((search := search or _digest(slots, node), steps))
        self._hard.add(_requests_of(slots))
        if quota:
            quota.charge_given_up(search)
        return GivenUp(refusals.too_hard([demand.claim for demand in demands], steps))

    def _catalog(self, pools: Sequence[Pool], reverse: bool) -> Catalog:
        key = reverse, tuple([(pool.driver, pool.name) for pool in pools])
        catalog = self._catalogs.get(key)
        if not catalog or not catalog.describes(pools):
            if len(self._catalogs) >= _CATALOGS_KEPT:
                self._catalogs.clear()
            catalog = self._catalogs[key] = Catalog(pools, self._selectors, reverse)
        return catalog


def _requests_of(slots: Sequence[Slot]) -> int:
    return hash(tuple([(it.ask.selectors, it.ask.count, len(it.rules)) for slot in slots for it in slot]))


def _digest(slots: Sequence[Slot], node: Occupancy) -> bytes:
    """Digest all that a search reads, and no name, so that a fleet of alike nodes costs one search."""
    catalog, numbers = node.catalog, dict[Hashable, int]()
    supplies = node.left, catalog.supplies.totals, catalog.supplies.kinds, catalog.counters
    digest = sha256(repr((supplies, sorted(node.shared), sorted(catalog.shareable))).encode())
    for rule in rules_in(option.rules for slot in slots for option in slot):
        values = {n: [numbers.setdefault(it, len(numbers)) for it in own] for n, own in rule.values.items()}
        digest.update(repr((rule.rank, rule.constraint.distinct, values)).encode())
    for place, option in ((place, option) for place, slot in enumerate(slots) for option in slot):
        asked = (
            place,
            option.demand,
            option.ask.count,
            option.ask.admin_access,
            [r.rank for r in option.rules],
        )
        found = sorted(option.suited), sorted(option.free), sorted(option.sieve.faults), option.terms.costs
        digest.update(repr((asked, found)).encode())
    return digest.digest()


def _placement(fit: Sequence[Choice], demands: int) -> Placement:
    results: list[list[AllocatedDevice]] = [[] for _ in range(demands)]
    for option, devices, _ in fit:
        results[option.demand] += (_result(option, device) for device in devices)
    return Placement(tuple(map(tuple, results)))


def _result(option: Option, device: int) -> AllocatedDevice:
    ask, share = option.ask, option.terms.shares.get(device)
    result = AllocatedDevice(
        ask.name, *option.catalog.ids[device], ask.admin_access, None, share, ask.tolerations
    )
    if conditions := option.catalog.conditions.get(device):
        return ConditionalDevice(
            **vars(result), binding_conditions=conditions[0], binding_failure_conditions=conditions[1]
        )
    return result
