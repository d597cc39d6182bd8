"""Quick proofs that a search cannot succeed.

Every test here leaves some conditions out, so it may miss a dead end but never rules out a solution.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cache, reduce
from operator import and_
from typing import NamedTuple

from core.scheduling.allocator.candidates import CandidateDevices
from core.scheduling.allocator.counters import ConsumableKind
from core.scheduling.allocator.options import (
    BoundConstraint,
    RequestOption,
    RequestOptions,
    SearchState,
    constraints_in,
)

# MERGED: Quick proofs that a search cannot succeed.
# MERGED: Every test here leaves some conditions out, so it may miss a dead end but never rules out a solution.


class MinimumNeed(NamedTuple):
    """The least that a request will take, whichever of its options is chosen."""

    wanted: int
    among: frozenset[Hashable]
    rules: frozenset[BoundConstraint]
    claim_spec: int
    admin_access: bool
    cost: Counter[ConsumableKind]
    """Of each device."""


def need_of(slot: RequestOptions, search_state: SearchState) -> MinimumNeed:
    offers = {option: search_state.facing(option).open_to(option) for option in slot}
    viable = [option for option in slot if len(offers[option]) >= option.count] or slot
    return MinimumNeed(
        min(option.count for option in viable),
        frozenset().union(*(offers[option] for option in viable)),
        frozenset(viable[0].rules).intersection(*(option.rules for option in viable)),
        slot[0].claim_spec,
        any(option.subrequest.admin_access for option in viable),
        reduce(and_, (option.least_cost for option in viable)),
    )


def rest_of(option: RequestOption, wanted: int, among: frozenset[int]) -> MinimumNeed:
    rules = frozenset(option.rules)
    return MinimumNeed(
        wanted, among, rules, option.claim_spec, option.subrequest.admin_access, option.least_cost
    )


def is_hopeless(
    needs: Sequence[MinimumNeed],
    search_state: SearchState,
    catalog: CandidateDevices,
    spend: Callable[[int], None],
) -> bool:
    def short(group: Sequence[MinimumNeed]) -> bool:
        spend(sum(need.wanted + (len(need.among) if search_state.left else 0) for need in group))
        return bool(crowd(group, catalog.shareable) or overdrawn(group, search_state.left, catalog))

    def breaks(rule: BoundConstraint) -> bool:
        spend(len(rule.values))
        bound = [need for need in needs if rule in need.rules]
        if rule.constraint.distinct:
            spend(sum(need.wanted for need in bound))
            return bool(crowd([_as_values(need, rule) for need in bound], frozenset()))
        roomy = (g for g in _groups(rule) if all(len(need.among & g) >= need.wanted for need in bound))
        # Alone, the bound needs cannot count on the supplies that only the others reach.
        parties = [bound, needs] if search_state.left and len(bound) < len(needs) else [needs]
        return all(any(short(_within(group, party, rule)) for party in parties) for group in roomy)

    return short(needs) or any(map(breaks, constraints_in(need.rules for need in needs)))


def overdrawn(
    needs: Sequence[MinimumNeed], left: Sequence[int], catalog: CandidateDevices
) -> set[ConsumableKind]:
    """The kinds of supply that the needs want more of than is left on all the devices open to them."""
    wanted: Counter[ConsumableKind] = Counter()
    within_reach: set[int] = set()
    for need in (need for need in needs if need.cost):
        wanted.update({kind: amount * need.wanted for kind, amount in need.cost.items()})
        within_reach.update(*(catalog.draws_on[device] for device in need.among))
    for consumable in within_reach:
        wanted[catalog.consumables.kinds[consumable]] -= max(left[consumable], 0)
    return set(+wanted)


def crowd(needs: Sequence[MinimumNeed], shareable: frozenset[int]) -> list[int]:
    """The places of some needs that want more devices between them than suit them, if there are any."""
    if shareable:
        needs = [_exclusive_part(need, shareable) for need in needs]
    rivals = [[place for place, need in enumerate(needs) if not need.admin_access]]
    # Admin access competes only within its own claim.
    for claim_spec in sorted({need.claim_spec for need in needs if need.admin_access}):
        rivals.append([place for place, need in enumerate(needs) if need.claim_spec == claim_spec])
    return next((found for places in rivals if (found := _unmatched(needs, places))), [])


def _unmatched(needs: Sequence[MinimumNeed], places: list[int]) -> list[int]:
    """Bipartite matching. When a need cannot be served, those asked to make room for it are the crowd."""
    owners: dict[Hashable, int] = {}

    def serve(place: int, asked: set[int]) -> bool:
        asked.add(place)
        for item in needs[place].among.difference(owners) or needs[place].among:
            if item not in owners or (owners[item] not in asked and serve(owners[item], asked)):
                owners[item] = place
                return True
        return False

    for place in places:
        for _ in range(needs[place].wanted):
            if not serve(place, asked := set[int]()):
                return sorted(asked)
    return []


def _exclusive_part(need: MinimumNeed, shareable: frozenset[int]) -> MinimumNeed:
    """A shareable device may serve every need, once each."""
    return need._replace(wanted=need.wanted - len(need.among & shareable), among=need.among - shareable)


def _as_values(need: MinimumNeed, rule: BoundConstraint) -> MinimumNeed:
    lists = (values for device, values in rule.values.items() if device in need.among)
    return need._replace(among=frozenset().union(*lists))


def _groups(rule: BoundConstraint) -> list[set[int]]:
    groups = defaultdict(set)
    for device, values in rule.values.items():
        for value in values:
            groups[value].add(device)
    return list(groups.values())


def _within(group: set[int], needs: Sequence[MinimumNeed], rule: BoundConstraint) -> list[MinimumNeed]:
    return [need._replace(among=need.among & group) if rule in need.rules else need for need in needs]


# MERGED: Tells when two devices are interchangeable, so that a search need try only the first.
# MERGED: Devices that share counters stand and fall together, so whole families are compared: the second partition
# MERGED: of one idle GPU is the twin of the second partition of another.


Family = tuple[int, ...]


class _Build(NamedTuple):
    shape: int
    """Equal for families that no option can tell apart while they are idle."""
    consumables: tuple[int, ...]
    values: tuple[tuple[BoundConstraint, Hashable], ...]
    """Those that no other family has, such as the GPU's UUID."""


class DeviceSymmetry:
    def __init__(self, options: Sequence[RequestOption]) -> None:
        self._options = options
        self._shapes: dict[Hashable, int] = {}
        self._builds: dict[Family, _Build] = {}
        self._homes: defaultdict[tuple[BoundConstraint, Hashable], set[int]] = defaultdict(set)
        for rule in constraints_in(option.rules for option in options):
            for device, values in rule.values.items():
                for value in values:
                    self._homes[rule, value].add(device)

    def likeness(self, search_state: SearchState, chosen: Sequence[int]) -> Callable[[int], Hashable]:
        """Equal for twins, once the request at hand has these devices."""
        families = self._options[0].catalog.families
        marks = search_state.taken, search_state.shared, search_state.own, frozenset(chosen)

        @cache
        def state(family: Family) -> Hashable:
            shape, consumables, values = self._builds.get(family) or self._build(family)
            marked = (frozenset(map(family.index, mark.intersection(family))) for mark in marks)
            return (
                shape,
                *marked,
                *(search_state.left[s] for s in consumables),
                *(v in search_state.seen for v in values),
            )

        return lambda device: (state(families[device]), families[device].index(device))

    def _build(self, family: Family) -> _Build:
        """Numbers the family's own supplies and values as they come up, since their names do not matter."""
        consumables: dict[int, int] = {}
        values: dict[tuple[BoundConstraint, Hashable], int] = {}
        members = frozenset(family)

        def value(rule: BoundConstraint, device: int) -> Hashable:
            keys = [(rule, each) for each in rule.values.get(device, ())]
            return tuple(
                [values.setdefault(k, len(values)) if self._homes[k] <= members else k for k in keys]
            )

        def view(option: RequestOption, device: int) -> Hashable:
            if device not in option.free:
                return None
            if option.all_under_rules:
                return device  # Order decides whether it first meets a device in use or a broken constraint.
            costs = option.catalog.counters.get(device, ()), option.terms.costs.get(device, ())
            return (
                device in option.selector_result.faults,
                device in option.catalog.shareable,
                *(tuple((consumables.setdefault(s, len(consumables)), n) for s, n in cost) for cost in costs),
                *(value(rule, device) for rule in option.rules),
            )

        views = tuple(view(option, device) for device in family for option in self._options)
        shape = self._shapes.setdefault(views, len(self._shapes))
        return self._builds.setdefault(family, _Build(shape, tuple(consumables), tuple(values)))
