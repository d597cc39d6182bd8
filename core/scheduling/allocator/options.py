"""Sets a pod's requests against one node, and says which devices each may take next in a search."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import and_
from typing import NamedTuple

from core.errors import Refusal, refusal
from core.model.claim_spec import MAX_DEVICES, ClaimSpec, DeviceClass, DeviceConstraint, SubRequest
from core.scheduling.allocator import refusals
from core.scheduling.allocator.candidates import CandidateDevices, DeviceEligibility, Occupancy
from core.scheduling.allocator.counters import ConsumableKind, Cost, covers, subtract
from core.scheduling.allocator.selector_cache import SelectorBudget, SelectorResult
from core.scheduling.allocator.shortage import name_claim


@dataclass(frozen=True, eq=False, slots=True)
class BoundConstraint:
    """One constraint of a claim, with each device's values for its attribute: one, or those of a list."""

    rank: tuple[int, int]
    """The rank is its claim's position among the pod's claims, and then its own within the claim."""
    claim: str
    spec: DeviceConstraint
    values: Mapping[int, tuple[Hashable, ...]]


@dataclass(frozen=True, eq=False)
class RequestOption:
    """One subrequest, with the devices of one node that it could have and how many it needs.

    A request without `firstAvailable` has a single option.
    """

    claim_index: int
    """This is its claim's position among the pod's claims."""
    claim: str
    subrequest: SubRequest
    device_class: DeviceClass
    candidates: CandidateDevices
    selector_result: SelectorResult
    eligibility: DeviceEligibility
    suited: frozenset[int]
    """These devices match and have the capacity, so they are what `allocationMode: All` takes."""
    free: frozenset[int]
    """It could have these devices if it were the only request and had no constraints."""
    constraints: tuple[BoundConstraint, ...]

    @property
    def count(self) -> int:
        return self.subrequest.count or max(len(self.suited), 1)  # `All` needs at least one device.

    @cached_property
    def least_cost(self) -> Counter[ConsumableKind]:
        """Any one device takes at least this much.

        Counters are left out for a share, since they may be charged already.
        """
        candidates, costs = self.candidates, set()
        for device in self.free:
            cost = self.eligibility.costs.get(device, candidates.counters.get(device, ()))
            costs.add(tuple((candidates.consumables.kinds[number], amount) for number, amount in cost))
        return reduce(and_, [Counter(dict(cost)) for cost in costs] or [Counter()])

    @property
    def is_constrained_all(self) -> bool:
        return self.subrequest.count is None and bool(self.constraints)

    @property
    def may_refuse(self) -> bool:
        """It is true if trying the option can end in a Refusal, which no shortcut may then skip."""
        return self.is_constrained_all or not self.free.isdisjoint(self.selector_result.faults)

    def selector(self, position: int) -> tuple[str, str | None]:
        """Return the expression at this position in the chain, and its class unless it is the request's."""
        inherited = self.device_class.selectors
        if position < len(inherited):
            return inherited[position], self.device_class.name
        return self.subrequest.selectors[position - len(inherited)], None

    def fault(self, device: int) -> Refusal:
        """Return the refusal for the selector that failed on this device."""
        position, problem = self.selector_result.faults[device]
        return refusals.bad_selector(self.claim, self.subrequest, *self.selector(position), problem)


RequestOptions = tuple[RequestOption, ...]
"""These are the options of one request, in order of preference."""


class SearchState(NamedTuple):
    """All that the devices picked so far mean for the requests still to come.

    It is the one place that says whether a device may be added, so a new kind of limit belongs here. A limit
    must never allow again what it once refused, and may read from a device only what `DeviceSymmetry`
    compares.
    """

    left: tuple[int, ...]
    """This much is left of each consumable. As in the scheduler, the pod's admin access draws on it too."""
    shared: frozenset[int]
    """Some claim has a share of each of these devices, so their counters are charged already."""
    taken: frozenset[int] = frozenset()
    """The pod has picked these devices, which are not shareable."""
    claim_index: int = 0
    """This is the claim being filled. The fields below are about that claim alone."""
    results: int = 0
    own: frozenset[int] = frozenset()
    seen: frozenset[tuple[BoundConstraint, Hashable]] = frozenset()
    """A distinctAttribute has every value so far here, and a matchAttribute those that all devices share."""

    def for_claim_of(self, option: RequestOption) -> "SearchState":
        """Return the state as this option sees it: a new claim starts with no devices and no values."""
        if option.claim_index == self.claim_index:
            return self
        return SearchState(self.left, self.shared, self.taken, option.claim_index)

    def unused(self, option: RequestOption) -> frozenset[int]:
        # As in the scheduler, a device picked for admin access is closed to later ordinary requests.
        return option.free - (self.own if option.subrequest.admin_access else self.taken)

    def has_counters(self, option: RequestOption, device: int) -> bool:
        return covers(self.left, self._counters(option, device))

    def has_capacity(self, option: RequestOption, device: int) -> bool:
        return covers(self.left, option.eligibility.costs.get(device, ()))

    def broken_constraint(self, option: RequestOption, device: int) -> BoundConstraint | None:
        return next((it for it in option.constraints if not self._satisfies(it, device)), None)

    def admits(self, option: RequestOption, device: int) -> bool:
        """Return whether the constraints, counters and capacities allow a device that is unused."""
        if option.constraints and self.broken_constraint(option, device):
            return False
        return not self.left or (self.has_counters(option, device) and self.has_capacity(option, device))

    def available_to(self, option: RequestOption) -> frozenset[int]:
        unused = self.unused(option)
        if option.constraints or self.left:
            return frozenset(device for device in unused if self.admits(option, device))
        return unused

    def with_device(self, option: RequestOption, device: int) -> "SearchState":
        left = subtract(self.left, self._counters(option, device) + option.eligibility.costs.get(device, ()))
        seen = self.seen
        for constraint in option.constraints:
            values = {(constraint, value) for value in constraint.values[device]}
            common = set() if constraint.spec.distinct else {each for each in seen if each[0] is constraint}
            seen = seen - (common - values) if common else seen | values
        shared, taken, own = self.shared, self.taken, self.own
        if device in option.candidates.shareable:
            shared |= {device}
        else:
            taken, own = taken | {device}, own | {device}
        return SearchState(left, shared, taken, self.claim_index, self.results + 1, own, seen)

    def _counters(self, option: RequestOption, device: int) -> Cost:
        return () if device in self.shared else option.candidates.counters.get(device, ())

    def _satisfies(self, constraint: BoundConstraint, device: int) -> bool:
        if device not in constraint.values:
            return False
        if any((constraint, value) in self.seen for value in constraint.values[device]):
            return not constraint.spec.distinct
        return constraint.spec.distinct or all(bound is not constraint for bound, _ in self.seen)


def request_options(
    claim_specs: Sequence[ClaimSpec],
    classes: Mapping[str, DeviceClass],
    node: Occupancy,
    selector_budget: SelectorBudget,
) -> list[RequestOptions]:
    """Return the options of every request of the claims, in order.

    Raises SelectorBudgetExceeded, and Refusal for what the scheduler refuses before it starts to search.
    """
    candidates = node.candidates

    def option(
        number: int, claim: str, subrequest: SubRequest, constraints: list[BoundConstraint]
    ) -> RequestOption:
        if not (device_class := classes.get(subrequest.device_class)):
            raise refusals.class_not_found(claim, subrequest, classes)
        if device_class.unsupported:
            raise refusals.unsupported(f"The DeviceClass {device_class.name}", device_class.unsupported)
        selector_budget.pause()
        selector_result = candidates.evaluate(device_class.selectors + subrequest.selectors, selector_budget)
        eligibility = candidates.eligibility(subrequest.capacity, subrequest.tolerations)
        suited, free = _suited_and_free(selector_result, eligibility, node)
        if not subrequest.admin_access:
            free -= node.held
        binding = tuple(constraint for constraint in constraints if constraint.spec.covers(subrequest))
        return RequestOption(
            number,
            claim,
            subrequest,
            device_class,
            candidates,
            selector_result,
            eligibility,
            suited,
            free,
            binding,
        )

    requests: list[RequestOptions] = []
    for number, claim_spec in enumerate(claim_specs):
        if claim_spec.unsupported:
            raise refusals.unsupported(name_claim(claim_spec.claim), claim_spec.unsupported)
        if claim_spec.fault:
            raise refusal(claim_spec.fault)
        constraints = [
            BoundConstraint((number, position), claim_spec.claim, spec, candidates.values(spec.attribute))
            for position, spec in enumerate(claim_spec.constraints)
        ]
        own = [
            tuple([option(number, claim_spec.claim, it, constraints) for it in request.alternatives])
            for request in claim_spec.requests
        ]
        _validate_claim(claim_spec.claim, own)
        requests += own
    return requests


def constraints_in(groups: Iterable[Iterable[BoundConstraint]]) -> list[BoundConstraint]:
    """Return each constraint once, in the order written."""
    return sorted({constraint for group in groups for constraint in group}, key=lambda it: it.rank)


def _suited_and_free(
    selector_result: SelectorResult, eligibility: DeviceEligibility, node: Occupancy
) -> tuple[frozenset[int], frozenset[int]]:
    """Return the devices that suit a subrequest, and those of them that only a holder could keep from it."""
    counters = node.candidates.counters
    full = [
        d
        for d in selector_result.passed.intersection(eligibility.costs)
        if not covers(node.left, eligibility.costs[d])
    ]
    suited = selector_result.passed.difference(eligibility.unable, full)
    blocked = [d for d in suited.intersection(counters) - node.shared if not covers(node.left, counters[d])]
    # The scheduler evaluates selectors first, so the search must reach a device on which one fails.
    free = suited.difference(eligibility.tainted, blocked).union(selector_result.faults)
    return suited, free.difference(node.candidates.unsupported)


def _validate_claim(claim: str, requests: list[RequestOptions]) -> None:
    """Raise Refusal if `All` cannot be worked out for the claim, or if it needs too many devices."""
    fewest, by_all = 0, False
    for request in requests:
        for option in (option for option in request if option.subrequest.count is None):
            if option.candidates.unusable:
                raise refusals.all_of_unusable_pool(claim, option.subrequest, option.candidates.unusable[0])
            if option.selector_result.faults:
                raise option.fault(min(option.selector_result.faults))
        count, is_all = min(
            (it.subrequest.count or len(it.suited), it.subrequest.count is None) for it in request
        )
        fewest, by_all = fewest + count, by_all or (is_all and count > 0)
    if fewest > MAX_DEVICES:
        raise refusals.too_many_devices(claim, fewest, by_all)
