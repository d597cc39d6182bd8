"""Allocates all of a pod's claims on one node, or none."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256

from core.model.claim import AllocatedDevice
from core.model.claim_spec import ClaimSpec, ConditionalDevice, DeviceClass
from core.model.resource_slice import DeviceId, Pool
from core.ports.selectors import Selectors
from core.scheduling.allocator import refusals
from core.scheduling.allocator.budget import (
    MOST_SELECTOR_MICROSECONDS,
    MOST_STEPS,
    QUICK_SELECTOR_MICROSECONDS,
    OutOfSteps,
    SearchBudget,
    SearchEffort,
    SearchGivenUp,
    SearchQuota,
    quick_steps,
)
from core.scheduling.allocator.candidates import CandidateDevices, Occupancy
from core.scheduling.allocator.counters import AllocatedState
from core.scheduling.allocator.diagnosis import Diagnosis
from core.scheduling.allocator.options import (
    RequestOption,
    RequestOptions,
    SearchState,
    constraints_in,
    request_options,
)
from core.scheduling.allocator.packing import can_pack, pack
from core.scheduling.allocator.reasons import Unsatisfiable
from core.scheduling.allocator.search import RequestChoice, Search
from core.scheduling.allocator.selector_cache import SelectorBudget, SelectorBudgetExceeded

# MERGED: Searches in the scheduler's order and, where that is slow, without regard to the requests' order.


_MOST_PLAIN_STEPS = 10_000

_Rank = tuple[float, int, int, tuple[int, ...]]


def find_fit(
    slots: Sequence[RequestOptions], start: SearchState, budget: SearchBudget
) -> list[RequestChoice] | None:
    """Return one choice for each slot, in order. Raises OutOfSteps, and Refusal where the scheduler would.

    A brief plain search comes first, and is free. Then a fifth of the steps goes to the order as written,
    two to other ways, and the rest to the first again.
    """
    with suppress(OutOfSteps):
        once_through = sum(slot[0].count * len(slot[0].free) for slot in slots)
        brief = SearchBudget(min(once_through, _MOST_PLAIN_STEPS), budget.pause)
        return Search(slots, start, brief, plain=True).first_fit()
    as_written, fifth = Search(slots, start, budget), budget.left // 5
    try:
        with suppress(OutOfSteps):
            budget.reserve = 4 * fifth
            return as_written.first_fit()
        # Where the order bears on what is allowed, no other will do.
        if not any(option.may_refuse or option.subrequest.admin_access for slot in slots for option in slot):
            with suppress(OutOfSteps):
                budget.reserve = 2 * fifth
                return _in_any_order(slots, start, budget)
    finally:
        budget.reserve = 0
    return as_written.first_fit()


def _in_any_order(
    slots: Sequence[RequestOptions], start: SearchState, budget: SearchBudget
) -> list[RequestChoice] | None:
    if can_pack(best := [slot[0] for slot in slots]):
        fit = pack(best, start, budget)
        if fit or all(len(slot) == 1 for slot in slots):
            return fit
    order = _most_demanding_first(slots)
    if order == sorted(order):
        raise OutOfSteps  # The first search has come further on this way.
    fit = Search([slots[place] for place in order], start, budget).first_fit()
    return fit and [fit[order.index(place)] for place in range(len(slots))]


def _most_demanding_first(slots: Sequence[RequestOptions]) -> list[int]:
    """Return the places of the slots, in an order that follows from what they ask for."""
    ranks = [max(map(_rank, slot)) for slot in slots]
    by_rank = sorted(range(len(slots)), key=ranks.__getitem__)
    claims = [slots[place][0].claim_spec for place in by_rank]
    # A search fills one claim at a time.
    return sorted(by_rank, key=lambda place: claims.index(slots[place][0].claim_spec))


def _rank(option: RequestOption) -> _Rank:
    """Large devices come first, since small ones fit in the gaps. Then come those with the least choice."""
    catalog = option.catalog

    def size(device: int) -> float:
        cost = catalog.counters.get(device, ()) + option.terms.costs.get(device, ())
        return sum(amount / max(catalog.consumables.totals[consumable], 1) for consumable, amount in cost)

    smallest = min(map(size, option.free), default=0)
    return -smallest, len(option.free) - option.count, -len(option.rules), tuple(sorted(option.free))


# MERGED: Allocates all of a pod's claims on one node, or none.


__all__ = ["Allocation", "Allocator", "DeviceId", "SearchGivenUp", "Unsatisfiable"]

# Twice the largest cluster that Kubernetes supports, so that only nodes long gone can fill it.
_CATALOGS_KEPT = 10_000
_FAILURES_KEPT = 10_000


@dataclass(frozen=True)
class Allocation:
    devices: tuple[tuple[AllocatedDevice, ...], ...]
    """One tuple for each demand, in order. A share has no ID yet: that takes randomness."""


class Allocator:
    """Remembers what selectors said about each node until its pools change. Threads may share one."""

    def __init__(self, selectors: Selectors, most_steps: int = MOST_STEPS) -> None:
        self._selectors = selectors
        self._most_steps = most_steps
        self._catalogs: dict[Hashable, CandidateDevices] = {}
        self._given_up: set[tuple[bytes, int]] = set()
        """Each search that has run out of steps, and the steps that it had."""
        self._hard: set[int] = set()
        """Their requests, hashed. No other search need be looked up."""

    def allocate(
        self,
        claim_specs: Sequence[ClaimSpec],
        classes: Mapping[str, DeviceClass],
        pools: Sequence[Pool],
        usage: AllocatedState,
        reverse: bool = False,
        effort: SearchEffort | None = None,
    ) -> Allocation | Unsatisfiable | SearchGivenUp:
        """`pools` are one node's. `reverse` starts with the devices that the scheduler would try last.

        After a Misfit or a GivenUp another node may do. Raises Refusal where the scheduler would stop trying.
        The try is thorough unless `effort` says otherwise.
        """
        quota, pause = effort = effort or SearchEffort(SearchQuota())
        node = Occupancy(self._catalog(pools, reverse), usage)
        allowance = SelectorBudget(
            MOST_SELECTOR_MICROSECONDS if quota else QUICK_SELECTOR_MICROSECONDS, pause
        )
        outcome: Allocation | Unsatisfiable | SearchGivenUp
        try:
            outcome = self._search(
                claim_specs, request_options(claim_specs, classes, node, allowance), node, effort
            )
        except SelectorBudgetExceeded as error:
            outcome = SearchGivenUp(
                refusals.too_costly([claim_spec.claim for claim_spec in claim_specs], error.chain[-1])
            )
        if quota and allowance.spent > QUICK_SELECTOR_MICROSECONDS and not isinstance(outcome, Allocation):
            quota.charge(allowance.spent / MOST_SELECTOR_MICROSECONDS)
        return outcome

    def _search(
        self,
        claim_specs: Sequence[ClaimSpec],
        slots: Sequence[RequestOptions],
        node: Occupancy,
        effort: SearchEffort,
    ) -> Allocation | Unsatisfiable | SearchGivenUp:
        quota, quick = effort.quota, quick_steps(self._most_steps, len(node.catalog.ids))
        steps = self._most_steps if quota else quick
        search = _digest(slots, node) if self._hard and _requests_of(slots) in self._hard else None
        if (search, steps) not in self._given_up:
            budget = SearchBudget(steps, effort.pause)
            with suppress(OutOfSteps):
                if (fit := find_fit(slots, SearchState(node.left, node.shared), budget)) is not None:
                    return _placement(fit, len(claim_specs))
                unsatisfiable = Unsatisfiable(tuple(Diagnosis(slots, node, budget).reasons()))
                if quota and steps - budget.left > quick:
                    quota.charge((steps - budget.left) / steps)
                return unsatisfiable
        if len(self._given_up) >= _FAILURES_KEPT:
            self._given_up.clear()
            self._hard.clear()
        self._given_up.add((search := search or _digest(slots, node), steps))
        self._hard.add(_requests_of(slots))
        if quota:
            quota.charge_given_up(search)
        return SearchGivenUp(refusals.too_hard([claim_spec.claim for claim_spec in claim_specs], steps))

    def _catalog(self, pools: Sequence[Pool], reverse: bool) -> CandidateDevices:
        key = reverse, tuple([(pool.driver, pool.name) for pool in pools])
        catalog = self._catalogs.get(key)
        if not catalog or not catalog.describes(pools):
            if len(self._catalogs) >= _CATALOGS_KEPT:
                self._catalogs.clear()
            catalog = self._catalogs[key] = CandidateDevices(pools, self._selectors, reverse)
        return catalog


def _requests_of(slots: Sequence[RequestOptions]) -> int:
    return hash(
        tuple(
            [(it.subrequest.selectors, it.subrequest.count, len(it.rules)) for slot in slots for it in slot]
        )
    )


def _digest(slots: Sequence[RequestOptions], node: Occupancy) -> bytes:
    """Digest all that a search reads, and no name, so that a fleet of alike nodes costs one search."""
    catalog, numbers = node.catalog, dict[Hashable, int]()
    consumables = node.left, catalog.consumables.totals, catalog.consumables.kinds, catalog.counters
    digest = sha256(repr((consumables, sorted(node.shared), sorted(catalog.shareable))).encode())
    for rule in constraints_in(option.rules for slot in slots for option in slot):
        values = {n: [numbers.setdefault(it, len(numbers)) for it in own] for n, own in rule.values.items()}
        digest.update(repr((rule.rank, rule.constraint.distinct, values)).encode())
    for place, option in ((place, option) for place, slot in enumerate(slots) for option in slot):
        asked = (
            place,
            option.claim_spec,
            option.subrequest.count,
            option.subrequest.admin_access,
            [r.rank for r in option.rules],
        )
        found = (
            sorted(option.suited),
            sorted(option.free),
            sorted(option.selector_result.faults),
            option.terms.costs,
        )
        digest.update(repr((asked, found)).encode())
    return digest.digest()


def _placement(fit: Sequence[RequestChoice], claim_specs: int) -> Allocation:
    results: list[list[AllocatedDevice]] = [[] for _ in range(claim_specs)]
    for option, devices, _ in fit:
        results[option.claim_spec] += (_result(option, device) for device in devices)
    return Allocation(tuple(map(tuple, results)))


def _result(option: RequestOption, device: int) -> AllocatedDevice:
    subrequest, share = option.subrequest, option.terms.shares.get(device)
    result = AllocatedDevice(
        subrequest.name,
        *option.catalog.ids[device],
        subrequest.admin_access,
        None,
        share,
        subrequest.tolerations,
    )
    if conditions := option.catalog.conditions.get(device):
        return ConditionalDevice(
            **vars(result), binding_conditions=conditions[0], binding_failure_conditions=conditions[1]
        )
    return result
