"""Checks allocations that someone has already made."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from core.allocation.usage import Usage, Use
from core.devices import CounterId, Device, DeviceId, Pool


def overbooked(pools: Iterable[Pool], usage: Usage) -> set[DeviceId]:
    """The devices given out beyond what they have. For a counter, all in use that draw on it."""
    return {(pool.driver, pool.name, name) for pool in pools for name in _overbooked_in(pool, usage)}


def _overbooked_in(pool: Pool, usage: Usage) -> Iterator[str]:
    used = [
        (each, uses) for each in pool.devices if (uses := usage.uses((pool.driver, pool.name, each.name)))
    ]
    drawn: Counter[CounterId] = Counter()
    for device, _ in used:
        drawn.update(device.counters)
    overdrawn = {counter for counter, value in pool.counters.items() if drawn[counter] > value}
    for device, uses in used:
        if _oversold(device, uses) or not overdrawn.isdisjoint(device.counters):
            yield device.name


def _oversold(device: Device, uses: Sequence[Use]) -> bool:
    if not device.shareable or any(result.consumed is None for _, result in uses):
        return len(uses) > 1
    consumed: Counter[str] = Counter()
    for _, result in uses:
        consumed.update(dict(result.consumed or ()))
    return any(consumed[name] > value for name, value in device.capacity.items())
