"""Asks the one allocator and node filter whether units fit together on a node of one type."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, permutations
from typing import NamedTuple

from core.errors import Problem, Refusal
from core.model.claim_spec import ClaimSpec
from core.planning.purchase.model import PodUnit
from core.scheduling.allocator.allocator import Allocation
from core.scheduling.allocator.budget import SearchEffort
from core.scheduling.allocator.counters import AllocatedState
from core.scheduling.allocator.reasons import Unsatisfiable
from core.scheduling.filter.node_filter import NodeFilter
from core.scheduling.filter.requirements import NodeInfo, NodeRejection
from core.scheduling.trial_fleet import PodPlacement, TrialFleet

_ORDERS_TRIED = 24


class PatternVerdict(NamedTuple):
    order: tuple[int, ...] | None
    """The units fit when they are scheduled in this order. It is None if no such order was found."""
    is_certain: bool = True
    """It is false if they might fit all the same."""


class NodeTrial:
    """Holds one node, on which units are placed one after another as the scheduler would."""

    def __init__(self, node_filter: NodeFilter, node_info: NodeInfo, units: Sequence[PodUnit]) -> None:
        self.units = units
        self._fleet = TrialFleet(replace(node_filter, usage=AllocatedState()), [node_info])
        self.node_filter = self._fleet.node_filter
        self.node_info = self._fleet.nodes[node_info.name]
        self.placements: list[PodPlacement] = []
        self._verdicts: dict[tuple[int, ...], PatternVerdict] = {}

    def add_daemons(self, pods: PodUnit) -> Problem | None:
        """Place the pods that every node has, for good."""
        problem = self._place(pods)
        self.placements = []
        return problem

    def add(self, group: int) -> Problem | None:
        """Place one unit of the group, or return why it does not fit."""
        return self._place(self.units[group])

    def why_not(self, unit: PodUnit) -> Problem | None:
        """Return why the unit does not fit on the node as it is now, and place nothing."""
        before = len(self.placements)
        problem = self._place(unit)
        self.clear(keep=before)
        return problem

    def clear(self, keep: int = 0) -> None:
        while len(self.placements) > keep:
            self._fleet.remove(self.placements.pop())

    def claims_of(self, group: int) -> tuple[ClaimSpec, ...]:
        """Return the claims that a unit has on this node, with those for its limits."""
        claims = list[ClaimSpec]()
        for pod in self.units[group]:
            limits = self.node_filter.resource_classes.claim_for(pod, self.node_info)
            claims += (*pod.claim_specs, limits.claim_spec) if limits else pod.claim_specs
        return tuple(claims)

    def verdict(self, groups: Sequence[int]) -> PatternVerdict:
        """Search for an order in which all these units fit, beginning with the one given."""
        key = tuple(sorted(groups))
        if key not in self._verdicts:
            fits = self._fits(groups)
            self._verdicts[key] = PatternVerdict(tuple(groups)) if fits else self._in_another_order(groups)
        return self._verdicts[key]

    def excludes_itself(self, group: int) -> bool:
        """Return whether a node can hold only one unit of the group, whatever devices it has."""
        has_rules = any(pod.pod_rules for pod in self.units[group])
        return has_rules and not self._fits_without_devices([group, group])

    def lacks_devices_for(self, group: int) -> bool:
        """Return whether it is only the unit's devices that can keep it off the node as it is now."""
        return not self.why_not(_without_devices(self.units[group]))

    def remember(self, order: tuple[int, ...]) -> None:
        """Note that `add` has placed these units."""
        self._verdicts[tuple(sorted(order))] = PatternVerdict(order)

    def _in_another_order(self, groups: Sequence[int]) -> PatternVerdict:
        """Allocate all the claims at once, which tries every choice of devices, and follow that choice."""
        if not self._fits_without_devices(groups):
            return PatternVerdict(None)
        claims = [self.claims_of(group) for group in groups]
        together = [claim for own in claims for claim in own]
        allocator, classes, pools = self.node_filter.allocator, self.node_filter.classes, self.node_info.pools
        try:
            outcome = allocator.allocate(
                together, classes, pools, self.node_filter.usage, effort=SearchEffort(None)
            )
        except Refusal:
            return PatternVerdict(None, is_certain=False)
        if not isinstance(outcome, Allocation):
            return PatternVerdict(
                None, isinstance(outcome, Unsatisfiable) and not _has_admin_access(together)
            )
        order = next(filter(self._fits, self._orders(groups, claims, outcome)), None)
        return PatternVerdict(order, is_certain=order is not None)

    def _orders(
        self, groups: Sequence[int], claims: Sequence[Sequence[ClaimSpec]], allocation: Allocation
    ) -> Iterator[tuple[int, ...]]:
        """Yield orders to try. The first follows the devices, as the scheduler takes the first free one."""
        listed = (device.name for pool in self.node_info.pools for device in pool.devices)
        positions, results = {name: n for n, name in enumerate(listed)}, iter(allocation.devices)
        firsts = [
            min((positions[it.device] for devices in islice(results, len(own)) for it in devices), default=0)
            for own in claims
        ]
        by_device = tuple(group for _, group in sorted(zip(firsts, groups, strict=True)))
        yield by_device
        yield by_device[::-1]
        yield from dict.fromkeys(islice(permutations(by_device), 1, _ORDERS_TRIED))

    def _fits(self, groups: Sequence[int]) -> bool:
        return self._holds([self.units[group] for group in groups])

    def _fits_without_devices(self, groups: Sequence[int]) -> bool:
        """Return whether the rules that no order can change, such as anti-affinity, allow the units."""
        return self._holds([_without_devices(self.units[group]) for group in groups])

    def _holds(self, units: Sequence[PodUnit]) -> bool:
        fits = not any(map(self._place, units))
        self.clear()
        return fits

    def _place(self, pods: PodUnit) -> Problem | None:
        before = len(self.placements)
        for pod in pods:
            try:
                key = f"pod-{len(self.node_info.pod_resources)}"
                outcome = self._fleet.try_on(key, pod, self.node_info.name)
            except Refusal as refusal:
                outcome = NodeRejection(refusal.problem)
            if isinstance(outcome, NodeRejection):
                self.clear(keep=before)
                return _with_facts(outcome)
            self._fleet.add(outcome)
            self.placements.append(outcome)
        return None


def _without_devices(unit: PodUnit) -> PodUnit:
    return tuple(replace(pod, claim_specs=(), resources=(), containers=()) for pod in unit)


def _has_admin_access(claims: Sequence[ClaimSpec]) -> bool:
    """Admin access takes nothing from other pods, but it does from the claims that are allocated with it."""
    return any(it.admin_access for claim in claims for each in claim.requests for it in each.alternatives)


def _with_facts(rejection: NodeRejection) -> Problem:
    problem, facts = rejection.problem, "; ".join(rejection.facts[:3])
    return replace(problem, cause=f"{problem.cause} ({facts})") if facts else problem
