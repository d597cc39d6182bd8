"""Knows which cards the scheduler may still find in the node's ResourceSlices."""

import threading
from collections.abc import Iterable

from core.ports.clock import Clock


class PublishedCards:
    """A card counts from before it can be written to a slice until a write without it has been answered."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._intended: frozenset[str] = frozenset()
        self._listed: set[str] = set()
        self._removed_at: dict[str, float] = {}
        self.is_known = False
        """Whether this agent has written or read the slices. Until then they may be the last agent's."""
        self.inherited: frozenset[str] = frozenset()
        """The cards that the last agent may have left in its slices."""

    def intend(self, cards: Iterable[str]) -> None:
        """Note the cards that the next write may list."""
        with self._lock:
            self._intended = frozenset(cards)

    def begin_write(self, cards: Iterable[str]) -> bool:
        """Note that these are about to be written. Returns False if one is no longer meant to be."""
        with self._lock:
            if is_current := self._intended.issuperset(cards := set(cards)):
                self._listed |= cards
            return is_current

    def note_found(self, cards: Iterable[str]) -> None:
        """Note what a read of the slices has shown, unless a write has been answered meanwhile."""
        with self._lock:
            if not self.is_known:
                self._listed.update(cards)
                self.is_known = True

    def confirm(self, cards: Iterable[str]) -> None:
        """Note that the slices now list only these."""
        with self._lock:
            removed = self._listed - set(cards)
            self._removed_at |= dict.fromkeys(removed, self._clock.seconds())
            self._listed -= removed
            self.is_known = True

    def may_list(self, card: str) -> bool:
        with self._lock:
            return card in self._listed or card in self._intended

    def removed_at(self, card: str) -> float | None:
        """Return when the card last left the slices, or None if it was never seen in them."""
        return self._removed_at.get(card)
