"""Searches in the scheduler's order and, where that is slow, without regard to the requests' order."""

from collections.abc import Sequence
from contextlib import suppress

from core.allocation.budget import Budget, OutOfSteps
from core.allocation.options import Option, Slot
from core.allocation.packing import can_pack, pack
from core.allocation.picks import Picks
from core.allocation.search import Choice, Search

_MOST_PLAIN_STEPS = 10_000

_Rank = tuple[float, int, int, tuple[int, ...]]


def find_fit(slots: Sequence[Slot], start: Picks, budget: Budget) -> list[Choice] | None:
    """Return one choice for each slot, in order. Raises OutOfSteps, and Refusal where the scheduler would.

    A brief plain search comes first, and is free. Then a fifth of the steps goes to the order as written,
    two to other ways, and the rest to the first again.
    """
    with suppress(OutOfSteps):
        once_through = sum(slot[0].count * len(slot[0].free) for slot in slots)
        brief = Budget(min(once_through, _MOST_PLAIN_STEPS), budget.pause)
        return Search(slots, start, brief, plain=True).first_fit()
    as_written, fifth = Search(slots, start, budget), budget.left // 5
    try:
        with suppress(OutOfSteps):
            budget.reserve = 4 * fifth
            return as_written.first_fit()
        # Where the order bears on what is allowed, no other will do.
        if not any(option.may_refuse or option.ask.admin_access for slot in slots for option in slot):
            with suppress(OutOfSteps):
                budget.reserve = 2 * fifth
                return _in_any_order(slots, start, budget)
    finally:
        budget.reserve = 0
    return as_written.first_fit()


def _in_any_order(slots: Sequence[Slot], start: Picks, budget: Budget) -> list[Choice] | None:
    if can_pack(best := [slot[0] for slot in slots]):
        fit = pack(best, start, budget)
        if fit or all(len(slot) == 1 for slot in slots):
            return fit
    order = _most_demanding_first(slots)
    if order == sorted(order):
        raise OutOfSteps  # The first search has come further on this way.
    fit = Search([slots[place] for place in order], start, budget).first_fit()
    return fit and [fit[order.index(place)] for place in range(len(slots))]


def _most_demanding_first(slots: Sequence[Slot]) -> list[int]:
    """Return the places of the slots, in an order that follows from what they ask for."""
    ranks = [max(map(_rank, slot)) for slot in slots]
    by_rank = sorted(range(len(slots)), key=ranks.__getitem__)
    claims = [slots[place][0].demand for place in by_rank]
    # A search fills one claim at a time.
    return sorted(by_rank, key=lambda place: claims.index(slots[place][0].demand))


def _rank(option: Option) -> _Rank:
    """Large devices come first, since small ones fit in the gaps. Then come those with the least choice."""
    catalog = option.catalog

    def size(device: int) -> float:
        cost = catalog.counters.get(device, ()) + option.terms.costs.get(device, ())
        return sum(amount / max(catalog.supplies.totals[supply], 1) for supply, amount in cost)

    smallest = min(map(size, option.free), default=0)
    return -smallest, len(option.free) - option.count, -len(option.rules), tuple(sorted(option.free))
