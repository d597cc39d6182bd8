"""A pod's requests, set against one node: for each ask, the devices it could have and how many it needs."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import and_
from typing import NamedTuple

from core.errors import Refusal, refusal
from core.model.claim_spec import MOST_DEVICES, ClaimSpec, DeviceClass, DeviceConstraint, SubRequest
from core.scheduling.allocator import refusals
from core.scheduling.allocator.candidates import CandidateDevices, DeviceEligibility, Occupancy
from core.scheduling.allocator.counters import ConsumableKind, Cost, covers, less
from core.scheduling.allocator.selector_cache import SelectorBudget, SelectorResult
from core.scheduling.allocator.shortage import name_claim

# MERGED: A pod's requests, set against one node: for each ask, the devices it could have and how many it needs.


@dataclass(frozen=True, eq=False, slots=True)
class BoundConstraint:
    """One claim's constraint, with the values that each device has for it: one, or those of a list."""

    rank: tuple[int, int]
    """The place of its claim among the pod's, and its own within the claim."""
    claim: str
    constraint: DeviceConstraint
    values: Mapping[int, tuple[Hashable, ...]]


@dataclass(frozen=True, eq=False)
class RequestOption:
    claim_spec: int
    """The place of its claim among the pod's."""
    claim: str
    subrequest: SubRequest
    device_class: DeviceClass
    catalog: CandidateDevices
    selector_result: SelectorResult
    terms: DeviceEligibility
    suited: frozenset[int]
    """The devices that match and have the capacity, which is what `All` means."""
    free: frozenset[int]
    """The devices it could have, were it the only request and without constraints."""
    rules: tuple[BoundConstraint, ...]

    @property
    def count(self) -> int:
        return self.subrequest.count or max(len(self.suited), 1)  # All of nothing is not enough.

    @cached_property
    def least_cost(self) -> Counter[ConsumableKind]:
        """What any one device takes, at the least. Shares may find their counters already paid for."""
        catalog, costs = self.catalog, set()
        for device in self.free:
            cost = self.terms.costs.get(device, catalog.counters.get(device, ()))
            costs.add(tuple((catalog.consumables.kinds[consumable], amount) for consumable, amount in cost))
        return reduce(and_, [Counter(dict(cost)) for cost in costs] or [Counter()])

    @property
    def all_under_rules(self) -> bool:
        return self.subrequest.count is None and bool(self.rules)

    @property
    def may_refuse(self) -> bool:
        """Whether trying it can end in a Refusal, which no shortcut may then skip."""
        return self.all_under_rules or not self.free.isdisjoint(self.selector_result.faults)

    def selector(self, place: int) -> tuple[str, str | None]:
        """The expression at this place in the sieve's chain, and its class, unless it is the ask's own."""
        inherited = self.device_class.selectors
        if place < len(inherited):
            return inherited[place], self.device_class.name
        return self.subrequest.selectors[place - len(inherited)], None

    def fault(self, device: int) -> Refusal:
        place, problem = self.selector_result.faults[device]
        return refusals.bad_selector(self.claim, self.subrequest, *self.selector(place), problem)


RequestOptions = tuple[RequestOption, ...]
"""One request: its options, best first."""


def request_options(
    claim_specs: Sequence[ClaimSpec],
    classes: Mapping[str, DeviceClass],
    node: Occupancy,
    allowance: SelectorBudget,
) -> list[RequestOptions]:
    """Raises OutOfTime, and Refusal for what the scheduler refuses before it starts to search."""
    catalog = node.catalog

    def option(
        number: int, claim: str, subrequest: SubRequest, rules: list[BoundConstraint]
    ) -> RequestOption:
        if not (device_class := classes.get(subrequest.device_class)):
            raise refusals.class_not_found(claim, subrequest, classes)
        if device_class.unsupported:
            raise refusals.unsupported(f"The DeviceClass {device_class.name}", device_class.unsupported)
        allowance.pause()
        selector_result = catalog.sift(device_class.selectors + subrequest.selectors, allowance)
        terms = catalog.terms(subrequest.capacity, subrequest.tolerations)
        suited, free = _candidates(selector_result, terms, node)
        if not subrequest.admin_access:
            free -= node.held
        binding = tuple(rule for rule in rules if rule.constraint.covers(subrequest))
        return RequestOption(
            number, claim, subrequest, device_class, catalog, selector_result, terms, suited, free, binding
        )

    slots: list[RequestOptions] = []
    for number, claim_spec in enumerate(claim_specs):
        if claim_spec.unsupported:
            raise refusals.unsupported(name_claim(claim_spec.claim), claim_spec.unsupported)
        if claim_spec.fault:
            raise refusal(claim_spec.fault)
        rules = [
            BoundConstraint(
                (number, place), claim_spec.claim, constraint, catalog.values(constraint.attribute)
            )
            for place, constraint in enumerate(claim_spec.constraints)
        ]
        own = [
            tuple(
                [option(number, claim_spec.claim, subrequest, rules) for subrequest in request.alternatives]
            )
            for request in claim_spec.requests
        ]
        _vet(claim_spec.claim, own)
        slots += own
    return slots


def constraints_in(groups: Iterable[Iterable[BoundConstraint]]) -> list[BoundConstraint]:
    """Each once, in the order written."""
    return sorted({rule for group in groups for rule in group}, key=lambda rule: rule.rank)


def _candidates(
    selector_result: SelectorResult, terms: DeviceEligibility, node: Occupancy
) -> tuple[frozenset[int], frozenset[int]]:
    """The devices that suit, and those of them that only a holder could keep from the ask."""
    counters = node.catalog.counters
    full = [
        d for d in selector_result.passed.intersection(terms.costs) if not covers(node.left, terms.costs[d])
    ]
    suited = selector_result.passed.difference(terms.unable, full)
    blocked = [d for d in suited.intersection(counters) - node.shared if not covers(node.left, counters[d])]
    # A selector fails before anything else is looked at.
    free = suited.difference(terms.tainted, blocked).union(selector_result.faults)
    return suited, free.difference(node.catalog.unsupported)


def _vet(claim: str, slots: list[RequestOptions]) -> None:
    fewest, by_all = 0, False
    for slot in slots:
        for option in (option for option in slot if option.subrequest.count is None):
            if option.catalog.unusable:
                raise refusals.all_of_unusable_pool(claim, option.subrequest, option.catalog.unusable[0])
            if option.selector_result.faults:
                raise option.fault(min(option.selector_result.faults))
        count, is_all = min(
            (it.subrequest.count or len(it.suited), it.subrequest.count is None) for it in slot
        )
        fewest, by_all = fewest + count, by_all or (is_all and count > 0)
    if fewest > MOST_DEVICES:
        raise refusals.too_many_devices(claim, fewest, by_all)


# MERGED: The state of a search, and the one place that says whether a device may be added to it.
# MERGED: A new kind of limit belongs here. It must never allow again what it once refused, and whatever it reads
# MERGED: from a device must be something that `Twins` compares.


class SearchState(NamedTuple):
    """All that the devices picked so far mean for the requests still to come."""

    left: tuple[int, ...]
    """Of each supply. As in the scheduler, the pod's picks for admin access draw on them too."""
    shared: frozenset[int]
    """The shareable devices that anyone has a share of. Their counters are paid for."""
    taken: frozenset[int] = frozenset()
    claim_spec: int = 0
    """The claim being filled. The fields below are about it alone."""
    results: int = 0
    own: frozenset[int] = frozenset()
    seen: frozenset[tuple[BoundConstraint, Hashable]] = frozenset()
    """For a distinct rule, every value so far. For any other, those that all its devices have."""

    def facing(self, option: RequestOption) -> "SearchState":
        """The state as this option sees it: a new claim starts with no devices and no values."""
        if option.claim_spec == self.claim_spec:
            return self
        return SearchState(self.left, self.shared, self.taken, option.claim_spec)

    def unused(self, option: RequestOption) -> frozenset[int]:
        # As in the scheduler, a device picked for admin access is closed to the pod's later ordinary asks.
        return option.free - (self.own if option.subrequest.admin_access else self.taken)

    def has_counters(self, option: RequestOption, device: int) -> bool:
        return covers(self.left, self._counters(option, device))

    def has_capacity(self, option: RequestOption, device: int) -> bool:
        return covers(self.left, option.terms.costs.get(device, ()))

    def broken_rule(self, option: RequestOption, device: int) -> BoundConstraint | None:
        return next((rule for rule in option.rules if not self._keeps(rule, device)), None)

    def admits(self, option: RequestOption, device: int) -> bool:
        """For a device that is unused."""
        if option.rules and self.broken_rule(option, device):
            return False
        return not self.left or (self.has_counters(option, device) and self.has_capacity(option, device))

    def open_to(self, option: RequestOption) -> frozenset[int]:
        unused = self.unused(option)
        return frozenset(d for d in unused if self.admits(option, d)) if option.rules or self.left else unused

    def plus(self, option: RequestOption, device: int) -> "SearchState":
        left = less(self.left, self._counters(option, device) + option.terms.costs.get(device, ()))
        seen = self.seen
        for rule in option.rules:
            values = {(rule, value) for value in rule.values[device]}
            common = set() if rule.constraint.distinct else {each for each in seen if each[0] is rule}
            seen = seen - (common - values) if common else seen | values
        shared, taken, own = self.shared, self.taken, self.own
        if device in option.catalog.shareable:
            shared |= {device}
        else:
            taken, own = taken | {device}, own | {device}
        return SearchState(left, shared, taken, self.claim_spec, self.results + 1, own, seen)

    def _counters(self, option: RequestOption, device: int) -> Cost:
        return () if device in self.shared else option.catalog.counters.get(device, ())

    def _keeps(self, rule: BoundConstraint, device: int) -> bool:
        if device not in rule.values:
            return False
        if any((rule, value) in self.seen for value in rule.values[device]):
            return not rule.constraint.distinct
        return rule.constraint.distinct or all(bound is not rule for bound, _ in self.seen)
