"""Quick proofs that a search cannot succeed.

Every test here leaves some conditions out, so it may miss a dead end but never rules out a solution.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from core.allocation.options import Option, Rule, Slot, rules_in
from core.allocation.picks import Picks


class Need(NamedTuple):
    """The least that a request will take, whichever of its options is chosen."""

    wanted: int
    among: frozenset[Hashable]
    rules: frozenset[Rule]
    demand: int
    admin_access: bool


def need_of(slot: Slot, picks: Picks) -> Need:
    offers = {option: picks.facing(option).open_to(option) for option in slot}
    viable = [option for option in slot if len(offers[option]) >= option.count] or slot
    return Need(
        min(option.count for option in viable),
        frozenset().union(*(offers[option] for option in viable)),
        frozenset(viable[0].rules).intersection(*(option.rules for option in viable)),
        slot[0].demand,
        any(option.ask.admin_access for option in viable),
    )


def rest_of(option: Option, wanted: int, among: frozenset[int]) -> Need:
    return Need(wanted, among, frozenset(option.rules), option.demand, option.ask.admin_access)


def hopeless(needs: Sequence[Need], spend: Callable[[int], None]) -> bool:
    def short(group: Sequence[Need]) -> bool:
        spend(sum(need.wanted for need in group))
        return bool(crowd(group))

    def breaks(rule: Rule) -> bool:
        spend(len(rule.values))
        bound = [need for need in needs if rule in need.rules]
        if rule.constraint.distinct:
            return short([_as_values(need, rule) for need in bound])
        roomy = (g for g in _groups(rule) if all(len(need.among & g) >= need.wanted for need in bound))
        return all(short(_within(group, needs, rule)) for group in roomy)

    return short(needs) or any(map(breaks, rules_in(need.rules for need in needs)))


def crowd(needs: Sequence[Need]) -> list[int]:
    """The places of some needs that want more devices between them than suit them, if there are any."""
    rivals = [[place for place, need in enumerate(needs) if not need.admin_access]]
    # Admin access competes only within its own claim.
    for demand in sorted({need.demand for need in needs if need.admin_access}):
        rivals.append([place for place, need in enumerate(needs) if need.demand == demand])
    return next((found for places in rivals if (found := _unmatched(needs, places))), [])


def _unmatched(needs: Sequence[Need], places: list[int]) -> list[int]:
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


def _as_values(need: Need, rule: Rule) -> Need:
    return need._replace(among=frozenset(v for device, v in rule.values.items() if device in need.among))


def _groups(rule: Rule) -> list[set[int]]:
    groups = defaultdict(set)
    for device, value in rule.values.items():
        groups[value].add(device)
    return list(groups.values())


def _within(group: set[int], needs: Sequence[Need], rule: Rule) -> list[Need]:
    return [need._replace(among=need.among & group) if rule in need.rules else need for need in needs]
