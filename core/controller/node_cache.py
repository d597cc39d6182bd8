"""The nodes that immediate claims can be put on, and what is taken there."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from core.controller.events import overbooked_gpu
from core.controller.shared_gpus import SharedGpus, SharedGpuUsage, shared_gpus
from core.errors import Problem, refusal
from core.model.claim import AllocatedDevice
from core.model.claim_spec import ClaimSpec, DeviceClass
from core.model.resource_slice import DeviceId, Pool, Taint, TaintRule, without_replica
from core.scheduling.allocator.allocator import Allocation, Allocator
from core.scheduling.allocator.budget import SearchEffort, SearchGivenUp
from core.scheduling.allocator.counters import AllocatedState, overbooked

Fit = tuple[AllocatedDevice, ...] | Problem | SearchGivenUp
_Rank = tuple[bool, int, str]
# Below this share of the fleet, sorting some nodes is quicker than picking them out of all.
_FEW = 1 / 16


class NodeCache:
    """No change costs more in a larger cluster. Each notes its nodes in `gained` and `touched`."""

    def __init__(self, allocator: Allocator, on_gain: Callable[[], None]) -> None:
        self._allocator = allocator
        self._on_gain = on_gain
        self._usage = AllocatedState()
        self._gpu_usage = SharedGpuUsage(self._usage)
        self._taken: dict[str, frozenset[DeviceId]] = {}
        self._published: dict[str, Sequence[Pool]] = {}
        self._rules: dict[str, TaintRule] = {}
        self._pools: dict[str, Sequence[Pool]] = {}
        """As published, with the taints of the rules."""
        self._gpus: dict[str, SharedGpus] = {}
        self._evicting: dict[str, dict[DeviceId, list[Taint]]] = {}
        self._homes: dict[tuple[str, str], str] = {}
        self._closed: dict[str, Problem] = {}
        self._ranks: dict[str, _Rank] = {}
        self._in_order: list[_Rank] = []
        self._versions: dict[str, object] = {}
        self.classes: dict[str, DeviceClass] = {}
        self.halted: Problem | None = None
        """Why no device at all may be given out."""
        self.gained: set[str] = set()
        """What did not fit on these may fit now."""
        self.touched: set[str] = set()
        """These may be overbooked."""

    def set_node(self, node: str, pools: Sequence[Pool], closed: Problem | None = None) -> None:
        """`closed` says why it takes no new claim. A node without pools is forgotten."""
        for pool in self._pools.pop(node, ()):
            self._homes.pop((pool.driver, pool.name), None)
        for table in self._closed, self._published, self._gpus, self._evicting, self._versions:
            table.pop(node, None)
        self._unrank(node)
        self._gain({node})
        if pools:
            self._published[node], self._versions[node] = pools, object()
            self._pools[node] = pools = [pool.under(self._rules_for(pool)) for pool in pools]
            self._gpus[node] = shared_gpus(pools)
            self._evicting[node] = _evicting_taints(pools)
            self._homes.update({(pool.driver, pool.name): node for pool in pools})
            self._closed.update({node: closed} if closed else {})
            self._touch(node)

    def set_rules(self, rules: Iterable[TaintRule]) -> None:
        before, self._rules = self._rules, {rule.name: rule for rule in rules}
        changed = set(before.values()).symmetric_difference(self._rules.values())
        for node in {node for pool, node in self._homes.items() if any(_covers(it, *pool) for it in changed)}:
            self.set_node(node, self._published[node], self._closed.get(node))

    def take(self, claim: str, devices: Sequence[AllocatedDevice]) -> None:
        """Replaces whatever the claim had before."""
        before, now = self._taken.pop(claim, frozenset()), frozenset(device.id for device in devices)
        if now:
            self._taken[claim] = now
        self._usage.add(claim, devices)
        self._gpu_usage.add(claim, devices)
        self._gain(self._nodes_of(before - now))
        self._versions.update({node: object() for node in self._nodes_of(before ^ now)})
        for node in self._nodes_of(before | now):
            self._touch(node)

    def version(self, node: str) -> object:
        """Return something that stays the same until the node's devices or their holders change."""
        return self._versions.get(node)

    def has_all(self, nodes: Iterable[str]) -> bool:
        return all(node in self._pools for node in nodes)

    def nodes(self) -> set[str]:
        return set(self._pools)

    def tightest_first(self, among: set[str]) -> Iterator[str]:
        """Filling the node with the least room leaves whole nodes for the claims that need them."""
        ranks = self._in_order
        if len(among) < _FEW * len(ranks):
            ranks = sorted(self._ranks[node] for node in among if node in self._ranks)
        return (node for _, _, node in ranks if node in among)

    def fit(self, claim_spec: ClaimSpec, node: str, effort: SearchEffort | None = None) -> Fit:
        """Raises Refusal if no other node should be tried. A pause must not outlast the node's `version`."""
        if self.halted:
            raise refusal(self.halted)
        if closed := self._closed.get(node):
            return closed
        pools, gpus, kept = self._pools.get(node, ()), self._gpus.get(node, {}), Counter[DeviceId]()
        while True:
            usage = self._gpu_usage.as_seen_by_allocator(pools, gpus, kept) if gpus else self._usage
            # The scheduler starts from the other end, so the two seldom reach for the same device.
            outcome = self._allocator.allocate(
                [claim_spec], self.classes, pools, usage, reverse=True, effort=effort
            )
            if isinstance(outcome, SearchGivenUp):
                return outcome
            if not isinstance(outcome, Allocation):
                return outcome.problem
            if not (overdrawn := self._gpu_usage.overdrawn_by(outcome.devices[0], gpus)):
                return self.on_replicas(node, outcome.devices[0])
            if not overdrawn - kept:
                return overbooked_gpu()
            kept |= overdrawn

    def on_replicas(self, node: str, devices: Sequence[AllocatedDevice]) -> tuple[AllocatedDevice, ...]:
        """Return the devices with each share exchanged for replicas of its GPU, where that can be done."""
        return self._gpu_usage.on_replicas(devices, {} if self.halted else self._gpus.get(node, {}))

    def evicting_taints(self, node: str, device: DeviceId) -> Sequence[Taint]:
        """A replica that is not listed has the taints of its GPU's own device."""
        evicting, (driver, pool, name) = self._evicting.get(node, {}), device
        gpu = self._gpus.get(node, {}).get((driver, pool, without_replica(name)))
        is_unlisted = gpu and all(replica.name != name for replica in gpu.replicas)
        return evicting.get(gpu.id if gpu and is_unlisted else device, ())

    def pools_on(self, node: str) -> list[tuple[str, str]]:
        """Return the driver and the name of each."""
        return [(pool.driver, pool.name) for pool in self._pools.get(node, ())]

    def rivals(self, node: str) -> set[str]:
        """The claims that have been given more of the node's devices than there is."""
        devices = overbooked(self._pools.get(node, ()), self._usage)
        holders = {claim for device in devices for claim in self._usage.holders(device)}
        return holders | self._gpu_usage.rivals(self._gpus.get(node, {}))

    def _rules_for(self, pool: Pool) -> list[TaintRule]:
        return [rule for rule in self._rules.values() if _covers(rule, pool.driver, pool.name)]

    def _gain(self, nodes: set[str]) -> None:
        if nodes:
            self.gained |= nodes
            self._on_gain()

    def _nodes_of(self, devices: Iterable[DeviceId]) -> set[str]:
        return {node for driver, pool, _ in devices if (node := self._homes.get((driver, pool)))}

    def _touch(self, node: str) -> None:
        devices = [(pool, device) for pool in self._pools[node] for device in pool.devices]
        unused = sum(not self._usage.uses((pool.driver, pool.name, device.name)) for pool, device in devices)
        full = not unused and not any(device.shareable for _, device in devices)
        self._unrank(node)
        self._ranks[node] = full or node in self._closed, unused, node
        insort(self._in_order, self._ranks[node])
        self.touched.add(node)

    def _unrank(self, node: str) -> None:
        if rank := self._ranks.pop(node, None):
            del self._in_order[bisect_left(self._in_order, rank)]


def _covers(rule: TaintRule, driver: str, pool: str) -> bool:
    return rule.driver in (None, driver) and rule.pool in (None, pool)


def _evicting_taints(pools: Iterable[Pool]) -> dict[DeviceId, list[Taint]]:
    return {
        (pool.driver, pool.name, device.name): taints
        for pool in pools
        for device in pool.devices
        if (taints := [taint for taint in device.taints if taint.effect == "NoExecute"])
    }
