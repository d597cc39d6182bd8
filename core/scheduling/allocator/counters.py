"""Accounts for consumables: the shared counters of pools, and the capacities of shareable devices.

`AllocatedState` records what a cluster's allocated claims take, and `overbooked` checks it against the pools.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from core.model.claim import AllocatedDevice
from core.model.resource_slice import CounterId, Device, DeviceId, Pool, RequestPolicy

Amounts = tuple[tuple[str, Fraction], ...]
Cost = tuple[tuple[int, int], ...]
"""A cost pairs consumables' numbers with billionths. No quantity is finer, and fractions are slow."""
ConsumableKind = tuple[bool, str]
"""The same consumable of every GPU has one kind: whether it is a counter, and its name."""
DeviceUse = tuple[str, AllocatedDevice]
"""A use is a claim's key, and one result of its allocation."""

NANO = 10**9


class Consumable(NamedTuple):
    """One shared counter of a pool, or one capacity of a shareable device."""

    driver: str
    pool: str
    owner: str
    """The owner is a counter set or a device."""
    is_counter: bool
    name: str


class Consumables:
    """Numbers the consumables of a node's pools, and turns amounts of them into costs."""

    def __init__(self, pools: Iterable[Pool]) -> None:
        totals = {consumable: value for pool in pools for consumable, value in _consumables_of(pool)}
        self._numbers = {consumable: number for number, consumable in enumerate(totals)}
        self.all = tuple(totals)
        self.kinds: Sequence[ConsumableKind] = [
            (consumable.is_counter, consumable.name) for consumable in totals
        ]
        self.totals = tuple(map(_billionths, totals.values()))

    def of_counters(self, device_id: DeviceId, device: Device) -> Cost:
        driver, pool, _ = device_id
        return tuple(
            (self._numbers[Consumable(driver, pool, owner, True, name)], _billionths(amount))
            for (owner, name), amount in device.counters.items()
        )

    def of_capacity(self, device_id: DeviceId, name: str) -> int | None:
        return self._numbers.get(Consumable(*device_id, False, name))

    def of_share(self, device_id: DeviceId, amounts: Amounts) -> Cost:
        """Return the cost of a share. A capacity that the device has stopped listing costs nothing."""
        found = ((self.of_capacity(device_id, name), amount) for name, amount in amounts)
        return tuple((number, _billionths(amount)) for number, amount in found if number is not None)


class AllocatedState:
    """Records the devices that a cluster's allocated claims have. Admin access takes nothing.

    It is indexed by device, so that no call costs more in a larger cluster.
    """

    def __init__(self) -> None:
        self._by_device: dict[DeviceId, tuple[DeviceUse, ...]] = {}
        self._given: dict[str, list[AllocatedDevice]] = {}
        self._added: dict[tuple[str, str], list[AllocatedDevice]] = {}
        self.tallies = WeakKeyDictionary[Any, Any]()
        """`Occupancy` caches its last tally here, under the node's `CandidateDevices`."""

    def add(self, claim: str, devices: Iterable[AllocatedDevice]) -> None:
        """Record the claim's devices, in place of any that it had."""
        given = [device for device in devices if not device.admin_access]
        if given == self._given.get(claim, []):
            return
        self.remove(claim)
        for device in given:
            self._given[claim] = given
            self._by_device[device.id] = (*self.uses(device.id), (claim, device))
            self.added_to(device.driver, device.pool).append(device)

    def remove(self, claim: str) -> None:
        for device_id in {device.id for device in self._given.pop(claim, ())}:
            self._added.pop(device_id[:2], None)
            if others := tuple(use for use in self._by_device.pop(device_id) if use[0] != claim):
                self._by_device[device_id] = others

    def added_to(self, driver: str, pool: str) -> list[AllocatedDevice]:
        """Return the pool's latest results. The list only grows, and a removal begins a new one."""
        return self._added.setdefault((driver, pool), [])

    def holders(self, device_id: DeviceId) -> tuple[str, ...]:
        """Return each claim that has the device once, in the order in which they were added."""
        return tuple(dict.fromkeys(claim for claim, _ in self.uses(device_id)))

    def results(self, claim: str) -> list[AllocatedDevice]:
        ids = sorted({device.id for device in self._given.get(claim, ())})
        return [result for each in ids for holder, result in self.uses(each) if holder == claim]

    def uses(self, device_id: DeviceId) -> Sequence[DeviceUse]:
        return self._by_device.get(device_id, ())

    def among(self, ids: Sequence[DeviceId]) -> dict[int, Sequence[DeviceUse]]:
        """Return the uses of those devices that have any, by their position in `ids`."""
        known = self._by_device
        return {number: known[device_id] for number, device_id in enumerate(ids) if device_id in known}


def covers(left: Sequence[int], cost: Cost) -> bool:
    return all(left[consumable] >= amount for consumable, amount in cost)


def subtract(left: tuple[int, ...], cost: Iterable[tuple[int, int]]) -> tuple[int, ...]:
    rest = list(left)
    for consumable, amount in cost:
        rest[consumable] -= amount
    return tuple(rest)


def excess_capacity(device: Device, asked: Amounts) -> tuple[str, Fraction] | None:
    """Return the first amount that the device could not give even when idle, if there is one."""
    for name, amount in asked:
        given = _rounded(amount, device.policies.get(name))
        if name not in device.capacity or given is None or given > device.capacity[name]:
            return name, amount
    return None


def share_of(device: Device, asked: Amounts) -> Amounts:
    """Return what a claim consumes of each capacity. No amount that it asks for may exceed the device's."""
    amounts = dict(asked)

    def taken(name: str) -> Fraction:
        policy = device.policies.get(name, RequestPolicy(default=None))
        amount = _rounded(amounts[name], policy) if name in amounts else policy.default
        return device.capacity[name] if amount is None else amount

    return tuple((name, taken(name)) for name in sorted(device.capacity))


def overbooked(pools: Iterable[Pool], usage: AllocatedState) -> set[DeviceId]:
    """Return the devices that are allocated beyond what they have.

    An overdrawn counter implicates every device in use that draws on it.
    """
    return {(pool.driver, pool.name, name) for pool in pools for name in _overbooked_in(pool, usage)}


def _overbooked_in(pool: Pool, usage: AllocatedState) -> Iterator[str]:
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


def _oversold(device: Device, uses: Sequence[DeviceUse]) -> bool:
    if not device.shareable or any(result.consumed is None for _, result in uses):
        return len(uses) > 1
    consumed: Counter[str] = Counter()
    for _, result in uses:
        consumed.update(dict(result.consumed or ()))
    return any(consumed[name] > value for name, value in device.capacity.items())


def _rounded(amount: Fraction, policy: RequestPolicy | None) -> Fraction | None:
    """Round up to the next amount that the request policy allows, or return None if there is none."""
    if policy and policy.valid_values:
        return next((value for value in policy.valid_values if value >= amount), None)
    if not policy or policy.minimum is None:
        return amount
    above = max(amount - policy.minimum, Fraction(0))
    given = policy.minimum + (math.ceil(above / policy.step) * policy.step if policy.step else above)
    return given if policy.maximum is None or given <= policy.maximum else None


def _consumables_of(pool: Pool) -> Iterable[tuple[Consumable, Fraction]]:
    for (owner, name), value in pool.counters.items():
        yield Consumable(pool.driver, pool.name, owner, True, name), value
    for device in pool.devices:
        for name, value in device.capacity.items() if device.shareable else ():
            yield Consumable(pool.driver, pool.name, device.name, False, name), value


def _billionths(amount: Fraction) -> int:
    return amount.numerator * NANO // amount.denominator
