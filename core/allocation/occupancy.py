"""What other claims have left of one node."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property

from core.allocation.catalog import Catalog
from core.allocation.supplies import Cost, less
from core.allocation.usage import Usage
from core.devices import SHARES


class Occupancy:
    def __init__(self, catalog: Catalog, usage: Usage) -> None:
        self.catalog = catalog
        self.uses = usage.among(catalog.ids)
        self.shared = frozenset(
            device
            for device in catalog.shareable.intersection(self.uses)
            if all(result.consumed is not None for _, result in self.uses[device])
        )
        self.held = frozenset(self.uses) - self.shared
        self.left = catalog.supplies.totals
        if self.left:
            self.left = less(self.left, (part for _, cost in self._costs() for part in cost))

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
