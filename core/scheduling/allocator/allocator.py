"""Allocates all of a pod's claims on one node, or none.

The search follows the scheduler's order and, where that is slow, tries the requests in other orders.
"""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256

from core.model.claim import AllocatedDevice
from core.model.claim_spec import ClaimSpec, DeviceClass, DeviceWithBindingConditions
from core.model.resource_slice import Pool
from core.ports.selectors import Selectors
from core.scheduling.allocator import refusals
from core.scheduling.allocator.budget import (
    MAX_SELECTOR_MICROSECONDS,
    MAX_STEPS,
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

# Twice the largest cluster that Kubernetes supports, so that only deleted nodes can fill the cache.
_NODES_KEPT = 10_000
_FAILURES_KEPT = 10_000

_MAX_PLAIN_STEPS = 10_000

_Rank = tuple[float, int, int, tuple[int, ...]]


@dataclass(frozen=True)
class Allocation:
    """The devices that a pod's claims get on one node."""

    devices: tuple[tuple[AllocatedDevice, ...], ...]
    """There is one tuple for each claim, in order. A share has no ID yet, since that takes randomness."""


class Allocator:
    """Allocates claims on one node at a time.

    It caches the results of selectors for each node until the node's pools change. Threads may share one.
    """

    def __init__(self, selectors: Selectors, most_steps: int = MAX_STEPS) -> None:
        self._selectors = selectors
        self._most_steps = most_steps
        self._candidates_by_node: dict[Hashable, CandidateDevices] = {}
        self._given_up: set[tuple[bytes, int]] = set()
        """It holds the digest of each search that ran out of steps, with the steps that it had."""
        self._given_up_requests: set[int] = set()
        """It holds the hashes of those searches' requests. No other search needs a digest, which is slow."""

    def allocate(
        self,
        claim_specs: Sequence[ClaimSpec],
        classes: Mapping[str, DeviceClass],
        pools: Sequence[Pool],
        usage: AllocatedState,
        reverse: bool = False,
        effort: SearchEffort | None = None,
    ) -> Allocation | Unsatisfiable | SearchGivenUp:
        """Allocate all the claims from one node's `pools`, or return why not.

        After Unsatisfiable or SearchGivenUp another node may fit. Raises Refusal where the scheduler would
        stop trying nodes. `reverse` starts with the devices that the scheduler would try last. The try is
        thorough unless `effort` says otherwise.
        """
        effort = effort or SearchEffort(SearchQuota())
        quota, pause = effort
        node = Occupancy(self.candidates(pools, reverse), usage)
        selector_budget = SelectorBudget(
            MAX_SELECTOR_MICROSECONDS if quota else QUICK_SELECTOR_MICROSECONDS, pause
        )
        outcome: Allocation | Unsatisfiable | SearchGivenUp
        try:
            requests = request_options(claim_specs, classes, node, selector_budget)
            outcome = self._search(claim_specs, requests, node, effort)
        except SelectorBudgetExceeded as error:
            outcome = SearchGivenUp(refusals.too_costly([it.claim for it in claim_specs], error.chain[-1]))
        spent = selector_budget.spent
        if quota and spent > QUICK_SELECTOR_MICROSECONDS and not isinstance(outcome, Allocation):
            quota.charge(spent / MAX_SELECTOR_MICROSECONDS)
        return outcome

    def _search(
        self,
        claim_specs: Sequence[ClaimSpec],
        requests: Sequence[RequestOptions],
        node: Occupancy,
        effort: SearchEffort,
    ) -> Allocation | Unsatisfiable | SearchGivenUp:
        quota, quick = effort.quota, quick_steps(self._most_steps, len(node.candidates.ids))
        steps = self._most_steps if quota else quick
        gave_up_before = self._given_up_requests and _hash_requests(requests) in self._given_up_requests
        digest = _digest(requests, node) if gave_up_before else None
        if (digest, steps) not in self._given_up:
            budget = SearchBudget(steps, effort.pause)
            with suppress(OutOfSteps):
                if (fit := find_fit(requests, SearchState(node.left, node.shared), budget)) is not None:
                    return _allocation(fit, len(claim_specs))
                unsatisfiable = Unsatisfiable(tuple(Diagnosis(requests, node, budget).reasons()))
                if quota and steps - budget.left > quick:
                    quota.charge((steps - budget.left) / steps)
                return unsatisfiable
        if len(self._given_up) >= _FAILURES_KEPT:
            self._given_up.clear()
            self._given_up_requests.clear()
        digest = digest or _digest(requests, node)
        self._given_up.add((digest, steps))
        self._given_up_requests.add(_hash_requests(requests))
        if quota:
            quota.charge_given_up(digest)
        return SearchGivenUp(refusals.too_hard([claim_spec.claim for claim_spec in claim_specs], steps))

    def candidates(self, pools: Sequence[Pool], reverse: bool = False) -> CandidateDevices:
        key = reverse, tuple([(pool.driver, pool.name) for pool in pools])
        candidates = self._candidates_by_node.get(key)
        if not candidates or not candidates.describes(pools):
            if len(self._candidates_by_node) >= _NODES_KEPT:
                self._candidates_by_node.clear()
            candidates = self._candidates_by_node[key] = CandidateDevices(pools, self._selectors, reverse)
        return candidates


def find_fit(
    requests: Sequence[RequestOptions], start: SearchState, budget: SearchBudget
) -> list[RequestChoice] | None:
    """Return one choice for each request, in order, or None if there is no fit.

    A brief plain search comes first, and is not charged to the budget. Then a fifth of the steps goes to the
    order as written, two fifths to other orders, and the rest to the order as written again. Raises
    OutOfSteps, and Refusal where the scheduler would.
    """
    with suppress(OutOfSteps):
        once_through = sum(request[0].count * len(request[0].free) for request in requests)
        brief = SearchBudget(min(once_through, _MAX_PLAIN_STEPS), budget.pause)
        return Search(requests, start, brief, plain=True).first_fit()
    as_written, fifth = Search(requests, start, budget), budget.left // 5
    try:
        with suppress(OutOfSteps):
            budget.reserve = 4 * fifth
            return as_written.first_fit()
        # The order must be kept where it decides what is allowed.
        if not any(
            option.may_refuse or option.subrequest.admin_access for request in requests for option in request
        ):
            with suppress(OutOfSteps):
                budget.reserve = 2 * fifth
                return _in_any_order(requests, start, budget)
    finally:
        budget.reserve = 0
    return as_written.first_fit()


def _in_any_order(
    requests: Sequence[RequestOptions], start: SearchState, budget: SearchBudget
) -> list[RequestChoice] | None:
    """Return a fit that packing finds, or a search that takes the most demanding requests first."""
    if can_pack(best := [request[0] for request in requests]):
        fit = pack(best, start, budget)
        if fit or all(len(request) == 1 for request in requests):
            return fit
    order = _most_demanding_first(requests)
    if order == sorted(order):
        raise OutOfSteps  # The first search has already got further in this order.
    fit = Search([requests[position] for position in order], start, budget).first_fit()
    return fit and [fit[order.index(position)] for position in range(len(requests))]


def _most_demanding_first(requests: Sequence[RequestOptions]) -> list[int]:
    """Return the positions of the requests, in an order that depends only on what they ask for."""
    ranks = [max(map(_rank, request)) for request in requests]
    by_rank = sorted(range(len(requests)), key=ranks.__getitem__)
    claims = [requests[position][0].claim_index for position in by_rank]
    # A search fills one claim at a time.
    return sorted(by_rank, key=lambda position: claims.index(requests[position][0].claim_index))


def _rank(option: RequestOption) -> _Rank:
    """Rank large devices first, since small ones fit in the gaps, and then options with the least choice."""
    candidates = option.candidates

    def size(device: int) -> float:
        cost = candidates.counters.get(device, ()) + option.eligibility.costs.get(device, ())
        return sum(amount / max(candidates.consumables.totals[consumable], 1) for consumable, amount in cost)

    smallest = min(map(size, option.free), default=0)
    return -smallest, len(option.free) - option.count, -len(option.constraints), tuple(sorted(option.free))


def _hash_requests(requests: Sequence[RequestOptions]) -> int:
    asked = [
        (it.subrequest.selectors, it.subrequest.count, len(it.constraints))
        for request in requests
        for it in request
    ]
    return hash(tuple(asked))


def _digest(requests: Sequence[RequestOptions], node: Occupancy) -> bytes:
    """Digest all that a search reads, and no name, so that a fleet of identical nodes costs one search."""
    candidates, numbers = node.candidates, dict[Hashable, int]()
    consumables = node.left, candidates.consumables.totals, candidates.consumables.kinds, candidates.counters
    digest = sha256(repr((consumables, sorted(node.shared), sorted(candidates.shareable))).encode())
    for constraint in constraints_in(option.constraints for request in requests for option in request):
        values = {
            n: [numbers.setdefault(it, len(numbers)) for it in own] for n, own in constraint.values.items()
        }
        digest.update(repr((constraint.rank, constraint.spec.distinct, values)).encode())
    options = ((position, option) for position, request in enumerate(requests) for option in request)
    for position, option in options:
        asked = (
            position,
            option.claim_index,
            option.subrequest.count,
            option.subrequest.admin_access,
            [it.rank for it in option.constraints],
        )
        found = (
            sorted(option.suited),
            sorted(option.free),
            sorted(option.selector_result.faults),
            option.eligibility.costs,
        )
        digest.update(repr((asked, found)).encode())
    return digest.digest()


def _allocation(fit: Sequence[RequestChoice], claim_count: int) -> Allocation:
    results: list[list[AllocatedDevice]] = [[] for _ in range(claim_count)]
    for option, devices, _ in fit:
        results[option.claim_index] += (_result(option, device) for device in devices)
    return Allocation(tuple(map(tuple, results)))


def _result(option: RequestOption, device: int) -> AllocatedDevice:
    subrequest, share = option.subrequest, option.eligibility.shares.get(device)
    result = AllocatedDevice(
        subrequest.name,
        *option.candidates.ids[device],
        admin_access=subrequest.admin_access,
        consumed=share,
        tolerations=subrequest.tolerations,
    )
    if conditions := option.candidates.conditions.get(device):
        return DeviceWithBindingConditions(
            **vars(result), binding_conditions=conditions[0], binding_failure_conditions=conditions[1]
        )
    return result
