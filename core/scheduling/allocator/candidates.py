"""One node's devices, numbered in the scheduler's order, and all about them that no allocation changes."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import chain
from typing import NamedTuple

from core.model.claim import AllocatedDevice
from core.model.config import Sharing
from core.model.resource_slice import (
    DRIVER_NAME,
    SHARES,
    DeviceId,
    Pool,
    Scalar,
    Taint,
    Toleration,
    elements_of,
    without_replica,
)
from core.ports.selectors import Selectors
from core.scheduling.allocator.counters import (
    AllocatedState,
    Amounts,
    Consumables,
    Cost,
    DeviceUse,
    beyond,
    less,
    share_of,
)
from core.scheduling.allocator.reasons import UnusablePool
from core.scheduling.allocator.selector_cache import SelectorCache

# MERGED: One node's devices, numbered in the scheduler's order, and all about them that no allocation changes.


_TERMS_KEPT = 64


@dataclass(frozen=True)
class DeviceEligibility:
    """What an ask's tolerations and amounts mean for each device."""

    tainted: Mapping[int, Taint]
    unable: Mapping[int, tuple[str, Fraction]]
    """The amount that the device could never give."""
    by_name_only: frozenset[int]
    """The shareable devices whose default for some capacity is more than they have, if the ask takes it."""
    shares: Mapping[int, Amounts]
    """What the ask would take of each shareable device."""
    costs: Mapping[int, Cost]
    """The same, for reckoning."""


class CandidateDevices:
    def __init__(self, pools: Sequence[Pool], selectors: Selectors, reverse: bool) -> None:
        self._pools = tuple(pools)
        in_order = [(pool, _flaw(pool)) for pool in sorted(pools, key=lambda pool: (pool.driver, pool.name))]
        usable = [pool for pool, flaw in in_order if not flaw]
        self.unusable = tuple(flaw for _, flaw in in_order if flaw)
        listed = [((pool.driver, pool.name, each.name), each) for pool in usable for each in pool.devices]
        if reverse:
            listed.reverse()
        # As in the scheduler, pools whose devices make pods wait are the last resort.
        if slow := {(it.driver, it.name) for it in usable if any(d.binding_conditions for d in it.devices)}:
            listed.sort(key=lambda each: each[0][:2] in slow)
        self.ids: tuple[DeviceId, ...] = tuple(device_id for device_id, _ in listed)
        self._devices = [(driver, device) for (driver, _, _), device in listed]
        self.shareable = frozenset(n for n, (_, device) in enumerate(listed) if device.shareable)
        self.unsupported = {n: it.unsupported for n, (_, it) in enumerate(listed) if it.unsupported}
        self.conditions = {
            number: (device.binding_conditions, device.binding_failure_conditions)
            for number, (_, device) in enumerate(listed)
            if device.binding_conditions
        }
        self.consumables = Consumables(usable)
        self.counters = {
            n: self.consumables.of_counters(*it) for n, it in enumerate(listed) if it[1].counters
        }
        self.sift = SelectorCache(self._devices, selectors).sift
        self.terms = lru_cache(_TERMS_KEPT)(self._terms)

    def describes(self, pools: Sequence[Pool]) -> bool:
        return all(old is new or _alike(old, new) for old, new in zip(self._pools, pools, strict=True))

    def values(self, attribute: str) -> dict[int, tuple[Hashable, ...]]:
        """By device, for those that have it. The type is part of the value: to Python, 1 equals True."""
        domain, _, name = attribute.partition("/")
        found = (
            device.attributes.get(attribute, device.attributes.get(name) if driver == domain else None)
            for driver, device in self._devices
        )
        return {
            number: tuple(map(_typed, elements_of(value)))
            for number, value in enumerate(found)
            if value is not None
        }

    @cached_property
    def draws_on(self) -> Mapping[Hashable, frozenset[int]]:
        """For each device, the supplies that it may cost."""
        shares = self.terms((), ()).costs
        costs = (self.counters.get(device, ()) + shares.get(device, ()) for device in range(len(self.ids)))
        return {device: frozenset(consumable for consumable, _ in cost) for device, cost in enumerate(costs)}

    @cached_property
    def families(self) -> Mapping[int, tuple[int, ...]]:
        """For each device, all that counters tie it to, itself included: in effect, its GPU."""
        groups: list[tuple[set[int], set[int]]] = []
        for device, cost in self.counters.items():
            members, consumables = {device}, {consumable for consumable, _ in cost}
            for group in [group for group in groups if not consumables.isdisjoint(group[1])]:
                groups.remove(group)
                members, consumables = members | group[0], consumables | group[1]
            groups.append((members, consumables))
        families = [tuple(sorted(members)) for members, _ in groups]
        alone: dict[int, tuple[int, ...]] = {device: (device,) for device in range(len(self.ids))}
        return alone | {device: family for family in families for device in family}

    @cached_property
    def time_sliced(self) -> Mapping[int, tuple[int, ...]]:
        """The devices of each time-sliced GPU, under the shareable one or, if that is gone, a replica."""
        gpus: defaultdict[DeviceId, list[int]] = defaultdict(list)
        for number, (driver, pool, name) in enumerate(self.ids):
            sharing = self._devices[number][1].attributes.get("sharing")
            if driver == DRIVER_NAME and sharing == Sharing.TIME_SLICING.value:
                gpus[driver, pool, without_replica(name)].append(number)
        return {max(gpu, key=self.shareable.__contains__): tuple(gpu) for gpu in gpus.values()}

    def could_give_when_idle(self, number: int, asked: Amounts) -> bool:
        """A time-sliced GPU publishes only the shares that the holders of its replicas leave."""
        device = self._devices[number][1]
        if not isinstance(replicas := device.attributes.get("replicas"), int):
            return False
        return not beyond(replace(device, capacity={**device.capacity, SHARES: Fraction(replicas)}), asked)

    def _terms(self, asked: Amounts, tolerations: tuple[Toleration, ...]) -> DeviceEligibility:
        tainted, unable, shares = {}, {}, {}
        for number, (_, device) in enumerate(self._devices):
            for taint in reversed(device.taints):
                if taint.repels and not any(toleration.covers(taint) for toleration in tolerations):
                    tainted[number] = taint
            if excess := beyond(device, asked):
                unable[number] = excess
            elif device.shareable:
                shares[number] = share_of(device, asked)
        costs = {
            number: self.consumables.of_share(self.ids[number], share) for number, share in shares.items()
        }
        by_name_only = frozenset(
            number
            for number, share in shares.items()
            if any(amount > self._devices[number][1].capacity[name] for name, amount in share)
        )
        return DeviceEligibility(tainted, unable, by_name_only, shares, costs)


def _flaw(pool: Pool) -> UnusablePool | None:
    if not pool.complete:
        flaw = "lacks some of its ResourceSlices"
    elif len({device.name for device in pool.devices}) < len(pool.devices):
        flaw = "lists a device twice"
    elif not all(device.counters.keys() <= pool.counters.keys() for device in pool.devices):
        flaw = "has a device that draws on an unknown counter"
    else:
        return None
    return UnusablePool(pool.driver, pool.name, flaw)


def _typed(value: Scalar) -> Hashable:
    typed: tuple[object, Scalar] = type(value), value
    return typed


def _alike(old: Pool, new: Pool) -> bool:
    return old == new and _types(old) == _types(new)


def _types(pool: Pool) -> list[dict[str, type]]:
    return [
        {name: type(each) for name, value in device.attributes.items() for each in elements_of(value)}
        for device in pool.devices
    ]


# MERGED: What other claims have left of one node.


class _Tally(NamedTuple):
    """What is taken of a node. A pod adds to the last one, so its cost does not grow with those before it."""

    numbers: Mapping[DeviceId, int]
    counted: Mapping[tuple[str, str], tuple[list[AllocatedDevice], int]]
    """By pool, its list from `Usage.added_to` and how much of that is in the tally."""
    shared: frozenset[int]
    held: frozenset[int]
    left: tuple[int, ...]


def _tally(catalog: CandidateDevices, usage: AllocatedState) -> _Tally:
    last: _Tally | None = usage.tallies.get(catalog)
    if last and all(usage.added_to(*pool) is added for pool, (added, _) in last.counted.items()):
        new = [result for added, count in last.counted.values() for result in added[count:]]
    else:
        numbers = {device_id: number for number, device_id in enumerate(catalog.ids)}
        pools = {device_id[:2]: (usage.added_to(*device_id[:2]), 0) for device_id in numbers}
        last = _Tally(numbers, pools, frozenset(), frozenset(), catalog.consumables.totals)
        new = [result for uses in usage.among(catalog.ids).values() for _, result in uses]
    usage.tallies[catalog] = tally = _plus(last, new, catalog) if new else last
    return tally


def _plus(tally: _Tally, results: Iterable[AllocatedDevice], catalog: CandidateDevices) -> _Tally:
    found = [(number, it) for it in results if (number := tally.numbers.get(it.id)) is not None]
    used = {number for number, _ in found}
    held = tally.held.union(n for n, it in found if it.consumed is None or n not in catalog.shareable)
    left = tally.left
    if left:
        costs = [catalog.counters.get(number, ()) for number in used - tally.shared - tally.held]
        costs += (catalog.consumables.of_share(it.id, it.consumed) for _, it in found if it.consumed)
        left = less(left, chain.from_iterable(costs))
    counted = {pool: (added, len(added)) for pool, (added, _) in tally.counted.items()}
    return _Tally(tally.numbers, counted, (tally.shared | used) - held, held, left)


class Occupancy:
    def __init__(self, catalog: CandidateDevices, usage: AllocatedState) -> None:
        self.catalog = catalog
        self._usage = usage
        _, _, self.shared, self.held, self.left = _tally(catalog, usage)

    @cached_property
    def uses(self) -> Mapping[int, Sequence[DeviceUse]]:
        return self._usage.among(self.catalog.ids)

    def holders(self, device: int) -> list[str]:
        return list(dict.fromkeys(claim for claim, _ in self.uses[device]))

    def holders_of_gpu(self, gpu: int) -> tuple[str, ...]:
        """Return the claims that have replicas or shares of a time-sliced GPU."""
        held = (device for device in self.catalog.time_sliced[gpu] if device in self.uses)
        return tuple(dict.fromkeys(claim for device in held for claim in self.holders(device)))

    @cached_property
    def takers(self) -> Mapping[int, tuple[str, ...]]:
        """By supply, the claims that have some of it."""
        found: defaultdict[int, dict[str, None]] = defaultdict(dict)
        for claims, cost in self._costs():
            for consumable in (consumable for consumable, amount in cost if amount):
                found[consumable].update(dict.fromkeys(claims))
        for gpu in self.catalog.time_sliced:
            if (shares := self.catalog.consumables.of_capacity(self.catalog.ids[gpu], SHARES)) is not None:
                found[shares].update(dict.fromkeys(self.holders_of_gpu(gpu)))
        return {consumable: tuple(claims) for consumable, claims in found.items()}

    def _costs(self) -> Iterator[tuple[list[str], Cost]]:
        catalog = self.catalog
        for device, uses in self.uses.items():
            if device in catalog.counters:
                yield self.holders(device), catalog.counters[device]
            for claim, result in uses:
                if result.consumed:
                    yield [claim], catalog.consumables.of_share(catalog.ids[device], result.consumed)
