"""What other claims have left of one node."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from core.allocation.catalog import Catalog
from core.allocation.supplies import Cost, less
from core.allocation.usage import Usage, Use
from core.claims import AllocatedDevice
from core.devices import SHARES, DeviceId


class _Tally(NamedTuple):
    """What is taken of a node. A pod adds to the last one, so its cost does not grow with those before it."""

    numbers: Mapping[DeviceId, int]
    counted: Mapping[tuple[str, str], tuple[list[AllocatedDevice], int]]
    """By pool, its list from `Usage.added_to` and how much of that is in the tally."""
    shared: frozenset[int]
    held: frozenset[int]
    left: tuple[int, ...]


def _tally(catalog: Catalog, usage: Usage) -> _Tally:
    last: _Tally | None = usage.tallies.get(catalog)
    if last and all(usage.added_to(*pool) is added for pool, (added, _) in last.counted.items()):
        new = [result for added, count in last.counted.values() for result in added[count:]]
    else:
        numbers = {device_id: number for number, device_id in enumerate(catalog.ids)}
        pools = {device_id[:2]: (usage.added_to(*device_id[:2]), 0) for device_id in numbers}
        last = _Tally(numbers, pools, frozenset(), frozenset(), catalog.supplies.totals)
        new = [result for uses in usage.among(catalog.ids).values() for _, result in uses]
    usage.tallies[catalog] = tally = _plus(last, new, catalog) if new else last
    return tally


def _plus(tally: _Tally, results: Iterable[AllocatedDevice], catalog: Catalog) -> _Tally:
    found = [(number, it) for it in results if (number := tally.numbers.get(it.id)) is not None]
    used = {number for number, _ in found}
    held = tally.held.union(n for n, it in found if it.consumed is None or n not in catalog.shareable)
    left = tally.left
    if left:
        costs = [catalog.counters.get(number, ()) for number in used - tally.shared - tally.held]
        costs += (catalog.supplies.of_share(it.id, it.consumed) for _, it in found if it.consumed)
        left = less(left, chain.from_iterable(costs))
    counted = {pool: (added, len(added)) for pool, (added, _) in tally.counted.items()}
    return _Tally(tally.numbers, counted, (tally.shared | used) - held, held, left)


class Occupancy:
    def __init__(self, catalog: Catalog, usage: Usage) -> None:
        self.catalog = catalog
        self._usage = usage
        _, _, self.shared, self.held, self.left = _tally(catalog, usage)

    @cached_property
    def uses(self) -> Mapping[int, Sequence[Use]]:
        return self._usage.among(self.catalog.ids)

    def holders(self, device: int) -> list[str]:
        return list(dict.fromkeys(claim for claim, _ in self.uses[device]))

    def holders_of_card(self, card: int) -> tuple[str, ...]:
        """Return the claims that have replicas or shares of a time-sliced card."""
        held = (device for device in self.catalog.time_sliced[card] if device in self.uses)
        return tuple(dict.fromkeys(claim for device in held for claim in self.holders(device)))

    @cached_property
    def takers(self) -> Mapping[int, tuple[str, ...]]:
        """By supply, the claims that have some of it."""
        found: defaultdict[int, dict[str, None]] = defaultdict(dict)
        for claims, cost in self._costs():
            for supply in (supply for supply, amount in cost if amount):
                found[supply].update(dict.fromkeys(claims))
        for card in self.catalog.time_sliced:
            if (shares := self.catalog.supplies.of_capacity(self.catalog.ids[card], SHARES)) is not None:
                found[shares].update(dict.fromkeys(self.holders_of_card(card)))
        return {supply: tuple(claims) for supply, claims in found.items()}

    def _costs(self) -> Iterator[tuple[list[str], Cost]]:
        catalog = self.catalog
        for device, uses in self.uses.items():
            if device in catalog.counters:
                yield self.holders(device), catalog.counters[device]
            for claim, result in uses:
                if result.consumed:
                    yield [claim], catalog.supplies.of_share(catalog.ids[device], result.consumed)
