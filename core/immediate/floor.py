"""The nodes that immediate claims can be put on, and what is taken there."""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Iterator, Sequence

from core.allocation.allocator import Allocator, Placement
from core.allocation.requests import Demand, DeviceClass
from core.allocation.usage import Usage
from core.allocation.validity import overbooked
from core.claims import AllocatedDevice
from core.devices import DeviceId, Pool
from core.problems import Problem

_Rank = tuple[bool, int, str]
# Below this share of the fleet, sorting some nodes is quicker than picking them out of all.
_FEW = 1 / 16


class Floor:
    """No change costs more in a larger cluster. Each notes its nodes in `gained` and `touched`."""

    def __init__(self, allocator: Allocator, on_gain: Callable[[], None]) -> None:
        self._allocator = allocator
        self._on_gain = on_gain
        self._usage = Usage()
        self._taken: dict[str, frozenset[DeviceId]] = {}
        self._pools: dict[str, Sequence[Pool]] = {}
        self._homes: dict[tuple[str, str], str] = {}
        self._closed: dict[str, Problem] = {}
        self._ranks: dict[str, _Rank] = {}
        self._in_order: list[_Rank] = []
        self.classes: dict[str, DeviceClass] = {}
        self.gained: set[str] = set()
        """What did not fit on these may fit now."""
        self.touched: set[str] = set()
        """These may be overbooked."""

    def set_node(self, node: str, pools: Sequence[Pool], closed: Problem | None = None) -> None:
        """`closed` says why it takes no new claim. A node without pools is forgotten."""
        for pool in self._pools.pop(node, ()):
            self._homes.pop((pool.driver, pool.name), None)
        self._closed.pop(node, None)
        self._unrank(node)
        self._gain({node})
        if pools:
            self._pools[node] = pools
            self._homes.update({(pool.driver, pool.name): node for pool in pools})
            self._closed.update({node: closed} if closed else {})
            self._touch(node)

    def take(self, claim: str, devices: Sequence[AllocatedDevice]) -> None:
        """Replaces whatever the claim had before."""
        before, now = self._taken.pop(claim, frozenset()), frozenset(device.id for device in devices)
        if now:
            self._taken[claim] = now
        self._usage.add(claim, devices)
        self._gain(self._nodes_of(before - now))
        for node in self._nodes_of(before | now):
            self._touch(node)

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

    def fit(self, demand: Demand, node: str) -> tuple[AllocatedDevice, ...] | Problem:
        """Raises Refusal if no other node should be tried."""
        if closed := self._closed.get(node):
            return closed
        # The scheduler starts from the other end, so the two seldom reach for the same device.
        pools = self._pools.get(node, ())
        outcome = self._allocator.allocate([demand], self.classes, pools, self._usage, reverse=True)
        return outcome.devices[0] if isinstance(outcome, Placement) else outcome.problem

    def rivals(self, node: str) -> set[str]:
        """The claims that have been given more of the node's devices than there is."""
        devices = overbooked(self._pools.get(node, ()), self._usage)
        return {claim for device in devices for claim in self._usage.holders(device)}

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
