"""Which releases have each quirk of the scheduler, and how many cases it may excuse."""

from typing import NamedTuple

from tests.support.scheduling.brute_force import Quirk

ORDER_FIXED_IN = (1, 36, 0)
"""From here the scheduler takes pools and slices by name. Before, each attempt has an order of its own."""
MAX_REORDERED_IN_300 = 29


class Excuse(NamedTuple):
    fixed_in: tuple[int, ...]
    most_in_300: int
    """One more than any release needs for the first 300 cases, were it to take each in its worst order."""


EXCUSES = {
    Quirk.PARTIAL_POOLS: Excuse((1, 35, 0), 17),
    Quirk.BLIND_DISTINCT: Excuse((1, 35, 0), 12),
    Quirk.COUNTERS_PER_SHARE: Excuse((1, 35, 0), 12),
    Quirk.UNCHECKED_ALL: Excuse((1, 35, 0), 2),
    Quirk.REPEATS: Excuse((1, 36, 0), 24),
    Quirk.STRAYING_ALL: Excuse((1, 36, 0), 2),
    Quirk.FREE_SHARES: Excuse((1, 36, 2), 8),
    Quirk.COUNTER_LEAK: Excuse((1, 36, 3), 15),
    Quirk.FORGETFUL_DISTINCT: Excuse((1, 37, 0), 4),
}


def quirks_of(release):
    return frozenset(quirk for quirk in Quirk if release < EXCUSES[quirk].fixed_in)
