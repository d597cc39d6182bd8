"""Starts one node of each type, makes the manifests' pods, and works out which fit on which type."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from adapters.k8s.api import POD
from adapters.k8s.codecs.pods import decode_requirements
from core.errors import Problem
from core.planning.purchase.model import Demand, PodUnit
from core.planning.purchase.node_trial import NodeTrial
from core.planning.purchase.patterns import PatternSpace
from core.scheduling.filter.requirements import named_nodes
from gpudra.planning.setup import Setup
from gpudra.planning.units import Unit, alike, is_daemon, unit_of, units_in, workload_of

Refusals = Mapping[Unit, Mapping[str, Problem]]
"""This says why units do not run on some types, where only a simulation could tell."""


@dataclass(frozen=True)
class Groups:
    """Holds the units in groups of alike ones, and what a node of each usable type can hold of them."""

    units: Sequence[Sequence[Unit]]
    spaces: Mapping[str, PatternSpace]
    demand: Demand
    """It leaves out the groups that fit on no type."""
    unplaceable: Mapping[Unit, Mapping[str, Problem]]
    """Each has the reason for each type."""
    unusable: Mapping[str, Problem]
    """These types cannot run a DaemonSet that selects them."""


class Survey:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.embedded = setup.new_cluster(dict.fromkeys(setup.catalog.types, 1))
        self.embedded.settle()
        cluster = self.embedded.cluster
        self.skipped_kinds = cluster.apply(setup.manifests)
        cluster.create_pods()
        self.units = units_in(cluster.api)
        self._daemons = defaultdict[str, list[Unit]](list)
        for pod in filter(is_daemon, cluster.api.find(POD)):
            for node in named_nodes(decode_requirements(pod).affinity):
                self._daemons[node].append(unit_of([pod], cluster.api))

    def groups(self, refusals: Refusals) -> Groups:
        by_kind = defaultdict[tuple[PodUnit, frozenset[str]], list[Unit]](list)
        for unit in (it for it in self.units if not it.problem):
            by_kind[alike(unit), frozenset(refusals.get(unit, ()))].append(unit)
        units, requirements = list(by_kind.values()), [pods for pods, _ in by_kind]
        demand = Counter(dict(enumerate(map(len, units))))
        spaces, unusable = dict[str, PatternSpace](), dict[str, Problem]()
        for name, trial in self._trials(requirements, unusable):
            refused = {
                n: refusals[it[0]][name] for n, it in enumerate(units) if name in refusals.get(it[0], ())
            }
            spaces[name] = PatternSpace(name, trial, demand, refused)
        types = self.setup.catalog.types
        unplaceable = {it: dict.fromkeys(types, it.problem) for it in self.units if it.problem}
        for group in [group for group in demand if not any(group in it.sizes for it in spaces.values())]:
            del demand[group]
            reasons = {name: unusable.get(name) or spaces[name].rejections[group] for name in types}
            unplaceable |= {it: _named(it, reasons) for it in units[group]}
        return Groups(units, spaces, demand, unplaceable, unusable)

    def _trials(
        self, units: Sequence[PodUnit], unusable: dict[str, Problem]
    ) -> Iterator[tuple[str, NodeTrial]]:
        """Yield a node of each type with its daemons, or note why one of those does not fit."""
        scheduler = self.embedded.cluster.scheduler
        for name, node_type in self.setup.catalog.types.items():
            trial = NodeTrial(scheduler.node_filter(), scheduler.node_infos()[node_type.node_name], units)
            for daemon in self._daemons[node_type.node_name]:
                if problem := daemon.problem or trial.add_daemons(daemon.requirements):
                    cause = f"DaemonSet {workload_of(daemon.pods[0])[2]} cannot run on it: {problem.cause}"
                    unusable[name] = replace(problem, cause=cause)
                    break
            else:
                yield name, trial


def _named(unit: Unit, reasons: Mapping[str, Problem]) -> dict[str, Problem]:
    return {name: unit.requirements[0].named(problem) for name, problem in reasons.items()}
