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
    """One pass over the pods. Room only shrinks in it, so a node that refused a pod refuses its like."""

    def __init__(self, judge: NodeFilter, sites: Mapping[str, NodeInfo]) -> None:
        self.judge = judge
        self._sites = sites
        self._ranks = {name: (len(site.tenants), n, name) for n, (name, site) in enumerate(sites.items())}
        self._emptiest_first = sorted(self._ranks.values())
        self._refusers: defaultdict[PodRequirements, set[str]] = defaultdict(set)
        self._hopeless: dict[PodRequirements, Problem] = {}
        self._scores: defaultdict[PodRequirements, dict[str, tuple[int, Allocation]]] = defaultdict(dict)
        """What each node would give, until it takes another pod."""
        self._top_scores: dict[PodRequirements, int] = {}
        self._by_replicas: dict[DeviceId, bool] = {}
        """For each device that has been given out, whether that was by its replicas or in shares."""
        self._awaiting_agent: set[str] = set()

    def place(self, wants: PodRequirements) -> tuple[str, Allocation] | Problem:
        """Like the real scheduler, it prefers the node of the best alternatives, and then the emptiest."""
        if wants not in self._hopeless:
            try:
                scored = self.judge.release >= _SCORES_FROM and _alternatives(wants)
                if found := self._best_fit(wants) if scored else self._first_fit(wants):
                    return found
                self._hopeless[wants] = self.judge.survey(wants, self._sites).problem
            except Refusal as refusal:
                self._hopeless[wants] = refusal.problem
        return self._hopeless[wants]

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

    def _first_fit(self, wants: PodRequirements) -> tuple[str, Allocation] | None:
        refusers = self._refusers[wants]
        for _, _, name in self._candidates(wants):
            if name not in refusers:
                outcome = self.judge.on_node(wants, self._sites[name])
                if isinstance(outcome, Allocation):
                    self._fill(name)
                    return name, outcome
                refusers.add(name)
        return None

    def _best_fit(self, wants: PodRequirements) -> tuple[str, Allocation] | None:
        """The search ends at a node that scores as well as the best one did for the pod's like."""
        refusers, scores = self._refusers[wants], self._scores[wants]
        enough = self._top_scores.get(wants) or _MOST_ALTERNATIVES * len(_alternatives(wants))
        best, top = None, -1
        for _, _, name in self._candidates(wants):
            if name in refusers:
                continue
            if name not in scores:
                outcome = self.judge.on_node(wants, self._sites[name])
                if not isinstance(outcome, Allocation):
                    refusers.add(name)
                    continue
                scores[name] = _score(wants, outcome), outcome
            if scores[name][0] > top:
                best, top = name, scores[name][0]
                if top >= enough:
                    break
        if best is None:
            return None
        self._top_scores[wants], fit = scores[best]
        self._fill(best)
        return best, fit

    def _candidates(self, wants: PodRequirements) -> Iterable[tuple[int, int, str]]:
        named = [self._ranks[name] for name in named_nodes(wants.affinity) if name in self._ranks]
        return sorted(named) or self._emptiest_first

    def _fill(self, name: str) -> None:
        load, position, _ = rank = self._ranks[name]
        del self._emptiest_first[bisect_left(self._emptiest_first, rank)]
        self._ranks[name] = load + 1, position, name
        insort(self._emptiest_first, self._ranks[name])
        for scores in self._scores.values():
            scores.pop(name, None)


def _alternatives(wants: PodRequirements) -> list[tuple[int, DeviceRequest]]:
    """Return each request that offers a choice, with the place of its claim."""
    requests = ((n, request) for n, demand in enumerate(wants.demands) for request in demand.requests)
    return [(n, request) for n, request in requests if len(request.alternatives) > 1]


def _score(wants: PodRequirements, fit: Allocation) -> int:
    """Each such request earns 8 for its first alternative, 7 for its second, and so on."""
    return sum(
        _MOST_ALTERNATIVES - rank
        for claim, request in _alternatives(wants)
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
