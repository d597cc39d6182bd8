"""The state of a search, and the one place that says whether a device may be added to it.

A new kind of limit belongs here. It must never allow again what it once refused, and whatever it reads
from a device must be something that `Twins` compares.
"""

from collections.abc import Hashable
from typing import NamedTuple

from core.allocation.options import Option, Rule
from core.allocation.supplies import Cost, covers, less


class Picks(NamedTuple):
    """All that the devices picked so far mean for the requests still to come."""

    left: tuple[int, ...]
    """Of each supply. As in the scheduler, the pod's picks for admin access draw on them too."""
    shared: frozenset[int]
    """The shareable devices that anyone has a share of. Their counters are paid for."""
    taken: frozenset[int] = frozenset()
    demand: int = 0
    """The claim being filled. The fields below are about it alone."""
    results: int = 0
    own: frozenset[int] = frozenset()
    seen: frozenset[tuple[Rule, Hashable]] = frozenset()
    """For a distinct rule, every value so far. For any other, those that all its devices have."""

    def facing(self, option: Option) -> "Picks":
        """The state as this option sees it: a new claim starts with no devices and no values."""
        if option.demand == self.demand:
            return self
        return Picks(self.left, self.shared, self.taken, option.demand)

    def unused(self, option: Option) -> frozenset[int]:
        # As in the scheduler, a device picked for admin access is closed to the pod's later ordinary asks.
        return option.free - (self.own if option.ask.admin_access else self.taken)

    def has_counters(self, option: Option, device: int) -> bool:
        return covers(self.left, self._counters(option, device))

    def has_capacity(self, option: Option, device: int) -> bool:
        return covers(self.left, option.terms.costs.get(device, ()))

    def broken_rule(self, option: Option, device: int) -> Rule | None:
        return next((rule for rule in option.rules if not self._keeps(rule, device)), None)

    def admits(self, option: Option, device: int) -> bool:
        """For a device that is unused."""
        if option.rules and self.broken_rule(option, device):
            return False
        return not self.left or (self.has_counters(option, device) and self.has_capacity(option, device))

    def open_to(self, option: Option) -> frozenset[int]:
        unused = self.unused(option)
        return frozenset(d for d in unused if self.admits(option, d)) if option.rules or self.left else unused

    def plus(self, option: Option, device: int) -> "Picks":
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
        return Picks(left, shared, taken, self.demand, self.results + 1, own, seen)

    def _counters(self, option: Option, device: int) -> Cost:
        return () if device in self.shared else option.catalog.counters.get(device, ())

    def _keeps(self, rule: Rule, device: int) -> bool:
        if device not in rule.values:
            return False
        if any((rule, value) in self.seen for value in rule.values[device]):
            return not rule.constraint.distinct
        return rule.constraint.distinct or all(bound is not rule for bound, _ in self.seen)
