"""Starts one node of each type, makes the manifests' pods, and works out which fit on which type."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from adapters.k8s.api import POD
from adapters.k8s.codecs.pods import decode_requirements
from core.errors import Problem
from core.planning.purchase.grouping import likeness, missing_topology, on_one_node, without_names
from core.planning.purchase.model import Demand, PodUnit
from core.planning.purchase.node_trial import NodeTrial
from core.planning.purchase.patterns import PatternSpace
from core.scheduling.filter.requirements import named_nodes
from gpudra.planning.setup import Setup
from gpudra.planning.units import Unit, is_daemon, unit_of, units_in, workload_of

Refusals = Mapping[Unit, Mapping[str, Problem]]
"""This says why units do not run on some types, though the scheduler would place them there."""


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

    @property
    def placeable(self) -> list[Unit]:
        return [unit for group in self.demand for unit in self.units[group]]


class Survey:
    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.embedded = setup.new_cluster(dict.fromkeys(setup.catalog.types, 1))
        self.embedded.settle()
        cluster = self.embedded.cluster
        self.skipped_kinds = cluster.apply(setup.manifests)
        cluster.create_pods()
        self.units = units_in(cluster)
        self._daemons = defaultdict[str, list[Unit]](list)
        for pod in filter(is_daemon, cluster.api.find(POD)):
            for node in named_nodes(decode_requirements(pod).affinity):
                self._daemons[node].append(unit_of([pod], cluster.api))

    def groups(self, refusals: Refusals) -> Groups:
        grouped = self._grouped(refusals)
        units = [alike for alike, _ in grouped]
        requirements = [without_names(on_one_node(alike[0].requirements)) for alike in units]
        demand = Counter(dict(enumerate(map(len, units))))
        spaces, unusable = dict[str, PatternSpace](), dict[str, Problem]()
        for name, trial in self._trials(requirements, unusable):
            refused = {group: why[name] for group, (_, why) in enumerate(grouped) if name in why}
            spaces[name] = PatternSpace(name, trial, demand, refused)
        types = self.setup.catalog.types
        unplaceable = {it: dict.fromkeys(types, it.problem) for it in self.units if it.problem}
        for group in [group for group in demand if not any(group in it.sizes for it in spaces.values())]:
            del demand[group]
            for unit in units[group]:
                unplaceable[unit] = {
                    name: unusable.get(name) or _reason(unit, group, spaces[name]) for name in types
                }
        return Groups(units, spaces, demand, unplaceable, unusable)

    def _grouped(self, refusals: Refusals) -> list[tuple[list[Unit], Mapping[str, Problem]]]:
        """Return each group, with the types that are known not to run it."""
        scheduler = self.embedded.cluster.scheduler
        nodes = {name: scheduler.node_infos()[it.node_name] for name, it in self.setup.catalog.types.items()}
        everyone = (it.requirements for it in chain(self.units, *self._daemons.values()))
        key_of = likeness(everyone, scheduler.node_filter().topology.namespace_labels)
        groups: dict[Hashable, tuple[list[Unit], Mapping[str, Problem]]] = {}
        for unit in (it for it in self.units if not it.problem):
            missing = ((name, missing_topology(unit.requirements, node)) for name, node in nodes.items())
            why = {**{name: problem for name, problem in missing if problem}, **refusals.get(unit, {})}
            key = key_of(on_one_node(unit.requirements)), frozenset(why.items())
            groups.setdefault(key, ([], why))[0].append(unit)
        return list(groups.values())

    def _trials(
        self, units: Sequence[PodUnit], unusable: dict[str, Problem]
    ) -> Iterator[tuple[str, NodeTrial]]:
        """Yield a node of each type with its daemons, or note why one of those does not fit."""
        scheduler = self.embedded.cluster.scheduler
        for name, node_type in self.setup.catalog.types.items():
            trial = NodeTrial(scheduler.node_filter(), scheduler.node_infos()[node_type.node_name], units)
            for daemon in self._daemons[node_type.node_name]:
                if problem := daemon.problem or trial.add_daemons(on_one_node(daemon.requirements)):
                    cause = f"DaemonSet {workload_of(daemon.pods[0])[2]} cannot run on it: {problem.cause}"
                    unusable[name] = replace(problem, cause=cause)
                    break
            else:
                yield name, trial


def _reason(unit: Unit, group: int, space: PatternSpace) -> Problem:
    """Return why the type does not run the unit, with the names of the unit's own claims and containers."""
    return space.trial.why_not(on_one_node(unit.requirements)) or space.rejections[group]
