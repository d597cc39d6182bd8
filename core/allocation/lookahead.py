"""Quick proofs that a search cannot succeed.

Every test here leaves some conditions out, so it may miss a dead end but never rules out a solution.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from operator import and_
from typing import NamedTuple

from core.allocation.catalog import Catalog
from core.allocation.options import Option, Rule, Slot, rules_in
from core.allocation.picks import Picks
from core.allocation.supplies import Kind


class Need(NamedTuple):
    """The least that a request will take, whichever of its options is chosen."""

    wanted: int
    among: frozenset[Hashable]
    rules: frozenset[Rule]
    demand: int
    admin_access: bool
    cost: Counter[Kind]
    """Of each device."""


def need_of(slot: Slot, picks: Picks) -> Need:
    offers = {option: picks.facing(option).open_to(option) for option in slot}
    viable = [option for option in slot if len(offers[option]) >= option.count] or slot
    return Need(
        min(option.count for option in viable),
        frozenset().union(*(offers[option] for option in viable)),
        frozenset(viable[0].rules).intersection(*(option.rules for option in viable)),
        slot[0].demand,
        any(option.ask.admin_access for option in viable),
        reduce(and_, (option.least_cost for option in viable)),
    )


def rest_of(option: Option, wanted: int, among: frozenset[int]) -> Need:
    rules = frozenset(option.rules)
    return Need(wanted, among, rules, option.demand, option.ask.admin_access, option.least_cost)


def hopeless(needs: Sequence[Need], picks: Picks, catalog: Catalog, spend: Callable[[int], None]) -> bool:
    def short(group: Sequence[Need]) -> bool:
        spend(sum(need.wanted + (len(need.among) if picks.left else 0) for need in group))
        return bool(crowd(group, catalog.shareable) or overdrawn(group, picks.left, catalog))

    def breaks(rule: Rule) -> bool:
        spend(len(rule.values))
        bound = [need for need in needs if rule in need.rules]
        if rule.constraint.distinct:
            spend(sum(need.wanted for need in bound))
            return bool(crowd([_as_values(need, rule) for need in bound], frozenset()))
        roomy = (g for g in _groups(rule) if all(len(need.among & g) >= need.wanted for need in bound))
        # Alone, the bound needs cannot count on the supplies that only the others reach.
        parties = [bound, needs] if picks.left and len(bound) < len(needs) else [needs]
        return all(any(short(_within(group, party, rule)) for party in parties) for group in roomy)

    return short(needs) or any(map(breaks, rules_in(need.rules for need in needs)))


def overdrawn(needs: Sequence[Need], left: Sequence[int], catalog: Catalog) -> set[Kind]:
    """The kinds of supply that the needs want more of than is left on all the devices open to them."""
    wanted: Counter[Kind] = Counter()
    within_reach: set[int] = set()
    for need in (need for need in needs if need.cost):
        wanted.update({kind: amount * need.wanted for kind, amount in need.cost.items()})
        within_reach.update(*(catalog.draws_on[device] for device in need.among))
    for supply in within_reach:
        wanted[catalog.supplies.kinds[supply]] -= max(left[supply], 0)
    return set(+wanted)


def crowd(needs: Sequence[Need], shareable: frozenset[int]) -> list[int]:
    """The places of some needs that want more devices between them than suit them, if there are any."""
    if shareable:
        needs = [_exclusive_part(need, shareable) for need in needs]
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


def _exclusive_part(need: Need, shareable: frozenset[int]) -> Need:
    """A shareable device may serve every need, once each."""
    return need._replace(wanted=need.wanted - len(need.among & shareable), among=need.among - shareable)


def _as_values(need: Need, rule: Rule) -> Need:
    lists = (values for device, values in rule.values.items() if device in need.among)
    return need._replace(among=frozenset().union(*lists))


def _groups(rule: Rule) -> list[set[int]]:
    groups = defaultdict(set)
    for device, values in rule.values.items():
        for value in values:
            groups[value].add(device)
    return list(groups.values())


def _within(group: set[int], needs: Sequence[Need], rule: Rule) -> list[Need]:
    return [need._replace(among=need.among & group) if rule in need.rules else need for need in needs]
