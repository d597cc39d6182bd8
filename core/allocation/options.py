"""A pod's requests, set against one node: for each ask, the devices it could have and how many it needs."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from core.allocation import refusals
from core.allocation.catalog import Catalog, Sieve
from core.allocation.requests import MOST_DEVICES, Ask, Constraint, Demand, DeviceClass
from core.problems import Refusal


@dataclass(frozen=True, eq=False, slots=True)
class Rule:
    """One claim's constraint, with the value that each device has for it."""

    rank: tuple[int, int]
    """The place of its claim among the pod's, and its own within the claim."""
    claim: str
    constraint: Constraint
    values: Mapping[int, Hashable]


@dataclass(frozen=True, eq=False, slots=True)
class Option:
    demand: int
    """The place of its claim among the pod's."""
    claim: str
    ask: Ask
    device_class: DeviceClass
    sieve: Sieve
    count: int
    free: frozenset[int]
    """The devices it could have, were it the only request and without constraints."""
    rules: tuple[Rule, ...]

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
    demands: Sequence[Demand], classes: Mapping[str, DeviceClass], catalog: Catalog, held: frozenset[int]
) -> list[Slot]:
    """Raises Refusal for what the scheduler refuses before it starts to search."""

    def option(number: int, claim: str, ask: Ask, rules: list[Rule]) -> Option:
        if not (device_class := classes.get(ask.device_class)):
            raise refusals.class_not_found(claim, ask, classes)
        sieve = catalog.sift(device_class.selectors + ask.selectors)
        # All of nothing is not enough.
        count = max(len(sieve.passed), 1) if ask.count is None else ask.count
        free = sieve.passed if ask.admin_access else sieve.passed - held
        binding = tuple(rule for rule in rules if rule.constraint.covers(ask))
        return Option(number, claim, ask, device_class, sieve, count, free, binding)

    slots: list[Slot] = []
    for number, demand in enumerate(demands):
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


def _vet(claim: str, slots: list[Slot]) -> None:
    fewest = 0
    for slot in slots:
        for option in slot:
            if option.ask.count is None and option.sieve.faults:
                raise option.fault(min(option.sieve.faults))
        fewest += min(option.count if option.ask.count else len(option.sieve.passed) for option in slot)
    if fewest > MOST_DEVICES:
        raise refusals.too_many_devices(claim, fewest)
