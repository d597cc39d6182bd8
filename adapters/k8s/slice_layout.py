"""Divides a pool into slices that the server's release accepts."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import TypeVar

from core.devices import CounterId, Device

T = TypeVar("T")

MOST_DEVICES_PER_SLICE = 128
_MOST_WITH_TAINTS_OR_COUNTERS = 64
_MOST_COUNTER_SETS = 8


@dataclass(frozen=True)
class Part:
    """What one slice holds."""

    devices: tuple[Device, ...] = ()
    counters: Mapping[CounterId, Fraction] = field(default_factory=dict)


def lay_out(devices: Sequence[Device], counters: Mapping[CounterId, Fraction], apart: bool) -> list[Part]:
    """Up to 1.34 counters must be in the slice of their devices; from 1.35 they must be `apart`.

    Either way each counter set's devices get one slice, since the scheduler keeps only the order within one.
    """
    by_set: dict[str, list[Device]] = defaultdict(list)
    for device in devices:
        by_set[next((name for name, _ in device.counters), "")].append(device)
    plain = by_set.pop("", [])
    # Shareable devices leave room for placeholders.
    fewer = any(device.taints or device.shareable for device in plain)
    most = _MOST_WITH_TAINTS_OR_COUNTERS if fewer else MOST_DEVICES_PER_SLICE
    parts = [Part(tuple(some)) for some in _batches(plain, most)]
    parts += [Part(tuple(some), {} if apart else _of_sets([name], counters)) for name, some in by_set.items()]
    if apart:
        parts += [Part((), _of_sets(names, counters)) for names in _batches(list(by_set), _MOST_COUNTER_SETS)]
    return parts or [Part()]


def _of_sets(names: Sequence[str], counters: Mapping[CounterId, Fraction]) -> dict[CounterId, Fraction]:
    return {counter: value for counter, value in counters.items() if counter[0] in names}


def _batches(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
