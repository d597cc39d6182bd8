"""One node's devices, numbered in the scheduler's order, and all about them that no allocation changes."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, lru_cache

from core.allocation.misfit import UnusablePool
from core.allocation.sieve import Sifter
from core.allocation.supplies import Amounts, Cost, Supplies, beyond, share_of
from core.config import Sharing
from core.devices import (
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

_TERMS_KEPT = 64


@dataclass(frozen=True)
class Terms:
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


class Catalog:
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
        self.supplies = Supplies(usable)
        self.counters = {n: self.supplies.of_counters(*it) for n, it in enumerate(listed) if it[1].counters}
        self.sift = Sifter(self._devices, selectors).sift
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
        return {device: frozenset(supply for supply, _ in cost) for device, cost in enumerate(costs)}

    @cached_property
    def families(self) -> Mapping[int, tuple[int, ...]]:
        """For each device, all that counters tie it to, itself included: in effect, its card."""
        groups: list[tuple[set[int], set[int]]] = []
        for device, cost in self.counters.items():
            members, supplies = {device}, {supply for supply, _ in cost}
            for group in [group for group in groups if not supplies.isdisjoint(group[1])]:
                groups.remove(group)
                members, supplies = members | group[0], supplies | group[1]
            groups.append((members, supplies))
        families = [tuple(sorted(members)) for members, _ in groups]
        alone: dict[int, tuple[int, ...]] = {device: (device,) for device in range(len(self.ids))}
        return alone | {device: family for family in families for device in family}

    @cached_property
    def time_sliced(self) -> Mapping[int, tuple[int, ...]]:
        """The devices of each time-sliced card, under the shareable one or, if that is gone, a replica."""
        cards: defaultdict[DeviceId, list[int]] = defaultdict(list)
        for number, (driver, pool, name) in enumerate(self.ids):
            sharing = self._devices[number][1].attributes.get("sharing")
            if driver == DRIVER_NAME and sharing == Sharing.TIME_SLICING.value:
                cards[driver, pool, without_replica(name)].append(number)
        return {max(card, key=self.shareable.__contains__): tuple(card) for card in cards.values()}

    def could_give_when_idle(self, number: int, asked: Amounts) -> bool:
        """A time-sliced card publishes only the shares that the holders of its replicas leave."""
        device = self._devices[number][1]
        if not isinstance(replicas := device.attributes.get("replicas"), int):
            return False
        return not beyond(replace(device, capacity={**device.capacity, SHARES: Fraction(replicas)}), asked)

    def _terms(self, asked: Amounts, tolerations: tuple[Toleration, ...]) -> Terms:
        tainted, unable, shares = {}, {}, {}
        for number, (_, device) in enumerate(self._devices):
            for taint in reversed(device.taints):
                if taint.repels and not any(toleration.covers(taint) for toleration in tolerations):
                    tainted[number] = taint
            if excess := beyond(device, asked):
                unable[number] = excess
            elif device.shareable:
                shares[number] = share_of(device, asked)
        costs = {number: self.supplies.of_share(self.ids[number], share) for number, share in shares.items()}
        by_name_only = frozenset(
            number
            for number, share in shares.items()
            if any(amount > self._devices[number][1].capacity[name] for name, amount in share)
        )
        return Terms(tainted, unable, by_name_only, shares, costs)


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
