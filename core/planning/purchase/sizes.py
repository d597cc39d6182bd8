"""Measures the least that each unit takes of a node, in dimensions that simply add up.

Units whose sizes exceed the node's room cannot fit, which gives lower bounds and rules patterns out. The
reverse does not hold: only the allocator can say that they do fit.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from core.model.claim_spec import ClaimSpec
from core.planning.purchase.node_trial import NodeTrial
from core.scheduling.allocator.budget import MAX_SELECTOR_MICROSECONDS
from core.scheduling.allocator.candidates import Occupancy
from core.scheduling.allocator.counters import Cost
from core.scheduling.allocator.options import RequestOption, request_options
from core.scheduling.allocator.selector_cache import SelectorBudget
from core.scheduling.filter.requirements import PodResourceUse

# A GPU holds at most one share of more than a half, two of more than a third, and three of over a quarter.
_MOST_PER_GPU = (1, 2, 3)


class Dimension(NamedTuple):
    room: int
    """An idle node has this much of it."""
    sizes: Mapping[int, int]
    """A unit of each group takes at least this much."""
    is_rounded: bool = False
    """It rounds another dimension's sizes, which tightens bounds but says little about how to pack."""


class _Need(NamedTuple):
    """One alternative of a request, which takes `devices` of these `choices`."""

    devices: int
    choices: frozenset[Cost]


def dimensions_of(trial: NodeTrial, uses: Mapping[int, Sequence[PodResourceUse]]) -> list[Dimension]:
    """Return the dimensions that can limit the trial's idle node. `uses` has the groups that fit on it."""
    kept = list[Dimension]()
    for dimension in (*_of_node(trial, uses), *_Devices(trial, uses).dimensions()):
        if any(dimension.sizes.values()) and not any(_implies(it, dimension) for it in kept):
            kept = [*(it for it in kept if not _implies(dimension, it)), dimension]
    return kept


def _implies(tight: Dimension, loose: Dimension) -> bool:
    if tight.is_rounded and not loose.is_rounded:
        return False
    return all(size * tight.room <= tight.sizes[group] * loose.room for group, size in loose.sizes.items())


def _of_node(trial: NodeTrial, uses: Mapping[int, Sequence[PodResourceUse]]) -> Iterator[Dimension]:
    """Yield CPU, memory and the like, and the resources that device plugins offer."""
    node = trial.node_info
    for name, total in node.compute.items():
        sizes = {group: sum(it.compute.get(name, 0) for it in pods) for group, pods in uses.items()}
        yield Dimension(total - node.compute_used(name), sizes)
    for name in node.allocatable:
        sizes = {group: sum(it.from_node.get(name, 0) for it in pods) for group, pods in uses.items()}
        yield Dimension(node.room(name), sizes)


class _Devices:
    """Measures claims against a node's consumables, which the allocator numbers.

    A device that draws on none is a consumable itself here, and has a negative number.
    """

    def __init__(self, trial: NodeTrial, groups: Iterable[int]) -> None:
        self._classes = trial.node_filter.classes
        candidates = trial.node_filter.allocator.candidates(trial.node_info.pools)
        self._node = Occupancy(candidates, trial.node_filter.usage)
        requests_of = cache(self._requests)
        self._requests_by_group = {group: requests_of(trial.claims_of(group)) for group in groups}

    def dimensions(self) -> Iterator[Dimension]:
        """Yield the sum of each kind of consumable, over all devices and over those that a request takes."""
        needs = (need for requests in self._requests_by_group.values() for it in requests for need in it)
        drawn = [
            frozenset(consumable for cost in choices for consumable, _ in cost)
            for choices in dict.fromkeys(need.choices for need in needs)
        ]
        drawn.append(frozenset[int]().union(*drawn))
        for consumables in dict.fromkeys(alike for each in drawn for alike in self._by_kind(each)):
            yield self._dimension(consumables, sum(map(self._left, consumables)), lambda _, amount: amount)
            if self._is_capacity(min(consumables)):
                yield from (self._large_shares(consumables, most) for most in _MOST_PER_GPU)

    def _large_shares(self, capacities: frozenset[int], most: int) -> Dimension:
        """Cut each capacity into `most` + 1 parts, and count the whole parts that a share exceeds."""

        def parts(capacity: int, amount: int) -> int:
            return max(((most + 1) * amount - 1) // max(self._left(capacity), 1), 0)

        return self._dimension(capacities, most * len(capacities), parts)._replace(is_rounded=True)

    def _dimension(
        self, consumables: frozenset[int], room: int, size: Callable[[int, int], int]
    ) -> Dimension:
        @cache
        def least(choices: frozenset[Cost]) -> int:
            return min(sum(size(*part) for part in cost if part[0] in consumables) for cost in choices)

        sizes = {
            group: sum(min((it.devices * least(it.choices) for it in needs), default=0) for needs in requests)
            for group, requests in self._requests_by_group.items()
        }
        return Dimension(room, sizes)

    def _requests(self, claims: tuple[ClaimSpec, ...]) -> list[list[_Need]]:
        budget = SelectorBudget(MAX_SELECTOR_MICROSECONDS * len(claims), lambda: None)
        return [
            [_Need(option.count, _choices(option)) for option in options if option.free]
            for options in request_options(claims, self._classes, self._node, budget)
        ]

    def _by_kind(self, consumables: Iterable[int]) -> Iterator[frozenset[int]]:
        """Group consumables by kind. A GPU's memory slices are of one kind, though each has a number."""
        kinds = defaultdict[Hashable, set[int]](set)
        for number in sorted(consumables):
            is_counter, name = self._node.candidates.consumables.kinds[number] if number >= 0 else (None, "")
            kinds[is_counter, name.rstrip("0123456789")].add(number)
        return map(frozenset, kinds.values())

    def _is_capacity(self, number: int) -> bool:
        return number >= 0 and not self._node.candidates.consumables.all[number].is_counter

    def _left(self, number: int) -> int:
        return self._node.left[number] if number >= 0 else 1


def _choices(option: RequestOption) -> frozenset[Cost]:
    """Return what each free device would take. A share's counters are left out: they may be paid for."""
    if option.subrequest.admin_access:
        return frozenset({()})
    shares, counters = option.eligibility.costs, option.candidates.counters
    return frozenset(shares.get(device, counters.get(device) or ((~device, 1),)) for device in option.free)
