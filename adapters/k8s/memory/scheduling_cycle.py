"""Chooses a node for each pod, without trying every node for every replica."""

from bisect import bisect_left, insort
from collections import Counter, UserDict, defaultdict
from collections.abc import Iterable, Mapping

from core.errors import Problem, Refusal
from core.model.claim_spec import DeviceRequest
from core.model.resource_slice import DRIVER_NAME, DeviceId, without_replica
from core.scheduling.allocator.allocator import Allocation
from core.scheduling.filter.node_filter import NodeFilter
from core.scheduling.filter.requirements import NodeInfo, PodRequirements, PodResourceUse, named_nodes

# MERGED: Chooses a node for each pod, without trying every node for every replica.


_SCORES_FROM = (1, 35)
_MOST_ALTERNATIVES = 8


class SchedulingCycle:
    """One skip the pods. Room only shrinks in it, so a node that refused a pod refuses its like."""

    def __init__(self, node_filter: NodeFilter, node_infos: Mapping[str, NodeInfo]) -> None:
        self.node_filter = node_filter
        self._node_infos = node_infos
        self._ranks = {
            name: (len(node_info.tenants), n, name) for n, (name, node_info) in enumerate(node_infos.items())
        }
        self._emptiest_first = sorted(self._ranks.values())
        self._refusers: defaultdict[PodRequirements, set[str]] = defaultdict(set)
        self._hopeless: dict[PodRequirements, Problem] = {}
        self._scores: defaultdict[PodRequirements, dict[str, tuple[int, Allocation]]] = defaultdict(dict)
        """What each node would give, until it takes another pod."""
        self._top_scores: dict[PodRequirements, int] = {}
        self._by_replicas: dict[DeviceId, bool] = {}
        """For each device that has been given out, whether that was by its replicas or in shares."""
        self._awaiting_agent: set[str] = set()

    def place(self, requirements: PodRequirements) -> tuple[str, Allocation] | Problem:
        """Like the real scheduler, it prefers the node of the best alternatives, and then the emptiest."""
        if requirements not in self._hopeless:
            try:
                scored = self.node_filter.release >= _SCORES_FROM and _alternatives(requirements)
                if found := self._best_fit(requirements) if scored else self._first_fit(requirements):
                    return found
                self._hopeless[requirements] = self.node_filter.filter_nodes(
                    requirements, self._node_infos
                ).problem
            except Refusal as refusal:
                self._hopeless[requirements] = refusal.problem
        return self._hopeless[requirements]

    def must_wait_for_agent(self, node: str, fit: Allocation) -> bool:
        """Return whether the fit takes a device in one form that this turn has given out in the other.

        Its agent then has a turn first, to publish what is left, as it has if pods come seconds apart.
        """
        forms = {}
        for it in (it for devices in fit.devices for it in devices if it.driver == DRIVER_NAME):
            name = without_replica(it.device)
            forms[it.driver, it.pool, name] = name != it.device
        if any(self._by_replicas.get(device, form) != form for device, form in forms.items()):
            self._awaiting_agent.add(node)  # Later pods wait too, so that none overtakes this one.
        self._by_replicas |= forms
        return node in self._awaiting_agent

    def _first_fit(self, requirements: PodRequirements) -> tuple[str, Allocation] | None:
        refusers = self._refusers[requirements]
        for _, _, name in self._candidates(requirements):
            if name not in refusers:
                outcome = self.node_filter.on_node(requirements, self._node_infos[name])
                if isinstance(outcome, Allocation):
                    self._fill(name)
                    return name, outcome
                refusers.add(name)
        return None

    def _best_fit(self, requirements: PodRequirements) -> tuple[str, Allocation] | None:
        """The search ends at a node that scores as well as the best one did for the pod's like."""
        refusers, scores = self._refusers[requirements], self._scores[requirements]
        enough = self._top_scores.get(requirements) or _MOST_ALTERNATIVES * len(_alternatives(requirements))
        best, top = None, -1
        for _, _, name in self._candidates(requirements):
            if name in refusers:
                continue
            if name not in scores:
                outcome = self.node_filter.on_node(requirements, self._node_infos[name])
                if not isinstance(outcome, Allocation):
                    refusers.add(name)
                    continue
                scores[name] = _score(requirements, outcome), outcome
            if scores[name][0] > top:
                best, top = name, scores[name][0]
                if top >= enough:
                    break
        if best is None:
            return None
        self._top_scores[requirements], fit = scores[best]
        self._fill(best)
        return best, fit

    def _candidates(self, requirements: PodRequirements) -> Iterable[tuple[int, int, str]]:
        named = [self._ranks[name] for name in named_nodes(requirements.affinity) if name in self._ranks]
        return sorted(named) or self._emptiest_first

    def _fill(self, name: str) -> None:
        load, position, _ = rank = self._ranks[name]
        del self._emptiest_first[bisect_left(self._emptiest_first, rank)]
        self._ranks[name] = load + 1, position, name
        insort(self._emptiest_first, self._ranks[name])
        for scores in self._scores.values():
            scores.pop(name, None)


def _alternatives(requirements: PodRequirements) -> list[tuple[int, DeviceRequest]]:
    """Return each request that offers a choice, with the place of its claim."""
    requests = (
        (n, request)
        for n, claim_spec in enumerate(requirements.claim_specs)
        for request in claim_spec.requests
    )
    return [(n, request) for n, request in requests if len(request.alternatives) > 1]


def _score(requirements: PodRequirements, fit: Allocation) -> int:
    """Each such request earns 8 for its first alternative, 7 for its second, and so on."""
    return sum(
        _MOST_ALTERNATIVES - rank
        for claim, request in _alternatives(requirements)
        for rank, ask in enumerate(request.alternatives)
        if any(device.request == ask.name for device in fit.devices[claim])
    )


# MERGED: A node's pods with a running total of their resources, so that placing one more need not add them up.


class NodePods(UserDict[str, PodResourceUse]):
    def __init__(self) -> None:
        super().__init__()
        self.charged = Counter[str]()

    def __setitem__(self, pod: str, tenant: PodResourceUse) -> None:
        self.pop(pod, None)
        self.data[pod] = tenant
        self.charged.update({**tenant.through_dra, **tenant.from_node})

    def __delitem__(self, pod: str) -> None:
        tenant = self.data.pop(pod)
        self.charged.subtract({**tenant.through_dra, **tenant.from_node})


class CountedNodeInfo(NodeInfo):
    tenants: NodePods

    def room(self, resource: str) -> int:
        allocatable = self.allocatable.get(resource, 0)
        return allocatable and allocatable - self.tenants.charged[resource]
