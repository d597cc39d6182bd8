"""Fills a node GPU by GPU, for requests that only the GPUs' counters tie together.

A search by devices tries every placement of the same partitions. This one knows a GPU only by how many
devices it can give to each kind of request at once, so the order of the requests plays no part.
A constraint that devices match is met beforehand, by trying one value of its attribute at a time.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import accumulate, product
from math import prod
from operator import ge, mul

from core.model.claim_spec import MOST_DEVICES
from core.scheduling.allocator.budget import SearchBudget
from core.scheduling.allocator.counters import Cost, covers, less
from core.scheduling.allocator.options import BoundConstraint, RequestOption, SearchState, constraints_in
from core.scheduling.allocator.search import RequestChoice

Counts = tuple[int, ...]
"""A number of devices for each kind of request. Requests are of one kind if the same devices suit them."""
Layout = tuple[tuple[int, int], ...]
"""Devices by their place on the GPU, each with the kind that it goes to."""
Layouts = dict[Counts, Layout]

_MOST_GPUS = 256  # Each is a level of recursion.
_MOST_PACKINGS = 16  # One is needed for each way to give every constraint a value.


def can_pack(options: Sequence[RequestOption]) -> bool:
    catalog = options[0].catalog
    totals = (
        sum(it.count for it in options if it.claim_spec == claim) for claim in {o.claim_spec for o in options}
    )
    rules = constraints_in(option.rules for option in options)
    return (
        all(it.subrequest.count and it.free.isdisjoint(catalog.shareable) for it in options)
        and max(totals) <= MOST_DEVICES
        and len({catalog.families[device] for it in options for device in it.free}) <= _MOST_GPUS
        and not any(rule.constraint.distinct for rule in rules)
        and prod(len(_matching_groups(rule, options)) for rule in rules) <= _MOST_PACKINGS
    )


def pack(
    options: Sequence[RequestOption], start: SearchState, budget: SearchBudget
) -> list[RequestChoice] | None:
    """Return one choice for each option, or None if there is no fit. Raises OutOfSteps.

    It takes options that `can_pack` accepts, none with admin access or a selector that has failed.
    """
    rules = constraints_in(option.rules for option in options)
    for groups in product(*(_matching_groups(rule, options) for rule in rules)):
        group_of = dict(zip(rules, groups, strict=True))
        narrowed = [
            replace(it, free=it.free.intersection(*(group_of[rule] for rule in it.rules)), rules=())
            for it in options
        ]
        if fit := _Packing(narrowed, start, budget).fit():
            return fit
    return None


def _matching_groups(rule: BoundConstraint, options: Sequence[RequestOption]) -> list[frozenset[int]]:
    """Return the sets of devices that have a value in common, and enough for each option that is bound."""
    by_value: dict[Hashable, set[int]] = {}
    for device, values in rule.values.items():
        for value in values:
            by_value.setdefault(value, set()).add(device)
    bound = [option for option in options if rule in option.rules]
    groups = dict.fromkeys(map(frozenset, by_value.values()))
    return [group for group in groups if all(len(group & it.free) >= it.count for it in bound)]


class _Packing:
    """It takes options that no constraint binds."""

    def __init__(self, options: Sequence[RequestOption], start: SearchState, budget: SearchBudget) -> None:
        self._options, self._start, self._budget = options, start, budget
        self._catalog = options[0].catalog
        self._kinds = sorted({option.free for option in options}, key=sorted)
        self._wanted = tuple(sum(it.count for it in options if it.free == kind) for kind in self._kinds)
        self._gpus = sorted({self._catalog.families[device] for kind in self._kinds for device in kind})
        self._by_shape: dict[Hashable, Layouts] = {}
        self._dead_ends: set[tuple[int, Counts]] = set()

    def fit(self) -> list[RequestChoice] | None:
        """Return one choice for each option, or None if there is no fit. Raises OutOfSteps."""
        layouts = [self._layouts_of(gpu) for gpu in self._gpus]
        chosen = self._fill(0, self._wanted, layouts, self._bounds(layouts))
        if chosen is None:
            return None
        given: dict[frozenset[int], list[int]] = {kind: [] for kind in self._kinds}
        for gpu, layout in zip(self._gpus, chosen, strict=False):
            for place, kind in layout:
                given[self._kinds[kind]].append(gpu[place])
        return [
            RequestChoice(it, tuple(sorted(given[it.free].pop(0) for _ in range(it.count))), self._start)
            for it in self._options
        ]

    def _fill(
        self, gpu: int, wanted: Counts, layouts: Sequence[Layouts], bounds: dict[Counts, list[int]]
    ) -> list[Layout] | None:
        if not any(wanted):
            return []
        if gpu == len(layouts) or (gpu, wanted) in self._dead_ends:
            return None
        rests = {
            tuple(max(n - m, 0) for n, m in zip(wanted, counts, strict=True)): layout
            for counts, layout in layouts[gpu].items()
        }
        self._budget.spend(len(layouts[gpu]) + len(rests) * len(bounds) // 4)
        loads = {rest: _loads(rest, bounds, gpu + 1) for rest in rests}
        # What leaves the other GPUs least strained is tried first.
        for rest in sorted((rest for rest in rests if loads[rest][0] <= 1), key=loads.__getitem__):
            if (others := self._fill(gpu + 1, rest, layouts, bounds)) is not None:
                return [rests[rest], *others]
        self._dead_ends.add((gpu, wanted))
        return None

    def _bounds(self, layouts: Sequence[Layouts]) -> dict[Counts, list[int]]:
        """For some ways to weigh the kinds, return the most that the GPUs from each one on can give."""
        costs = [next(it.least_cost for it in self._options if it.free == kind) for kind in self._kinds]
        places = range(len(costs))
        weighings = {tuple(cost[consumable] for cost in costs) for each in costs for consumable in each}
        weighings |= {tuple(int(place == kind) for place in places) for kind in places} | {(1,) * len(costs)}
        bounds = {}
        for weights in sorted(weighings):
            self._budget.spend(sum(map(len, layouts)) // 4)
            most = [max(_weigh(counts, weights) for counts in gpu) for gpu in layouts]
            bounds[weights] = [*accumulate(reversed(most), initial=0)][::-1]
        return bounds

    def _layouts_of(self, gpu: Sequence[int]) -> Layouts:
        """Alike GPUs are worked out once. Their supplies are numbered as they come up."""
        consumables: dict[int, int] = {}
        devices = tuple(
            (
                tuple(number for number, kind in enumerate(self._kinds) if device in kind),
                tuple(
                    (consumables.setdefault(consumable, len(consumables)), amount)
                    for consumable, amount in self._catalog.counters.get(device, ())
                ),
            )
            for device in gpu
        )
        left = tuple(self._start.left[consumable] for consumable in consumables)
        if (devices, left) not in self._by_shape:
            self._by_shape[devices, left] = self._fullest(devices, left)
        return self._by_shape[devices, left]

    def _fullest(self, devices: Sequence[tuple[tuple[int, ...], Cost]], left: tuple[int, ...]) -> Layouts:
        """Return a layout for each set of counts that the GPU cannot better."""
        states: dict[tuple[tuple[int, ...], Counts], Layout] = {(left, (0,) * len(self._kinds)): ()}
        for place, (kinds, cost) in enumerate(devices):
            for (rest, counts), layout in list(states.items()) if kinds else ():
                self._budget.spend(len(kinds))
                for kind in kinds if covers(rest, cost) else ():
                    if counts[kind] < self._wanted[kind]:
                        more = (*counts[:kind], counts[kind] + 1, *counts[kind + 1 :])
                        states.setdefault((less(rest, cost), more), (*layout, (place, kind)))
        found = {counts: layout for (_, counts), layout in reversed(states.items())}
        fullest: Layouts = {}
        for counts in sorted(found, key=sum, reverse=True):
            self._budget.spend(1 + len(fullest) // 8)
            if not any(all(map(ge, other, counts)) for other in fullest):
                fullest[counts] = found[counts]
        return fullest


def _weigh(counts: Counts, weights: Counts) -> int:
    return sum(map(mul, counts, weights))


def _loads(wanted: Counts, bounds: dict[Counts, list[int]], gpu: int) -> list[float]:
    """Return what is wanted as a part of each bound, the highest first. Above 1 it cannot be had."""
    pairs = ((_weigh(wanted, weights), most[gpu]) for weights, most in bounds.items())
    return sorted((2 if weight > most else weight / (most or 1) for weight, most in pairs), reverse=True)
