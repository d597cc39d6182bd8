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

from core.model.claim_spec import MAX_DEVICES
from core.scheduling.allocator.budget import SearchBudget
from core.scheduling.allocator.counters import Cost, covers, subtract
from core.scheduling.allocator.options import BoundConstraint, RequestOption, SearchState, constraints_in
from core.scheduling.allocator.search import RequestChoice

Counts = tuple[int, ...]
"""These count devices by kind of request. Requests are of one kind if the same devices suit them."""
Layout = tuple[tuple[int, int], ...]
"""A layout has devices by their position on the GPU, each with the kind of request that gets it."""
Layouts = dict[Counts, Layout]

_MAX_GPUS = 256  # Each is a level of recursion.
_MAX_PACKINGS = 16  # One is needed for each way to give every constraint a value.


def can_pack(options: Sequence[RequestOption]) -> bool:
    """Return whether the options are simple enough, and their GPUs few enough, for `pack`."""
    candidates = options[0].candidates
    totals = (
        sum(it.count for it in options if it.claim_index == claim)
        for claim in {o.claim_index for o in options}
    )
    constraints = constraints_in(option.constraints for option in options)
    return (
        all(it.subrequest.count and it.free.isdisjoint(candidates.shareable) for it in options)
        and max(totals) <= MAX_DEVICES
        and len({candidates.families[device] for it in options for device in it.free}) <= _MAX_GPUS
        and not any(constraint.spec.distinct for constraint in constraints)
        and prod(len(_matching_groups(constraint, options)) for constraint in constraints) <= _MAX_PACKINGS
    )


def pack(
    options: Sequence[RequestOption], start: SearchState, budget: SearchBudget
) -> list[RequestChoice] | None:
    """Return one choice for each option, or None if there is no fit. Raises OutOfSteps.

    It takes options that `can_pack` accepts, none with admin access or a selector that has failed.
    """
    constraints = constraints_in(option.constraints for option in options)
    for groups in product(*(_matching_groups(constraint, options) for constraint in constraints)):
        group_of = dict(zip(constraints, groups, strict=True))
        narrowed = [
            replace(
                it, free=it.free.intersection(*(group_of[each] for each in it.constraints)), constraints=()
            )
            for it in options
        ]
        if fit := _Packing(narrowed, start, budget).fit():
            return fit
    return None


def _matching_groups(constraint: BoundConstraint, options: Sequence[RequestOption]) -> list[frozenset[int]]:
    """Return the sets of devices that have a value in common, and enough for each option that is bound."""
    by_value: dict[Hashable, set[int]] = {}
    for device, values in constraint.values.items():
        for value in values:
            by_value.setdefault(value, set()).add(device)
    bound = [option for option in options if constraint in option.constraints]
    groups = dict.fromkeys(map(frozenset, by_value.values()))
    return [group for group in groups if all(len(group & it.free) >= it.count for it in bound)]


class _Packing:
    """Fills one GPU after another, depth first, for options that no constraint binds."""

    def __init__(self, options: Sequence[RequestOption], start: SearchState, budget: SearchBudget) -> None:
        self._options, self._start, self._budget = options, start, budget
        self._candidates = options[0].candidates
        self._kinds = sorted({option.free for option in options}, key=sorted)
        self._wanted = tuple(sum(it.count for it in options if it.free == kind) for kind in self._kinds)
        self._gpus = sorted({self._candidates.families[device] for kind in self._kinds for device in kind})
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
            for position, kind in layout:
                given[self._kinds[kind]].append(gpu[position])
        return [
            RequestChoice(it, tuple(sorted(given[it.free].pop(0) for _ in range(it.count))), self._start)
            for it in self._options
        ]

    def _fill(
        self, gpu: int, wanted: Counts, layouts: Sequence[Layouts], bounds: dict[Counts, list[int]]
    ) -> list[Layout] | None:
        """Return a layout for each GPU from this one on, until all that is wanted is given, or else None."""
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
        # The layout that leaves the least load on the remaining GPUs is tried first.
        for rest in sorted((rest for rest in rests if loads[rest][0] <= 1), key=loads.__getitem__):
            if (others := self._fill(gpu + 1, rest, layouts, bounds)) is not None:
                return [rests[rest], *others]
        self._dead_ends.add((gpu, wanted))
        return None

    def _bounds(self, layouts: Sequence[Layouts]) -> dict[Counts, list[int]]:
        """Return, for several weightings of the kinds, the most that the GPUs from each one on can give."""
        costs = [next(it.least_cost for it in self._options if it.free == kind) for kind in self._kinds]
        positions = range(len(costs))
        weightings = {tuple(cost[consumable] for cost in costs) for each in costs for consumable in each}
        weightings |= {tuple(int(position == kind) for position in positions) for kind in positions} | {
            (1,) * len(costs)
        }
        bounds = {}
        for weights in sorted(weightings):
            self._budget.spend(sum(map(len, layouts)) // 4)
            most = [max(_weigh(counts, weights) for counts in gpu) for gpu in layouts]
            bounds[weights] = [*accumulate(reversed(most), initial=0)][::-1]
        return bounds

    def _layouts_of(self, gpu: Sequence[int]) -> Layouts:
        """Return the GPU's fullest layouts.

        Its consumables are numbered as they come up, so that identical GPUs are worked out once.
        """
        consumables: dict[int, int] = {}
        devices = tuple(
            (
                tuple(number for number, kind in enumerate(self._kinds) if device in kind),
                tuple(
                    (consumables.setdefault(consumable, len(consumables)), amount)
                    for consumable, amount in self._candidates.counters.get(device, ())
                ),
            )
            for device in gpu
        )
        left = tuple(self._start.left[consumable] for consumable in consumables)
        if (devices, left) not in self._by_shape:
            self._by_shape[devices, left] = self._fullest(devices, left)
        return self._by_shape[devices, left]

    def _fullest(self, devices: Sequence[tuple[tuple[int, ...], Cost]], left: tuple[int, ...]) -> Layouts:
        """Return a layout for each set of counts that no other layout of the GPU exceeds."""
        states: dict[tuple[tuple[int, ...], Counts], Layout] = {(left, (0,) * len(self._kinds)): ()}
        for position, (kinds, cost) in enumerate(devices):
            for (rest, counts), layout in list(states.items()) if kinds else ():
                self._budget.spend(len(kinds))
                for kind in kinds if covers(rest, cost) else ():
                    if counts[kind] < self._wanted[kind]:
                        more = (*counts[:kind], counts[kind] + 1, *counts[kind + 1 :])
                        states.setdefault((subtract(rest, cost), more), (*layout, (position, kind)))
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
    """Return what is wanted as a fraction of each bound, the highest first. Above 1 it cannot fit."""
    pairs = ((_weigh(wanted, weights), most[gpu]) for weights, most in bounds.items())
    return sorted((2 if weight > most else weight / (most or 1) for weight, most in pairs), reverse=True)
