"""Chooses a node for each pod, without trying every node for every replica."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Mapping

from core.errors import Problem, Refusal
from core.model.claim_spec import DeviceRequest
from core.model.resource_slice import DRIVER_NAME, DeviceId, without_replica
from core.scheduling.allocator.allocator import Allocation
from core.scheduling.filter.node_filter import NodeFilter
from core.scheduling.filter.requirements import NodeInfo, PodRequirements, named_nodes

_SCORES_FROM = (1, 35)
_MAX_ALTERNATIVES = 8


class SchedulingCycle:
    """A scheduling cycle is one pass over the pending pods.

    Free capacity only shrinks during a cycle, so a node that refused a pod refuses every pod with the same
    requirements.
    """

    def __init__(self, node_filter: NodeFilter, node_infos: Mapping[str, NodeInfo]) -> None:
        self.node_filter = node_filter
        self._node_infos = node_infos
        self._ranks = {
            name: (len(node_info.pod_resources), n, name)
            for n, (name, node_info) in enumerate(node_infos.items())
        }
        self._emptiest_first = sorted(self._ranks.values())
        self._refusing_nodes: defaultdict[PodRequirements, set[str]] = defaultdict(set)
        self._unschedulable: dict[PodRequirements, Problem] = {}
        self._scores: defaultdict[PodRequirements, dict[str, tuple[int, Allocation]]] = defaultdict(dict)
        """This holds each node's score and allocation, until the node takes another pod."""
        self._top_scores: dict[PodRequirements, int] = {}
        self._by_replicas: dict[DeviceId, bool] = {}
        """This says of each allocated device whether it was allocated as replicas or in shares."""
        self._awaiting_agent: set[str] = set()

    def place(self, requirements: PodRequirements) -> tuple[str, Allocation] | Problem:
        """Choose a node as the real scheduler does: the one with the best alternatives, then the emptiest."""
        if requirements not in self._unschedulable:
            try:
                scored = self.node_filter.release >= _SCORES_FROM and _prioritized_requests(requirements)
                if found := self._best_fit(requirements) if scored else self._first_fit(requirements):
                    return found
                result = self.node_filter.filter_nodes(requirements, self._node_infos)
                self._unschedulable[requirements] = result.problem
            except Refusal as refusal:
                self._unschedulable[requirements] = refusal.problem
        return self._unschedulable[requirements]

    def restarted(self) -> "SchedulingCycle":
        """Return the cycle without its refusals, for when capacity has been given back."""
        cycle = SchedulingCycle(self.node_filter, self._node_infos)
        cycle._by_replicas, cycle._awaiting_agent = self._by_replicas, self._awaiting_agent
        return cycle

    def must_wait_for_agent(self, node: str, allocation: Allocation) -> bool:
        """Return whether a device is taken as a replica after this cycle gave it in shares, or the reverse.

        The node's agent then runs first, to publish what is left, as it would if pods came seconds apart.
        """
        as_replica = {}
        for it in (it for devices in allocation.devices for it in devices if it.driver == DRIVER_NAME):
            name = without_replica(it.device)
            as_replica[it.driver, it.pool, name] = name != it.device
        if any(
            self._by_replicas.get(device, is_replica) != is_replica
            for device, is_replica in as_replica.items()
        ):
            self._awaiting_agent.add(node)  # Later pods wait too, so that none overtakes this one.
        self._by_replicas |= as_replica
        return node in self._awaiting_agent

    def _first_fit(self, requirements: PodRequirements) -> tuple[str, Allocation] | None:
        refusing_nodes = self._refusing_nodes[requirements]
        for _, _, name in self._candidates(requirements):
            if name not in refusing_nodes:
                outcome = self.node_filter.on_node(requirements, self._node_infos[name])
                if isinstance(outcome, Allocation):
                    self._count_pod_on(name)
                    return name, outcome
                refusing_nodes.add(name)
        return None

    def _best_fit(self, requirements: PodRequirements) -> tuple[str, Allocation] | None:
        """Find the best node. The search stops at one that equals the best score of the last such pod."""
        refusing_nodes, scores = self._refusing_nodes[requirements], self._scores[requirements]
        enough = self._top_scores.get(requirements) or _MAX_ALTERNATIVES * len(
            _prioritized_requests(requirements)
        )
        best, top = None, -1
        for _, _, name in self._candidates(requirements):
            if name in refusing_nodes:
                continue
            if name not in scores:
                outcome = self.node_filter.on_node(requirements, self._node_infos[name])
                if not isinstance(outcome, Allocation):
                    refusing_nodes.add(name)
                    continue
                scores[name] = _score(requirements, outcome), outcome
            if scores[name][0] > top:
                best, top = name, scores[name][0]
                if top >= enough:
                    break
        if best is None:
            return None
        self._top_scores[requirements], allocation = scores[best]
        self._count_pod_on(best)
        return best, allocation

    def _candidates(self, requirements: PodRequirements) -> Iterable[tuple[int, int, str]]:
        named = [self._ranks[name] for name in named_nodes(requirements.affinity) if name in self._ranks]
        return sorted(named) or self._emptiest_first

    def _count_pod_on(self, name: str) -> None:
        load, position, _ = rank = self._ranks[name]
        del self._emptiest_first[bisect_left(self._emptiest_first, rank)]
        self._ranks[name] = load + 1, position, name
        insort(self._emptiest_first, self._ranks[name])
        for scores in self._scores.values():
            scores.pop(name, None)


def _prioritized_requests(requirements: PodRequirements) -> list[tuple[int, DeviceRequest]]:
    """Return each request that has several alternatives, with the index of its claim."""
    requests = (
        (n, request)
        for n, claim_spec in enumerate(requirements.claim_specs)
        for request in claim_spec.requests
    )
    return [(n, request) for n, request in requests if len(request.alternatives) > 1]


def _score(requirements: PodRequirements, allocation: Allocation) -> int:
    """Score the allocation: a request earns 8 for its first alternative, 7 for its second, and so on."""
    return sum(
        _MAX_ALTERNATIVES - rank
        for claim, request in _prioritized_requests(requirements)
        for rank, subrequest in enumerate(request.alternatives)
        if any(device.request == subrequest.name for device in allocation.devices[claim])
    )
