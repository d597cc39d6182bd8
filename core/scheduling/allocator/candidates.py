"""Describes one node's devices to the search: what is fixed about them, and what other claims have taken."""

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
    excess_capacity,
    share_of,
    subtract,
)
from core.scheduling.allocator.reasons import UnusablePool
from core.scheduling.allocator.selector_cache import SelectorCache

_ELIGIBILITIES_KEPT = 64


@dataclass(frozen=True)
class DeviceEligibility:
    """What a subrequest's tolerations and capacity requests mean for each device."""

    tainted: Mapping[int, Taint]
    """Each of these devices has a taint that the subrequest does not tolerate."""
    unable: Mapping[int, tuple[str, Fraction]]
    """Each of these devices could never give this amount of this capacity."""
    by_name_only: frozenset[int]
    """These shareable devices have less of some capacity than its default, which the subrequest takes."""
    shares: Mapping[int, Amounts]
    """The subrequest would consume these amounts of each shareable device."""
    costs: Mapping[int, Cost]
    """These are the `shares` as integers, for the search to compute with."""


class CandidateDevices:
    """One node's devices, numbered in the scheduler's order, with all that no allocation changes."""

    def __init__(self, pools: Sequence[Pool], selectors: Selectors, reverse: bool) -> None:
        self._pools = tuple(pools)
        in_order = [
            (pool, _as_unusable(pool)) for pool in sorted(pools, key=lambda pool: (pool.driver, pool.name))
        ]
        usable = [pool for pool, flaw in in_order if not flaw]
        self.unusable = tuple(flaw for _, flaw in in_order if flaw)
        listed = [((pool.driver, pool.name, each.name), each) for pool in usable for each in pool.devices]
        if reverse:
            listed.reverse()
        # As in the scheduler, pools with binding conditions are tried last.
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
        self.evaluate = SelectorCache(self._devices, selectors).evaluate
        self.eligibility = lru_cache(_ELIGIBILITIES_KEPT)(self._eligibility)

    def describes(self, pools: Sequence[Pool]) -> bool:
        """Return whether the pools are unchanged, so that this object can be reused."""
        return all(old is new or _alike(old, new) for old, new in zip(self._pools, pools, strict=True))

    def values(self, attribute: str) -> dict[int, tuple[Hashable, ...]]:
        """Return the attribute's values for each device that has it.

        The type is part of the value, because to Python 1 equals True.
        """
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
        """This maps each device to the consumables that it may draw on."""
        shares = self.eligibility((), ()).costs
        costs = (self.counters.get(device, ()) + shares.get(device, ()) for device in range(len(self.ids)))
        return {device: frozenset(consumable for consumable, _ in cost) for device, cost in enumerate(costs)}

    @cached_property
    def families(self) -> Mapping[int, tuple[int, ...]]:
        """This maps each device to its family: itself and all that shared counters tie it to.

        In effect, a family is the devices of one GPU.
        """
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
        """This lists the devices of each time-sliced GPU, under its shareable device or else a replica."""
        gpus: defaultdict[DeviceId, list[int]] = defaultdict(list)
        for number, (driver, pool, name) in enumerate(self.ids):
            sharing = self._devices[number][1].attributes.get("sharing")
            if driver == DRIVER_NAME and sharing == Sharing.TIME_SLICING.value:
                gpus[driver, pool, without_replica(name)].append(number)
        return {max(gpu, key=self.shareable.__contains__): tuple(gpu) for gpu in gpus.values()}

    def could_give_when_idle(self, number: int, asked: Amounts) -> bool:
        """Return whether a time-sliced GPU could give these amounts if it had no holders.

        It publishes only the shares that the holders of its replicas leave.
        """
        device = self._devices[number][1]
        if not isinstance(replicas := device.attributes.get("replicas"), int):
            return False
        return not excess_capacity(
            replace(device, capacity={**device.capacity, SHARES: Fraction(replicas)}), asked
        )

    def _eligibility(self, asked: Amounts, tolerations: tuple[Toleration, ...]) -> DeviceEligibility:
        tainted, unable, shares = {}, {}, {}
        for number, (_, device) in enumerate(self._devices):
            for taint in reversed(device.taints):
                if taint.blocks_scheduling and not any(
                    toleration.covers(taint) for toleration in tolerations
                ):
                    tainted[number] = taint
            if excess := excess_capacity(device, asked):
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
        return DeviceEligibility(
            tainted=tainted, unable=unable, by_name_only=by_name_only, shares=shares, costs=costs
        )


class Occupancy:
    """What other claims have taken of one node.

    `held` are the devices that a claim has whole, `shared` are those that claims have shares of, and `left`
    is the amount that remains of each consumable.
    """

    def __init__(self, candidates: CandidateDevices, usage: AllocatedState) -> None:
        self.candidates = candidates
        self._usage = usage
        _, _, self.shared, self.held, self.left = _tally(candidates, usage)

    @cached_property
    def uses(self) -> Mapping[int, Sequence[DeviceUse]]:
        return self._usage.among(self.candidates.ids)

    def holders(self, device: int) -> list[str]:
        return list(dict.fromkeys(claim for claim, _ in self.uses[device]))

    def holders_of_gpu(self, gpu: int) -> tuple[str, ...]:
        """Return the claims that have replicas or shares of a time-sliced GPU."""
        held = (device for device in self.candidates.time_sliced[gpu] if device in self.uses)
        return tuple(dict.fromkeys(claim for device in held for claim in self.holders(device)))

    @cached_property
    def takers(self) -> Mapping[int, tuple[str, ...]]:
        """This maps each consumable to the claims that have some of it."""
        found: defaultdict[int, dict[str, None]] = defaultdict(dict)
        for claims, cost in self._costs():
            for consumable in (consumable for consumable, amount in cost if amount):
                found[consumable].update(dict.fromkeys(claims))
        for gpu in self.candidates.time_sliced:
            if (
                shares := self.candidates.consumables.of_capacity(self.candidates.ids[gpu], SHARES)
            ) is not None:
                found[shares].update(dict.fromkeys(self.holders_of_gpu(gpu)))
        return {consumable: tuple(claims) for consumable, claims in found.items()}

    def _costs(self) -> Iterator[tuple[list[str], Cost]]:
        candidates = self.candidates
        for device, uses in self.uses.items():
            if device in candidates.counters:
                yield self.holders(device), candidates.counters[device]
            for claim, result in uses:
                if result.consumed:
                    yield [claim], candidates.consumables.of_share(candidates.ids[device], result.consumed)


class _Tally(NamedTuple):
    """What is taken of a node.

    Each pod adds to the previous tally, so its cost does not grow with the pods before it.
    """

    numbers: Mapping[DeviceId, int]
    counted: Mapping[tuple[str, str], tuple[list[AllocatedDevice], int]]
    """This has each pool's list from `AllocatedState.added_to`, and how much of it is in the tally."""
    shared: frozenset[int]
    held: frozenset[int]
    left: tuple[int, ...]


def _tally(candidates: CandidateDevices, usage: AllocatedState) -> _Tally:
    """Bring the node's tally up to date. It starts again if a claim was removed from one of its pools."""
    last: _Tally | None = usage.tallies.get(candidates)
    if last and all(usage.added_to(*pool) is added for pool, (added, _) in last.counted.items()):
        new = [result for added, count in last.counted.values() for result in added[count:]]
    else:
        numbers = {device_id: number for number, device_id in enumerate(candidates.ids)}
        pools = {device_id[:2]: (usage.added_to(*device_id[:2]), 0) for device_id in numbers}
        last = _Tally(numbers, pools, frozenset(), frozenset(), candidates.consumables.totals)
        new = [result for uses in usage.among(candidates.ids).values() for _, result in uses]
    usage.tallies[candidates] = tally = _with_results(last, new, candidates) if new else last
    return tally


def _with_results(tally: _Tally, results: Iterable[AllocatedDevice], candidates: CandidateDevices) -> _Tally:
    found = [(number, it) for it in results if (number := tally.numbers.get(it.id)) is not None]
    used = {number for number, _ in found}
    held = tally.held.union(n for n, it in found if it.consumed is None or n not in candidates.shareable)
    left = tally.left
    if left:
        costs = [candidates.counters.get(number, ()) for number in used - tally.shared - tally.held]
        costs += (candidates.consumables.of_share(it.id, it.consumed) for _, it in found if it.consumed)
        left = subtract(left, chain.from_iterable(costs))
    counted = {pool: (added, len(added)) for pool, (added, _) in tally.counted.items()}
    return _Tally(tally.numbers, counted, (tally.shared | used) - held, held, left)


def _as_unusable(pool: Pool) -> UnusablePool | None:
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
