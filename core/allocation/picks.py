"""The state of a search, and the one place that says whether a device may be added to it.

A new kind of limit belongs here. It must never allow again what it once refused, and whatever it reads
from a device must be part of `likeness`.
"""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from core.allocation.options import Option, Rule


class Picks(NamedTuple):
    """All that the devices picked so far mean for the requests still to come."""

    taken: frozenset[int] = frozenset()
    demand: int = 0
    """The claim being filled. The fields below are about it alone."""
    own: frozenset[int] = frozenset()
    seen: frozenset[tuple[Rule, Hashable]] = frozenset()

    def facing(self, option: Option) -> "Picks":
        """The state as this option sees it: a new claim starts with no devices and no values."""
        return self if option.demand == self.demand else Picks(self.taken, option.demand)

    def unused(self, option: Option) -> frozenset[int]:
        # As in the scheduler, a device picked for admin access is closed to the pod's later ordinary asks.
        return option.free - (self.own if option.ask.admin_access else self.taken)

    def broken_rule(self, option: Option, device: int) -> Rule | None:
        return next((rule for rule in option.rules if not self._keeps(rule, device)), None)

    def open_to(self, option: Option) -> frozenset[int]:
        unused = self.unused(option)
        return frozenset(d for d in unused if not self.broken_rule(option, d)) if option.rules else unused

    def plus(self, option: Option, device: int) -> "Picks":
        values = {(rule, rule.values[device]) for rule in option.rules}
        return Picks(self.taken | {device}, self.demand, self.own | {device}, self.seen | values)

    def _keeps(self, rule: Rule, device: int) -> bool:
        if device not in rule.values:
            return False
        if (rule, rule.values[device]) in self.seen:
            return not rule.constraint.distinct
        return rule.constraint.distinct or all(bound is not rule for bound, _ in self.seen)


def likeness(device: int, options: Iterable[Option]) -> Hashable:
    """Equal for devices that none of the options can tell apart."""
    return tuple(_seen_by(option, device) for option in options)


def _seen_by(option: Option, device: int) -> Hashable:
    if device not in option.free:
        return None
    if option.all_under_rules:
        return device  # Order decides whether it first meets a device in use or a broken constraint.
    return device in option.sieve.faults, *(rule.values.get(device) for rule in option.rules)
