"""Cuts a search short, by proving that a state cannot succeed and by finding interchangeable devices.

Every proof here leaves some conditions out, so it may miss a dead end but never rules out a solution.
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

Family = tuple[int, ...]
"""A family is the devices that shared counters tie together, as in `CandidateDevices.families`."""


class MinimumNeed(NamedTuple):
    """The least that a request will take, whichever of its options is chosen."""

    wanted: int
    among: frozenset[Hashable]
    """It chooses among these devices or, for a distinctAttribute, these values."""
    constraints: frozenset[BoundConstraint]
    claim_index: int
    admin_access: bool
    cost: Counter[ConsumableKind]
    """Each device costs at least this much."""


def minimum_need(request: RequestOptions, search_state: SearchState) -> MinimumNeed:
    available = {option: search_state.for_claim_of(option).available_to(option) for option in request}
    viable = [option for option in request if len(available[option]) >= option.count] or request
    return MinimumNeed(
        min(option.count for option in viable),
        frozenset().union(*(available[option] for option in viable)),
        frozenset(viable[0].constraints).intersection(*(option.constraints for option in viable)),
        request[0].claim_index,
        any(option.subrequest.admin_access for option in viable),
        reduce(and_, (option.least_cost for option in viable)),
    )


def remaining_need(option: RequestOption, wanted: int, among: frozenset[int]) -> MinimumNeed:
    """Return the need of an option that is partly filled."""
    constraints = frozenset(option.constraints)
    return MinimumNeed(
        wanted, among, constraints, option.claim_index, option.subrequest.admin_access, option.least_cost
    )


def is_hopeless(
    needs: Sequence[MinimumNeed],
    search_state: SearchState,
    candidates: CandidateDevices,
    spend: Callable[[int], None],
) -> bool:
    """Return True only if the needs certainly cannot all be met. `spend` is charged for the work."""

    def short(group: Sequence[MinimumNeed]) -> bool:
        spend(sum(need.wanted + (len(need.among) if search_state.left else 0) for need in group))
        return bool(
            contending_needs(group, candidates.shareable) or overdrawn(group, search_state.left, candidates)
        )

    def breaks(constraint: BoundConstraint) -> bool:
        spend(len(constraint.values))
        bound = [need for need in needs if constraint in need.constraints]
        if constraint.spec.distinct:
            spend(sum(need.wanted for need in bound))
            return bool(contending_needs([_as_values(need, constraint) for need in bound], frozenset()))
        roomy = (g for g in _groups(constraint) if all(len(need.among & g) >= need.wanted for need in bound))
        # Checked alone, the bound needs cannot count on consumables that only the others reach.
        subsets = [bound, needs] if search_state.left and len(bound) < len(needs) else [needs]
        return all(any(short(_within(group, subset, constraint)) for subset in subsets) for group in roomy)

    return short(needs) or any(map(breaks, constraints_in(need.constraints for need in needs)))


def overdrawn(
    needs: Sequence[MinimumNeed], left: Sequence[int], candidates: CandidateDevices
) -> set[ConsumableKind]:
    """Return the kinds of consumable that the needs want more of than is left on their devices."""
    wanted: Counter[ConsumableKind] = Counter()
    within_reach: set[int] = set()
    for need in (need for need in needs if need.cost):
        wanted.update({kind: amount * need.wanted for kind, amount in need.cost.items()})
        within_reach.update(*(candidates.draws_on[device] for device in need.among))
    for consumable in within_reach:
        wanted[candidates.consumables.kinds[consumable]] -= max(left[consumable], 0)
    return set(+wanted)  # Unary plus keeps the positive counts.


def contending_needs(needs: Sequence[MinimumNeed], shareable: frozenset[int]) -> list[int]:
    """Return the positions of some needs that together want more devices than suit them, if there are any."""
    if shareable:
        needs = [_exclusive_part(need, shareable) for need in needs]
    rivals = [[position for position, need in enumerate(needs) if not need.admin_access]]
    # Admin access competes only within its own claim.
    for claim_index in sorted({need.claim_index for need in needs if need.admin_access}):
        rivals.append([position for position, need in enumerate(needs) if need.claim_index == claim_index])
    return next((found for positions in rivals if (found := _unmatched(needs, positions))), [])


def _unmatched(needs: Sequence[MinimumNeed], positions: list[int]) -> list[int]:
    """Match needs to devices. If one cannot be served, return it and those asked to make room for it."""
    owners: dict[Hashable, int] = {}

    def serve(position: int, asked: set[int]) -> bool:
        asked.add(position)
        for item in needs[position].among.difference(owners) or needs[position].among:
            if item not in owners or (owners[item] not in asked and serve(owners[item], asked)):
                owners[item] = position
                return True
        return False

    for position in positions:
        for _ in range(needs[position].wanted):
            if not serve(position, asked := set[int]()):
                return sorted(asked)
    return []


def _exclusive_part(need: MinimumNeed, shareable: frozenset[int]) -> MinimumNeed:
    """Return the need without its shareable devices, each of which may serve every need once."""
    return need._replace(wanted=need.wanted - len(need.among & shareable), among=need.among - shareable)


def _as_values(need: MinimumNeed, constraint: BoundConstraint) -> MinimumNeed:
    lists = (values for device, values in constraint.values.items() if device in need.among)
    return need._replace(among=frozenset().union(*lists))


def _groups(constraint: BoundConstraint) -> list[set[int]]:
    groups = defaultdict(set)
    for device, values in constraint.values.items():
        for value in values:
            groups[value].add(device)
    return list(groups.values())


def _within(group: set[int], needs: Sequence[MinimumNeed], constraint: BoundConstraint) -> list[MinimumNeed]:
    return [
        need._replace(among=need.among & group) if constraint in need.constraints else need for need in needs
    ]


class _FamilyShape(NamedTuple):
    """What stays fixed about a family during a search."""

    shape: int
    """It is equal for families that no option can tell apart while they are idle."""
    consumables: tuple[int, ...]
    values: tuple[tuple[BoundConstraint, Hashable], ...]
    """No other family has these attribute values, such as the GPU's UUID."""


class DeviceSymmetry:
    """Tells when two devices are interchangeable, so that a search need try only the first.

    Devices that share counters affect each other, so whole families are compared: the second partition of one
    idle GPU is interchangeable with the second partition of another.
    """

    def __init__(self, options: Sequence[RequestOption]) -> None:
        self._options = options
        self._shapes: dict[Hashable, int] = {}
        self._family_shapes: dict[Family, _FamilyShape] = {}
        self._devices_with: defaultdict[tuple[BoundConstraint, Hashable], set[int]] = defaultdict(set)
        for constraint in constraints_in(option.constraints for option in options):
            for device, values in constraint.values.items():
                for value in values:
                    self._devices_with[constraint, value].add(device)

    def symmetry_key(self, search_state: SearchState, chosen: Sequence[int]) -> Callable[[int], Hashable]:
        """Return a key that is equal for interchangeable devices, once the request has those `chosen`."""
        families = self._options[0].candidates.families
        marks = search_state.taken, search_state.shared, search_state.own, frozenset(chosen)

        @cache
        def state(family: Family) -> Hashable:
            shape, consumables, values = self._family_shapes.get(family) or self._shape_of(family)
            marked = (frozenset(map(family.index, mark.intersection(family))) for mark in marks)
            return (
                shape,
                *marked,
                *(search_state.left[consumable] for consumable in consumables),
                *(value in search_state.seen for value in values),
            )

        return lambda device: (state(families[device]), families[device].index(device))

    def _shape_of(self, family: Family) -> _FamilyShape:
        """Number the family's own consumables and values as they come up, since their names do not matter."""
        consumables: dict[int, int] = {}
        values: dict[tuple[BoundConstraint, Hashable], int] = {}
        members = frozenset(family)

        def value(constraint: BoundConstraint, device: int) -> Hashable:
            keys = [(constraint, each) for each in constraint.values.get(device, ())]
            return tuple(
                [values.setdefault(k, len(values)) if self._devices_with[k] <= members else k for k in keys]
            )

        def view(option: RequestOption, device: int) -> Hashable:
            if device not in option.free:
                return None
            if option.is_constrained_all:
                return device  # Order decides whether it first meets a device in use or a broken constraint.
            costs = option.candidates.counters.get(device, ()), option.eligibility.costs.get(device, ())
            return (
                device in option.selector_result.faults,
                device in option.candidates.shareable,
                *(tuple((consumables.setdefault(c, len(consumables)), n) for c, n in cost) for cost in costs),
                *(value(constraint, device) for constraint in option.constraints),
            )

        views = tuple(view(option, device) for device in family for option in self._options)
        shape = self._shapes.setdefault(views, len(self._shapes))
        return self._family_shapes.setdefault(family, _FamilyShape(shape, tuple(consumables), tuple(values)))
