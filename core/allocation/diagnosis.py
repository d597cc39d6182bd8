"""Finds the plainest true reason why a search found nothing."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from core.allocation.lookahead import crowd, need_of
from core.allocation.misfit import BrokenConstraint, Contention, NothingPublished, Reason, RuledOut, Shortage
from core.allocation.options import Option, Rule, Slot, rules_in
from core.allocation.picks import Picks
from core.allocation.requests import MOST_DEVICES
from core.allocation.search import Budget, OutOfSteps, Search
from core.devices import DeviceId
from core.problems import Refusal


class Diagnosis:
    def __init__(
        self, slots: Sequence[Slot], ids: Sequence[DeviceId], holders: Mapping[DeviceId, str]
    ) -> None:
        self._slots = slots
        self._ids = ids
        self._holders = holders

    def reasons(self, budget: Budget) -> Sequence[Reason]:
        if not self._ids:
            return [NothingPublished()]
        return (
            self._shortages()
            or self._crowding()
            or self._broken_constraints(budget)
            or [self._contention(self._slots)]
        )

    def _shortages(self) -> Sequence[Reason]:
        return [self._shortage(option) for slot in self._slots if all(map(_short, slot)) for option in slot]

    def _shortage(self, option: Option) -> Shortage:
        sieve, ask = option.sieve, option.ask
        ruled_out = [RuledOut(*option.selector(place), n) for place, n in sorted(sieve.ruled_out.items())]
        held = self._held([option])
        return Shortage(option.claim, ask.name, ask.count, len(sieve.passed), tuple(ruled_out), held)

    def _crowding(self) -> Sequence[Reason]:
        loose = _keeping(self._slots, ())
        places = crowd([need_of(slot, Picks()) for slot in loose])
        return [self._contention([loose[place] for place in places])] if places else []

    def _contention(self, slots: Sequence[Slot]) -> Contention:
        needs = [need_of(slot, Picks()) for slot in _keeping(slots, ())]
        return Contention(
            requests=tuple((slot[0].claim, slot[0].ask.name.partition("/")[0]) for slot in slots),
            wanted=sum(need.wanted for need in needs),
            free=len(frozenset().union(*(need.among for need in needs))),
            held=self._held(option for slot in slots for option in slot),
        )

    def _broken_constraints(self, budget: Budget) -> Sequence[Reason]:
        """Drops every constraint without which there is still no fit. Those left are to blame."""
        blamed = rules_in(option.rules for slot in self._slots for option in slot)
        for rule in blamed[::-1]:
            others = [other for other in blamed if other is not rule]
            if _surely_fails(_keeping(self._slots, others), budget):
                blamed = others
        return [BrokenConstraint(rule.claim, rule.constraint, known=bool(rule.values)) for rule in blamed]

    def _held(self, options: Iterable[Option]) -> tuple[tuple[DeviceId, str], ...]:
        numbers = sorted({number for option in options for number in option.sieve.passed - option.free})
        return tuple([(self._ids[number], self._holders[self._ids[number]]) for number in numbers])


def _short(option: Option) -> bool:
    return option.count > min(len(option.free), MOST_DEVICES)


def _keeping(slots: Sequence[Slot], rules: Collection[Rule]) -> list[Slot]:
    return [
        tuple(replace(option, rules=tuple(rule for rule in option.rules if rule in rules)) for option in slot)
        for slot in slots
    ]


def _surely_fails(slots: Sequence[Slot], budget: Budget) -> bool:
    try:
        return Search(slots, budget).first_fit() is None
    except (OutOfSteps, Refusal):
        return False
