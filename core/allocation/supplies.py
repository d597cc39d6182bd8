"""What a node's devices draw on: the counters of their pools, and the capacities of shareable devices."""

import math
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import NamedTuple

from core.devices import Device, DeviceId, Pool, RequestPolicy

Amounts = tuple[tuple[str, Fraction], ...]
Cost = tuple[tuple[int, int], ...]
"""Supplies by number, each with an amount in billionths: no quantity is finer, and fractions are slow."""
Kind = tuple[bool, str]
"""What the same supply of every card has in common: whether it is a counter, and its name."""

NANO = 10**9


class Supply(NamedTuple):
    driver: str
    pool: str
    owner: str
    """A counter set or a device."""
    is_counter: bool
    name: str


class Supplies:
    def __init__(self, pools: Iterable[Pool]) -> None:
        totals = {supply: value for pool in pools for supply, value in _supplies_of(pool)}
        self._numbers = {supply: number for number, supply in enumerate(totals)}
        self.all = tuple(totals)
        self.kinds: Sequence[Kind] = [(supply.is_counter, supply.name) for supply in totals]
        self.totals = tuple(map(_billionths, totals.values()))

    def of_counters(self, device_id: DeviceId, device: Device) -> Cost:
        driver, pool, _ = device_id
        return tuple(
            (self._numbers[Supply(driver, pool, owner, True, name)], _billionths(amount))
            for (owner, name), amount in device.counters.items()
        )

    def of_capacity(self, device_id: DeviceId, name: str) -> int | None:
        return self._numbers.get(Supply(*device_id, False, name))

    def of_share(self, device_id: DeviceId, amounts: Amounts) -> Cost:
        """A share may be older than the device's list of capacities. What is gone from it costs nothing."""
        found = ((self.of_capacity(device_id, name), amount) for name, amount in amounts)
        return tuple((number, _billionths(amount)) for number, amount in found if number is not None)


def covers(left: Sequence[int], cost: Cost) -> bool:
    return all(left[supply] >= amount for supply, amount in cost)


def less(left: tuple[int, ...], cost: Iterable[tuple[int, int]]) -> tuple[int, ...]:
    rest = list(left)
    for supply, amount in cost:
        rest[supply] -= amount
    return tuple(rest)


def beyond(device: Device, asked: Amounts) -> tuple[str, Fraction] | None:
    """The first amount that the device could not give even when idle."""
    for name, amount in asked:
        given = _rounded(amount, device.policies.get(name))
        if name not in device.capacity or given is None or given > device.capacity[name]:
            return name, amount
    return None


def share_of(device: Device, asked: Amounts) -> Amounts:
    """What a claim takes of each capacity, given that nothing it asks for is `beyond` the device."""
    amounts = dict(asked)

    def taken(name: str) -> Fraction:
        policy = device.policies.get(name, RequestPolicy(default=None))
        amount = _rounded(amounts[name], policy) if name in amounts else policy.default
        return device.capacity[name] if amount is None else amount

    return tuple((name, taken(name)) for name in sorted(device.capacity))


def _rounded(amount: Fraction, policy: RequestPolicy | None) -> Fraction | None:
    """Up to the next amount that the policy allows, if there is one."""
    if policy and policy.valid_values:
        return next((value for value in policy.valid_values if value >= amount), None)
    if not policy or policy.minimum is None:
        return amount
    above = max(amount - policy.minimum, Fraction(0))
    given = policy.minimum + (math.ceil(above / policy.step) * policy.step if policy.step else above)
    return given if policy.maximum is None or given <= policy.maximum else None


def _supplies_of(pool: Pool) -> Iterable[tuple[Supply, Fraction]]:
    for (owner, name), value in pool.counters.items():
        yield Supply(pool.driver, pool.name, owner, True, name), value
    for device in pool.devices:
        for name, value in device.capacity.items() if device.shareable else ():
            yield Supply(pool.driver, pool.name, device.name, False, name), value


def _billionths(amount: Fraction) -> int:
    return amount.numerator * NANO // amount.denominator
