"""Counts a shared GPU's replica devices and the shares of its own device together.

The scheduler counts them apart, and the agent sees only the claims that it has prepared.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

from core.model.claim import AllocatedDevice
from core.model.claim_spec import MAX_DEVICES
from core.model.resource_slice import DRIVER_NAME, SHARES, Device, DeviceId, Pool, without_replica
from core.scheduling.allocator.counters import AllocatedState, DeviceUse, excess_capacity, share_of


@dataclass
class SharedGpu:
    """A shared GPU is published in two forms: as replica devices, and as one device with a share capacity."""

    id: DeviceId
    total: int
    replicas: list[Device] = field(default_factory=list)
    """These are the replicas that are listed now, which may be fewer than `total`."""
    listed_shares: Fraction = Fraction(0)
    """This is the capacity of the device that has the GPU's own name."""

    def id_of(self, replica: Device) -> DeviceId:
        return *self.id[:2], replica.name

    def shares_in(self, result: AllocatedDevice) -> Fraction:
        """Return how many shares a result takes. One from before the GPU was shared takes them all."""
        if result.id != self.id:
            return Fraction(1)
        if result.consumed is None:
            return Fraction(self.total)
        return dict(result.consumed).get(SHARES, Fraction(1))


SharedGpus = Mapping[DeviceId, SharedGpu]
"""The GPUs are keyed by the id of the device that has the GPU's own name."""


def shared_gpus(pools: Iterable[Pool]) -> SharedGpus:
    gpus: dict[DeviceId, SharedGpu] = {}
    for pool in (pool for pool in pools if pool.driver == DRIVER_NAME):
        for device in pool.devices:
            if type(total := device.attributes.get("replicas")) is int and total > 0:
                gpu_id = _gpu_id((pool.driver, pool.name, device.name))
                gpu = gpus.setdefault(gpu_id, SharedGpu(gpu_id, total))
                if device.name == gpu_id[2]:
                    gpu.listed_shares = device.capacity.get(SHARES, Fraction(0))
                else:
                    gpu.replicas.append(device)
    return gpus


class SharedGpuUsage:
    """Tracks what claims have of shared GPUs, also through devices that no slice lists any more."""

    def __init__(self, usage: AllocatedState) -> None:
        self._usage = usage
        self._replicas: dict[DeviceId, list[DeviceUse]] = {}
        self._gpus_of: dict[str, set[DeviceId]] = {}

    def add(self, claim: str, devices: Iterable[AllocatedDevice]) -> None:
        """Replace whatever the claim had before."""
        for gpu_id in self._gpus_of.pop(claim, ()):
            if others := [use for use in self._replicas.pop(gpu_id) if use[0] != claim]:
                self._replicas[gpu_id] = others
        for result in devices:
            if not result.admin_access and (gpu_id := _gpu_id(result.id)) != result.id:
                self._gpus_of.setdefault(claim, set()).add(gpu_id)
                self._replicas.setdefault(gpu_id, []).append((claim, result))

    def colliding_claims(self, gpus: SharedGpus) -> set[str]:
        """Return the claims on the GPUs that have been given out beyond their replicas."""
        return {claim for gpu in gpus.values() if self._shares_left(gpu) < 0 for claim, _ in self._uses(gpu)}

    def as_seen_by_allocator(
        self, pools: Sequence[Pool], gpus: SharedGpus, left_for_shares: Counter[DeviceId]
    ) -> AllocatedState:
        """Return one node's usage, in which neither form of a GPU has more free than the GPU has left.

        `left_for_shares` says how many more of each GPU's replicas to leave for its shares.
        """
        results: defaultdict[str, list[AllocatedDevice]] = defaultdict(list)
        listed = [(pool.driver, pool.name, device.name) for pool in pools for device in pool.devices]
        stand_ins = (self._stand_in_uses(gpu, left_for_shares[gpu.id]) for gpu in gpus.values())
        for uses in *map(self._usage.uses, listed), *stand_ins:
            for claim, result in uses:
                results[claim].append(result)
        usage = AllocatedState()
        for claim, devices in results.items():
            usage.add(claim, devices)
        return usage

    def overdrawn_by(self, devices: Sequence[AllocatedDevice], gpus: SharedGpus) -> Counter[DeviceId]:
        """Return each GPU that these would overbook by taking both its forms, with the shares they take."""
        taken: defaultdict[DeviceId, Fraction] = defaultdict(Fraction)
        as_shares: Counter[DeviceId] = Counter()
        for result in devices:
            if not result.admin_access and (gpu := gpus.get(_gpu_id(result.id))):
                taken[gpu.id] += gpu.shares_in(result)
                as_shares[gpu.id] += math.ceil(gpu.shares_in(result)) if result.id == gpu.id else 0
        return Counter({it: as_shares[it] for it, n in taken.items() if n > self._shares_left(gpus[it])})

    def on_replicas(
        self, devices: Sequence[AllocatedDevice], gpus: SharedGpus
    ) -> tuple[AllocatedDevice, ...]:
        """Return the devices with free replicas in place of each share, where its GPU lists enough.

        Nothing keeps the scheduler from giving away the replicas that an unprepared share stands for.
        """
        results = list(devices)
        for share in devices:
            if (gpu := gpus.get(share.id)) and (replicas := self._replicas_for(share, gpu, results)):
                place = results.index(share)
                results[place : place + 1] = replicas
        return tuple(results)

    def _replicas_for(
        self, share: AllocatedDevice, gpu: SharedGpu, beside: Sequence[AllocatedDevice]
    ) -> list[AllocatedDevice]:
        count, taken = math.ceil(gpu.shares_in(share)), {result.id for result in beside}
        others = tuple((name, amount) for name, amount in share.consumed or () if amount and name != SHARES)
        # Replicas would not keep the amount of memory that a claim for several shares has reserved.
        if share.admin_access or share.consumed is None or (others and count > 1):
            return []
        free = [
            replica
            for replica in reversed(self._free(gpu))
            if gpu.id_of(replica) not in taken
            and _is_usable_by(replica, share)
            and not excess_capacity(replica, others)
        ]
        if len(free) < count or len(beside) + count - 1 > MAX_DEVICES:
            return []
        return [
            replace(
                share, device=it.name, share_id=None, consumed=share_of(it, others) if it.shareable else None
            )
            for it in free[:count]
        ]

    def _stand_in_uses(self, gpu: SharedGpu, left_for_shares: int) -> Iterator[DeviceUse]:
        """Yield uses that stand for what each form's holders take from the other."""
        left, uses = max(self._shares_left(gpu), Fraction(0)), self._uses(gpu)
        holder = uses[0][0] if uses else ""
        stand_in = AllocatedDevice("", *gpu.id)
        free = sorted(self._free(gpu), key=lambda replica: not replica.taints)
        may_stay_free = max(math.floor(left) - left_for_shares, 0)
        for replica in free[: max(len(free) - may_stay_free, 0)]:
            yield holder, replace(stand_in, device=replica.name)
        seen = sum(gpu.shares_in(result) for _, result in self._usage.uses(gpu.id))
        if (surplus := gpu.listed_shares - seen - left) > 0:
            yield holder, replace(stand_in, consumed=((SHARES, surplus),))

    def _free(self, gpu: SharedGpu) -> list[Device]:
        return [replica for replica in gpu.replicas if not self._usage.uses(gpu.id_of(replica))]

    def _uses(self, gpu: SharedGpu) -> list[DeviceUse]:
        return [*self._usage.uses(gpu.id), *self._replicas.get(gpu.id, ())]

    def _shares_left(self, gpu: SharedGpu) -> Fraction:
        return gpu.total - sum((gpu.shares_in(result) for _, result in self._uses(gpu)), Fraction(0))


def _gpu_id(device: DeviceId) -> DeviceId:
    driver, pool, name = device
    return driver, pool, without_replica(name) if driver == DRIVER_NAME else name


def _is_usable_by(replica: Device, share: AllocatedDevice) -> bool:
    repelling = (taint for taint in replica.taints if taint.blocks_scheduling)
    tolerated = (any(toleration.covers(taint) for toleration in share.tolerations) for taint in repelling)
    return not replica.unsupported and all(tolerated)
