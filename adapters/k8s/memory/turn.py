"""Chooses a node for each pod, without trying every node for every replica."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Mapping

from core.allocation.allocator import Placement
from core.allocation.requests import Request
from core.devices import DRIVER_NAME, DeviceId, without_replica
from core.explain.judge import Judge
from core.explain.wants import Site, Wants, named_nodes
from core.problems import Problem, Refusal

_SCORES_FROM = (1, 35)
_MOST_ALTERNATIVES = 8


class Turn:
    """One pass over the pods. Room only shrinks in it, so a node that refused a pod refuses its like."""

    def __init__(self, judge: Judge, sites: Mapping[str, Site]) -> None:
        self.judge = judge
        self._sites = sites
        self._ranks = {name: (len(site.tenants), n, name) for n, (name, site) in enumerate(sites.items())}
        self._emptiest_first = sorted(self._ranks.values())
        self._refusers: defaultdict[Wants, set[str]] = defaultdict(set)
        self._hopeless: dict[Wants, Problem] = {}
        self._scores: defaultdict[Wants, dict[str, tuple[int, Placement]]] = defaultdict(dict)
        """What each node would give, until it takes another pod."""
        self._top_scores: dict[Wants, int] = {}
        self._by_replicas: dict[DeviceId, bool] = {}
        """For each device that has been given out, whether that was by its replicas or in shares."""
        self._awaiting_agent: set[str] = set()

    def place(self, wants: Wants) -> tuple[str, Placement] | Problem:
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

    def must_wait_for_agent(self, node: str, fit: Placement) -> bool:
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

    def _first_fit(self, wants: Wants) -> tuple[str, Placement] | None:
        refusers = self._refusers[wants]
        for _, _, name in self._candidates(wants):
            if name not in refusers:
                outcome = self.judge.on_node(wants, self._sites[name])
                if isinstance(outcome, Placement):
                    self._fill(name)
                    return name, outcome
                refusers.add(name)
        return None

    def _best_fit(self, wants: Wants) -> tuple[str, Placement] | None:
        """The search ends at a node that scores as well as the best one did for the pod's like."""
        refusers, scores = self._refusers[wants], self._scores[wants]
        enough = self._top_scores.get(wants) or _MOST_ALTERNATIVES * len(_alternatives(wants))
        best, top = None, -1
        for _, _, name in self._candidates(wants):
            if name in refusers:
                continue
            if name not in scores:
                outcome = self.judge.on_node(wants, self._sites[name])
                if not isinstance(outcome, Placement):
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

    def _candidates(self, wants: Wants) -> Iterable[tuple[int, int, str]]:
        named = [self._ranks[name] for name in named_nodes(wants.affinity) if name in self._ranks]
        return sorted(named) or self._emptiest_first

    def _fill(self, name: str) -> None:
        load, position, _ = rank = self._ranks[name]
        del self._emptiest_first[bisect_left(self._emptiest_first, rank)]
        self._ranks[name] = load + 1, position, name
        insort(self._emptiest_first, self._ranks[name])
        for scores in self._scores.values():
            scores.pop(name, None)


def _alternatives(wants: Wants) -> list[tuple[int, Request]]:
    """Return each request that offers a choice, with the place of its claim."""
    requests = ((n, request) for n, demand in enumerate(wants.demands) for request in demand.requests)
    return [(n, request) for n, request in requests if len(request.alternatives) > 1]


def _score(wants: Wants, fit: Placement) -> int:
    """Each such request earns 8 for its first alternative, 7 for its second, and so on."""
    return sum(
        _MOST_ALTERNATIVES - rank
        for claim, request in _alternatives(wants)
        for rank, ask in enumerate(request.alternatives)
        if any(device.request == ask.name for device in fit.devices[claim])
    )
