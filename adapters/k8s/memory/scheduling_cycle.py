"""Chooses a node for each pod, without trying every node for every replica."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, partial

from adapters.k8s.memory.node_queue import NodeOrder, NodeQueue, Rank
from core.errors import Code, Problem, Refusal
from core.model.claim_spec import DeviceRequest
from core.model.resource_slice import DRIVER_NAME, DeviceId, without_replica
from core.scheduling.allocator.allocator import Allocation
from core.scheduling.filter.node_classes import NodeClasses, with_unnamed_containers
from core.scheduling.filter.node_filter import NodeFilter
from core.scheduling.filter.requirements import NodeInfo, PodRequirements, named_nodes
from core.scheduling.filter.topology_checks import AffinityCheck, TopologyCheck

_SCORES_FROM = (1, 35)
_MAX_QUEUES = 256
_AFTER_ALL: Rank = (1, 0, 0, "")

UNEXPLAINED = Problem(Code.NO_NODE_FITS, "No node fits", "Wait for the scheduler to say why")

_Shape = tuple[PodRequirements, tuple[TopologyCheck, ...]]
"""Pods of one shape fit on the same nodes."""


class SchedulingCycle:
    """A scheduling cycle is one pass over the pending pods.

    Free capacity only shrinks during a cycle, so a node that had no room for a pod has none for any pod with
    the same requirements. A node that affinity or spread ruled out may be allowed once another pod is placed.
    """

    def __init__(self, node_filter: NodeFilter, node_infos: Mapping[str, NodeInfo]) -> None:
        self.node_filter = node_filter
        self._node_infos = node_infos
        self._order = NodeOrder(node_infos)
        self._classes = NodeClasses(node_filter, node_infos)
        self._relevant: dict[int, tuple[PodRequirements, PodRequirements]] = {}
        """This has, by identity, the part of some requirements that matters here, and then themselves."""
        self._unnamed = cache(with_unnamed_containers)
        self._resume_at: dict[PodRequirements, Rank] = {}
        """Each node that comes before this rank has refused such a pod. Ranks only grow."""
        self._refusing_nodes: defaultdict[PodRequirements, set[str]] = defaultdict(set)
        self._unschedulable: dict[_Shape, Problem] = {}
        self._queues: dict[_Shape, NodeQueue] = {}
        self._fits: defaultdict[PodRequirements, dict[str, tuple[Rank, Allocation]]] = defaultdict(dict)
        """This holds each node's rank and allocation, which are good until the node takes another pod."""
        self._by_replicas: dict[DeviceId, bool] = {}
        """This says of each allocated device whether it was allocated as replicas or in shares."""
        self._awaiting_agent: set[str] = set()
        self._chosen: set[str] = set()

    def place(self, requirements: PodRequirements, explain: bool = True) -> tuple[str, Allocation] | Problem:
        """Choose a node as the real scheduler does: the one with the best alternatives, then the emptiest.

        Without `explain`, the problem may be UNEXPLAINED.
        """
        if id(requirements) not in self._relevant:
            self._relevant[id(requirements)] = self._classes.relevant(requirements), requirements
        requirements = self._relevant[id(requirements)][0]
        checks = self.node_filter.topology.checks(requirements)
        shape = requirements, checks
        if (problem := self._unschedulable.get(shape)) and not checks:
            return problem
        try:
            queued = checks or self._is_scored(requirements)
            if found := self._best_fit(requirements, checks) if queued else self._first_fit(requirements):
                self._order.count_pod_on(found[0])
                self._classes.forget(found[0])
                self._chosen.add(found[0])
                return found
            if not (problem or explain):
                return UNEXPLAINED
            problem = problem or self._classes.filter_nodes(requirements).problem
        except Refusal as refusal:
            problem = refusal.problem
        self._unschedulable[shape] = problem
        return problem

    def restarted(self) -> "SchedulingCycle":
        """Return the cycle without its refusals, for when pods that it placed have been taken off again."""
        cycle = SchedulingCycle(self.node_filter, self._node_infos)
        cycle._by_replicas, cycle._awaiting_agent = self._by_replicas, self._awaiting_agent
        # Sorting the nodes into classes again would take longer than all the rest.
        cycle._classes = self._classes
        for name in self._chosen:
            self._classes.forget(name)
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
        ranks, key = self._order.ranks, self._unnamed(requirements)
        named = sorted(ranks[name] for name in named_nodes(requirements.affinity) if name in ranks)
        order = named or self._order.emptiest_first
        for position in range(bisect_left(order, self._resume_at.get(key, ())), len(order)):
            name = order[position][-1]
            if isinstance(outcome := self._classes.on_node(requirements, name), Allocation):
                self._resume_at[key] = order[position]
                return name, outcome
        self._resume_at[key] = _AFTER_ALL
        return None

    def _best_fit(
        self, requirements: PodRequirements, checks: tuple[TopologyCheck, ...]
    ) -> tuple[str, Allocation] | None:
        fits, queue = self._fits[requirements], self._queues.pop((requirements, checks), None)
        if queue is None or queue.is_outdated:
            queue = self._new_queue(requirements, checks)
        self._queues[requirements, checks] = queue
        if len(self._queues) > _MAX_QUEUES:
            del self._queues[next(iter(self._queues))]
        rank_of = partial(self._rank, requirements, fits, self._refusing_nodes[requirements])
        name = queue.best(self._node_infos, rank_of)
        return (name, fits.pop(name)[1]) if name else None

    def _new_queue(self, requirements: PodRequirements, checks: Sequence[TopologyCheck]) -> NodeQueue:
        domains = self.node_filter.topology.domains
        large = [it for it in checks if len(domains(it.pods.key)) ** 2 <= len(self._node_infos)]
        small = [it for it in checks if it not in large]
        only = self._node_infos.keys() & named_nodes(requirements.affinity) or None
        for pods in (it.pods for it in small if isinstance(it, AffinityCheck) and it.pods.by_domain):
            only = only or {name for domain in pods.by_domain for name in domains(pods.key)[domain]}
        keys = tuple(sorted({it.pods.key for it in large}))
        return NodeQueue(self._order.by_domain(keys, only), large, small)

    def _rank(
        self,
        requirements: PodRequirements,
        fits: dict[str, tuple[Rank, Allocation]],
        refusing_nodes: set[str],
        name: str,
    ) -> Rank | None:
        """Return the rank of a node that the other pods allow, or None if it has no room."""
        if name in refusing_nodes:
            return None
        _, load, position, _ = self._order.ranks[name]
        if name not in fits or fits[name][0][1] != load:
            outcome = self._classes.on_node(requirements, name)
            if not isinstance(outcome, Allocation):
                refusing_nodes.add(name)
                return None
            lost = _points_lost(requirements, outcome) if self._is_scored(requirements) else 0
            fits[name] = (lost, load, position, name), outcome
        return fits[name][0]

    def _is_scored(self, requirements: PodRequirements) -> bool:
        return self.node_filter.release >= _SCORES_FROM and bool(_prioritized_requests(requirements))


def _prioritized_requests(requirements: PodRequirements) -> list[tuple[int, DeviceRequest]]:
    """Return each request that has several alternatives, with the index of its claim."""
    requests = (
        (n, request)
        for n, claim_spec in enumerate(requirements.claim_specs)
        for request in claim_spec.requests
    )
    return [(n, request) for n, request in requests if len(request.alternatives) > 1]


def _points_lost(requirements: PodRequirements, allocation: Allocation) -> int:
    """The scheduler gives a request 8 points for its first alternative, 7 for its second, and so on."""
    return sum(
        rank
        for claim, request in _prioritized_requests(requirements)
        for rank, subrequest in enumerate(request.alternatives)
        if any(device.request == subrequest.name for device in allocation.devices[claim])
    )
