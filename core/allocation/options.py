"""A pod's requests, set against one node: for each ask, the devices it could have and how many it needs."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import and_

from core.allocation import refusals
from core.allocation.catalog import Catalog, Terms
from core.allocation.occupancy import Occupancy
from core.allocation.requests import MOST_DEVICES, Ask, Constraint, Demand, DeviceClass
from core.allocation.sieve import Allowance, Sieve
from core.allocation.supplies import Kind, covers
from core.allocation.wording import name_claim
from core.problems import Refusal, refusal


@dataclass(frozen=True, eq=False, slots=True)
class Rule:
    """One claim's constraint, with the values that each device has for it: one, or those of a list."""

    rank: tuple[int, int]
    """The place of its claim among the pod's, and its own within the claim."""
    claim: str
    constraint: Constraint
    values: Mapping[int, tuple[Hashable, ...]]


@dataclass(frozen=True, eq=False)
class Option:
    demand: int
    """The place of its claim among the pod's."""
    claim: str
    ask: Ask
    device_class: DeviceClass
    catalog: Catalog
    sieve: Sieve
    terms: Terms
    suited: frozenset[int]
    """The devices that match and have the capacity, which is what `All` means."""
    free: frozenset[int]
    """The devices it could have, were it the only request and without constraints."""
    rules: tuple[Rule, ...]

    @property
    def count(self) -> int:
        return self.ask.count or max(len(self.suited), 1)  # All of nothing is not enough.

    @cached_property
    def least_cost(self) -> Counter[Kind]:
        """What any one device takes, at the least. Shares may find their counters already paid for."""
        catalog, costs = self.catalog, set()
        for device in self.free:
            cost = self.terms.costs.get(device, catalog.counters.get(device, ()))
            costs.add(tuple((catalog.supplies.kinds[supply], amount) for supply, amount in cost))
        return reduce(and_, [Counter(dict(cost)) for cost in costs] or [Counter()])

    @property
    def all_under_rules(self) -> bool:
        return self.ask.count is None and bool(self.rules)

    @property
    def may_refuse(self) -> bool:
        """Whether trying it can end in a Refusal, which no shortcut may then skip."""
        return self.all_under_rules or not self.free.isdisjoint(self.sieve.faults)

    def selector(self, place: int) -> tuple[str, str | None]:
        """The expression at this place in the sieve's chain, and its class, unless it is the ask's own."""
        inherited = self.device_class.selectors
        if place < len(inherited):
            return inherited[place], self.device_class.name
        return self.ask.selectors[place - len(inherited)], None

    def fault(self, device: int) -> Refusal:
        place, problem = self.sieve.faults[device]
        return refusals.bad_selector(self.claim, self.ask, *self.selector(place), problem)


Slot = tuple[Option, ...]
"""One request: its options, best first."""


def lay_out(
    demands: Sequence[Demand], classes: Mapping[str, DeviceClass], node: Occupancy, allowance: Allowance
) -> list[Slot]:
    """Raises OutOfTime, and Refusal for what the scheduler refuses before it starts to search."""
    catalog = node.catalog

    def option(number: int, claim: str, ask: Ask, rules: list[Rule]) -> Option:
        if not (device_class := classes.get(ask.device_class)):
            raise refusals.class_not_found(claim, ask, classes)
        if device_class.unsupported:
            raise refusals.unsupported(f"The DeviceClass {device_class.name}", device_class.unsupported)
        allowance.pause()
        sieve = catalog.sift(device_class.selectors + ask.selectors, allowance)
        terms = catalog.terms(ask.capacity, ask.tolerations)
        suited, free = _candidates(sieve, terms, node)
        if not ask.admin_access:
            free -= node.held
        binding = tuple(rule for rule in rules if rule.constraint.covers(ask))
        return Option(number, claim, ask, device_class, catalog, sieve, terms, suited, free, binding)

    slots: list[Slot] = []
    for number, demand in enumerate(demands):
        if demand.unsupported:
            raise refusals.unsupported(name_claim(demand.claim), demand.unsupported)
        if demand.fault:
            raise refusal(demand.fault)
        rules = [
            Rule((number, place), demand.claim, constraint, catalog.values(constraint.attribute))
            for place, constraint in enumerate(demand.constraints)
        ]
        own = [
            tuple([option(number, demand.claim, ask, rules) for ask in request.alternatives])
            for request in demand.requests
        ]
        _vet(demand.claim, own)
        slots += own
    return slots


def rules_in(groups: Iterable[Iterable[Rule]]) -> list[Rule]:
    """Each once, in the order written."""
    return sorted({rule for group in groups for rule in group}, key=lambda rule: rule.rank)


def _candidates(sieve: Sieve, terms: Terms, node: Occupancy) -> tuple[frozenset[int], frozenset[int]]:
    """The devices that suit, and those of them that only a holder could keep from the ask."""
    counters = node.catalog.counters
    full = [d for d in sieve.passed.intersection(terms.costs) if not covers(node.left, terms.costs[d])]
    suited = sieve.passed.difference(terms.unable, full)
    blocked = [d for d in suited.intersection(counters) - node.shared if not covers(node.left, counters[d])]
    # A selector fails before anything else is looked at.
    free = suited.difference(terms.tainted, blocked).union(sieve.faults)
    return suited, free.difference(node.catalog.unsupported)


def _vet(claim: str, slots: list[Slot]) -> None:
    fewest, by_all = 0, False
    for slot in slots:
        for option in (option for option in slot if option.ask.count is None):
            if option.catalog.unusable:
                raise refusals.all_of_unusable_pool(claim, option.ask, option.catalog.unusable[0])
            if option.sieve.faults:
                raise option.fault(min(option.sieve.faults))
        count, is_all = min((it.ask.count or len(it.suited), it.ask.count is None) for it in slot)
        fewest, by_all = fewest + count, by_all or (is_all and count > 0)
    if fewest > MOST_DEVICES:
        raise refusals.too_many_devices(claim, fewest, by_all)
