"""Chooses a node for each pod, without trying every node for every replica."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Mapping

from core.allocation.allocator import Placement
from core.explain.judge import Judge
from core.explain.wants import Site, Wants, named_nodes
from core.problems import Problem, Refusal


class Turn:
    """One pass over the pods. Room only shrinks in it, so a node that refused a pod refuses its like."""

    def __init__(self, judge: Judge, sites: Mapping[str, Site]) -> None:
        self._judge = judge
        self._sites = sites
        self._ranks = {name: (len(site.tenants), n, name) for n, (name, site) in enumerate(sites.items())}
        self._emptiest_first = sorted(self._ranks.values())
        self._refusers: defaultdict[Wants, set[str]] = defaultdict(set)
        self._hopeless: dict[Wants, Problem] = {}

    def place(self, wants: Wants) -> tuple[str, Placement] | Problem:
        """Like the real scheduler, it prefers the emptiest node."""
        if wants not in self._hopeless:
            try:
                if found := self._first_fit(wants):
                    return found
                self._hopeless[wants] = self._judge.survey(wants, self._sites).problem
            except Refusal as refusal:
                self._hopeless[wants] = refusal.problem
        return self._hopeless[wants]

    def _first_fit(self, wants: Wants) -> tuple[str, Placement] | None:
        refusers = self._refusers[wants]
        for _, _, name in self._candidates(wants):
            if name not in refusers:
                outcome = self._judge.on_node(wants, self._sites[name])
                if isinstance(outcome, Placement):
                    self._fill(name)
                    return name, outcome
                refusers.add(name)
        return None

    def _candidates(self, wants: Wants) -> Iterable[tuple[int, int, str]]:
        named = [self._ranks[name] for name in named_nodes(wants.affinity) if name in self._ranks]
        return sorted(named) or self._emptiest_first

    def _fill(self, name: str) -> None:
        load, position, _ = rank = self._ranks[name]
        del self._emptiest_first[bisect_left(self._emptiest_first, rank)]
        self._ranks[name] = load + 1, position, name
        insort(self._emptiest_first, self._ranks[name])
