"""Keeps nodes in the order in which a pod tries them, so that a replica goes on from the last one."""

from bisect import bisect_left, insort
from collections.abc import Callable, Iterable, Mapping, Sequence
from heapq import heappop, heapreplace

from core.scheduling.filter.requirements import NodeInfo
from core.scheduling.filter.topology_checks import TopologyCheck

Rank = tuple[int, int, int, str]
"""A rank has the points that a node lacks of the top score, its pods, its position, and its name."""

_Domains = tuple[str | None, ...]


class NodeOrder:
    """Keeps the nodes with the fewest pods first, both all together and by domain."""

    def __init__(self, node_infos: Mapping[str, NodeInfo]) -> None:
        self._node_infos = node_infos
        self.ranks: dict[str, Rank] = {
            name: (0, len(node_info.pod_resources), n, name)
            for n, (name, node_info) in enumerate(node_infos.items())
        }
        self.emptiest_first = sorted(self.ranks.values())
        self._by_keys: dict[tuple[str, ...], dict[_Domains, list[Rank]]] = {(): {(): self.emptiest_first}}

    def by_domain(self, keys: tuple[str, ...], only: Iterable[str] | None) -> list[list[Rank]]:
        """Return a new sorted list for each set of nodes that agree on these labels."""
        if only is not None:
            return list(self._grouped(keys, sorted({self.ranks[name] for name in only})).values())
        if keys not in self._by_keys:
            self._by_keys[keys] = self._grouped(keys, self.emptiest_first)
        return [list(ranks) for ranks in self._by_keys[keys].values()]

    def count_pod_on(self, name: str) -> None:
        _, load, position, _ = old = self.ranks[name]
        self.ranks[name] = new = 0, load + 1, position, name
        for keys, groups in self._by_keys.items():
            ranks = groups[self._domains(keys, name)]
            del ranks[bisect_left(ranks, old)]
            insort(ranks, new)

    def _grouped(self, keys: tuple[str, ...], ranks: Iterable[Rank]) -> dict[_Domains, list[Rank]]:
        groups: dict[_Domains, list[Rank]] = {}
        for rank in ranks:
            groups.setdefault(self._domains(keys, rank[-1]), []).append(rank)
        return groups

    def _domains(self, keys: tuple[str, ...], name: str) -> _Domains:
        return tuple(map(self._node_infos[name].labels.get, keys))


class NodeQueue:
    """Holds the nodes that may still take a replica of one pod.

    A rule over a few large domains, such as zones, opens and closes one at almost every pod. So each such
    domain has a heap of its own, which is skipped while it is closed. A node that a rule over small domains
    refuses is dropped, and the queue is outdated once that rule may have changed its mind.
    """

    def __init__(
        self,
        heaps: list[list[Rank]],
        over_large_domains: Sequence[TopologyCheck],
        over_small_domains: Sequence[TopologyCheck],
    ) -> None:
        self._heaps = heaps
        self._large, self._small = over_large_domains, over_small_domains
        self._stages = [check.stage for check in self._small]

    @property
    def is_outdated(self) -> bool:
        return self._stages != [check.stage for check in self._small]

    def best(self, node_infos: Mapping[str, NodeInfo], rank_of: Callable[[str], Rank | None]) -> str | None:
        """Return the node of the lowest rank. `rank_of` gives None for a node that has no room.

        A node's rank only ever rises, so it is brought up to date only when the node comes first.
        """
        heaps = [it for it in self._heaps if it and _admit(self._large, node_infos[it[0][-1]])]
        while heap := min(filter(None, heaps), key=lambda it: it[0], default=None):
            name = heap[0][-1]
            if not (rank := _admit(self._small, node_infos[name]) and rank_of(name)):
                heappop(heap)
            elif rank > heap[0]:
                heapreplace(heap, rank)
            else:
                return name
        return None


def _admit(checks: Sequence[TopologyCheck], node_info: NodeInfo) -> bool:
    return all(check.admits(node_info) for check in checks)
