"""Chooses a node for each job, and lets the allocator choose its GPUs there."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import takewhile

from core.planning.replay.jobs import WHOLE_GPU, HistoryJob, requirements_of
from core.planning.replay.model_names import model_name
from core.planning.replay.nodes import NodeLoad
from core.scheduling.filter.node_filter import NodeFilter
from core.scheduling.filter.requirements import NodeInfo
from core.scheduling.trial_fleet import PodPlacement, TrialFleet

_MAX_NODES_TO_SORT = 32


class NodeChoice(StrEnum):
    """This says which node a job gets, of those that it fits on."""

    SPREAD = "spread"
    PACK = "pack"


@dataclass(frozen=True, slots=True)
class JobPlacement:
    job: HistoryJob
    node: NodeLoad
    held: dict[str, int]
    """It holds this many thousandths of each of these GPUs."""
    pod: PodPlacement


class ReplayFleet:
    """Holds the running jobs. Its nodes must be idle at first, and have been through `in_thousandths`."""

    def __init__(self, node_filter: NodeFilter, node_infos: Sequence[NodeInfo], choice: NodeChoice) -> None:
        self.choice = choice
        self.nodes = [NodeLoad(node_info, position) for position, node_info in enumerate(node_infos)]
        self.free_by_model = Counter[str]()
        for gpu in (gpu for node in self.nodes for gpu in node.gpus.values()):
            self.free_by_model[gpu.model] += gpu.free
        self._trial = TrialFleet(node_filter, node_infos)
        self._rank = _least_used if choice is NodeChoice.SPREAD else _least_free
        self._best_first = sorted(self.nodes, key=self._rank)
        self._accepted: dict[tuple[str, ...], frozenset[str]] = {(): frozenset(self.free_by_model)}

    def accepted(self, names: tuple[str, ...]) -> frozenset[str]:
        """Return the fleet's models that a job accepts if it lists these names."""
        if names not in self._accepted:
            wanted = [model_name(name) for name in names]
            found = (it for it in self.free_by_model if any(map(model_name(it).matches, wanted)))
            self._accepted[names] = frozenset(found)
        return self._accepted[names]

    def find_place(self, key: str, job: HistoryJob, among: Collection[NodeLoad] = ()) -> JobPlacement | None:
        """Return where the job would start now, and change nothing. `key` must be the job's own.

        A caller that knows the only nodes on which the job may fit saves time by giving them as `among`.
        """
        models, are_few = self.accepted(job.models), 0 < len(among) <= _MAX_NODES_TO_SORT
        best_first = sorted(among, key=self._rank) if are_few else self._with_free(job.milligpus)
        for node in _candidates(best_first, job, models):
            pod = self._trial.try_on(key, requirements_of(job, models), node.name)
            if isinstance(pod, PodPlacement):
                return JobPlacement(job, node, _held(pod), pod)
        return None

    def add(self, placement: JobPlacement) -> None:
        self._trial.add(placement.pod)
        self._count(placement, 1)

    def remove(self, placement: JobPlacement) -> None:
        self._trial.remove(placement.pod)
        self._count(placement, -1)

    def _count(self, placement: JobPlacement, sign: int) -> None:
        node = placement.node
        del self._best_first[bisect_left(self._best_first, self._rank(node), key=self._rank)]
        node.count(placement.job, placement.held, sign)
        insort(self._best_first, node, key=self._rank)
        for name, milligpus in placement.held.items():
            self.free_by_model[node.gpus[name].model] -= sign * milligpus

    def _with_free(self, milligpus: int) -> Iterable[NodeLoad]:
        """Return the nodes in order, without those at either end that have too little free."""
        nodes = self._best_first
        if self.choice is NodeChoice.PACK:
            first = bisect_left(nodes, milligpus, key=lambda node: node.free_milligpus)
            return map(nodes.__getitem__, range(first, len(nodes)))
        return takewhile(lambda node: node.free_milligpus, nodes) if milligpus else nodes


def _candidates(nodes: Iterable[NodeLoad], job: HistoryJob, models: frozenset[str]) -> Iterator[NodeLoad]:
    """Yield the nodes with room, best first. Those where a fraction would take a whole GPU come last."""
    wasteful = []
    for node in nodes:
        if not node.may_fit(job, models):
            continue
        if job.wants_share and node.room(models).largest_share < job.milligpus:
            wasteful.append(node)
        else:
            yield node
    yield from wasteful


def _least_used(node: NodeLoad) -> tuple[float, ...]:
    return -node.free_milligpus / (node.milligpus or 1), node.jobs, node.position


def _least_free(node: NodeLoad) -> tuple[float, ...]:
    return node.free_milligpus, -node.jobs, node.position


def _held(pod: PodPlacement) -> dict[str, int]:
    devices = (device for claim in pod.claims.values() for device in claim)
    return {it.device: int(dict(it.consumed or ()).get("memory", WHOLE_GPU)) for it in devices}
