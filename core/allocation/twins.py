"""Tells when two devices are interchangeable, so that a search need try only the first.

Devices that share counters stand and fall together, so whole families are compared: the second partition
of one idle card is the twin of the second partition of another.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import NamedTuple

from core.allocation.options import Option, Rule, rules_in
from core.allocation.picks import Picks

Family = tuple[int, ...]


class _Build(NamedTuple):
    shape: int
    """Equal for families that no option can tell apart while they are idle."""
    supplies: tuple[int, ...]
    values: tuple[tuple[Rule, Hashable], ...]
    """Those that no other family has, such as the card's UUID."""


class Twins:
    def __init__(self, options: Sequence[Option]) -> None:
        self._options = options
        self._shapes: dict[Hashable, int] = {}
        self._builds: dict[Family, _Build] = {}
        self._homes: defaultdict[tuple[Rule, Hashable], set[int]] = defaultdict(set)
        for rule in rules_in(option.rules for option in options):
            for device, values in rule.values.items():
                for value in values:
                    self._homes[rule, value].add(device)

    def likeness(self, picks: Picks, chosen: Sequence[int]) -> Callable[[int], Hashable]:
        """Equal for twins, once the request at hand has these devices."""
        families = self._options[0].catalog.families
        marks = picks.taken, picks.shared, picks.own, frozenset(chosen)

        @cache
        def state(family: Family) -> Hashable:
            shape, supplies, values = self._builds.get(family) or self._build(family)
            marked = (frozenset(map(family.index, mark.intersection(family))) for mark in marks)
            return shape, *marked, *(picks.left[s] for s in supplies), *(v in picks.seen for v in values)

        return lambda device: (state(families[device]), families[device].index(device))

    def _build(self, family: Family) -> _Build:
        """Numbers the family's own supplies and values as they come up, since their names do not matter."""
        supplies: dict[int, int] = {}
        values: dict[tuple[Rule, Hashable], int] = {}
        members = frozenset(family)

        def value(rule: Rule, device: int) -> Hashable:
            keys = [(rule, each) for each in rule.values.get(device, ())]
            return tuple(
                [values.setdefault(k, len(values)) if self._homes[k] <= members else k for k in keys]
            )

        def view(option: Option, device: int) -> Hashable:
            if device not in option.free:
                return None
            if option.all_under_rules:
                return device  # Order decides whether it first meets a device in use or a broken constraint.
            costs = option.catalog.counters.get(device, ()), option.terms.costs.get(device, ())
            return (
                device in option.sieve.faults,
                device in option.catalog.shareable,
                *(tuple((supplies.setdefault(s, len(supplies)), n) for s, n in cost) for cost in costs),
                *(value(rule, device) for rule in option.rules),
            )

        views = tuple(view(option, device) for device in family for option in self._options)
        shape = self._shapes.setdefault(views, len(self._shapes))
        return self._builds.setdefault(family, _Build(shape, tuple(supplies), tuple(values)))
