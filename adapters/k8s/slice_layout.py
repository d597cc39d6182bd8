"""Divides a pool into slices that the server's release accepts."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import TypeVar

from core.devices import CounterId, Device
from core.releases import Release
from core.slice_support import ALWAYS_FIT_ONE_SLICE

T = TypeVar("T")

_MOST_DEVICES = 128
_MOST_COUNTER_SETS = 8
_COUNTERS_APART_FROM = (1, 35)


@dataclass(frozen=True)
class Part:
    """What one slice holds."""

    devices: tuple[Device, ...] = ()
    counters: Mapping[CounterId, Fraction] = field(default_factory=dict)


def lay_out(
    devices: Sequence[Device], counters: Mapping[CounterId, Fraction], server: Release, spare: int = 0
) -> list[Part]:
    """Up to 1.34 counters must be in the slice of their devices, and from 1.35 they must not.

    Either way each counter set's devices get one slice, since the scheduler may keep only the order within
    one. Each slice of devices has room for `spare` more, which may be tainted.
    """
    apart = server >= _COUNTERS_APART_FROM
    by_set: dict[str, list[Device]] = defaultdict(list)
    for device in devices:
        by_set[next((name for name, _ in device.counters), "")].append(device)
    parts = []
    for name, some in sorted(by_set.items(), key=lambda each: each[0] != ""):
        is_limited = apart and (name or spare or any(device.taints for device in some))
        most = (ALWAYS_FIT_ONE_SLICE if is_limited else _MOST_DEVICES) - spare
        parts += [Part(tuple(it), {} if apart else _of_sets([name], counters)) for it in _batches(some, most)]
    if apart:
        sets = _batches([name for name in by_set if name], _MOST_COUNTER_SETS)
        parts += [Part((), _of_sets(names, counters)) for names in sets]
    return parts or [Part()]


def _of_sets(names: Sequence[str], counters: Mapping[CounterId, Fraction]) -> dict[CounterId, Fraction]:
    return {counter: value for counter, value in counters.items() if counter[0] in names}


def _batches(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
