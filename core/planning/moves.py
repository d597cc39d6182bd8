"""Finds the fewest pods to move so that a waiting pod fits, where the free GPUs are only scattered.

The pods all leave one node, and each has room somewhere as the fleet stands. No other node's pods move.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import combinations

from core.errors import Refusal
from core.model.resource_slice import gpu_name_of
from core.scheduling.allocator.budget import GIVEN_UP, OutOfSteps, SearchBudget
from core.scheduling.allocator.counters import AllocatedState
from core.scheduling.filter.compute import compute_rejection
from core.scheduling.filter.requirements import NodeInfo, PodRequirements, affinity_rejection, taint_rejection
from core.scheduling.trial_fleet import PodPlacement, TrialFleet

MAX_STEPS = 400_000
"""This is a second or two of work. A step is one set of pods considered."""
_STEPS_PER_TRY = 100
_STEPS_PER_POD_READ = 20
_FEW_PODS = 8
"""If a node has more pods, and one device is wanted, only sets of pods on one GPU are tried."""
_WAITING = "(the waiting pod)"


@dataclass(frozen=True)
class MovablePod:
    """A running pod that frees all it holds when it is deleted."""

    name: str
    placement: PodPlacement
    requirements: PodRequirements
    """This is what its replacement will require."""
    has_controller: bool
    in_gang: bool = False
    """It works with other pods, which may be restarted with it."""


@dataclass(frozen=True)
class Move:
    pod: MovablePod
    to: PodPlacement


@dataclass(frozen=True)
class MoveAdvice:
    """Once the moved pods have gone, the waiting pod fits, and then so does each of them, in this order."""

    placement: PodPlacement
    """This is where the waiting pod goes."""
    moves: tuple[Move, ...]
    is_smallest: bool
    """It is false if the search ran out of steps, so that fewer moves might do."""

    @property
    def restarts_a_gang(self) -> bool:
        return any(move.pod.in_gang for move in self.moves)


_Found = tuple[PodPlacement, tuple[Move, ...]]


class MoveAdvisor:
    """Advises on one fleet, which it changes while it searches and then leaves as it was."""

    def __init__(
        self, fleet: TrialFleet, movable_on: Callable[[str], Sequence[MovablePod]], steps: int = MAX_STEPS
    ) -> None:
        self._fleet = fleet
        self._movable_on = movable_on
        self._steps = steps
        self._budget = SearchBudget(steps, lambda: None)
        self._spare = {name: _spare_devices(it, fleet.node_filter.usage) for name, it in fleet.nodes.items()}
        self._roomiest_first = sorted(fleet.nodes, key=lambda name: -self._spare[name])
        self._full_for = defaultdict[PodRequirements, set[str]](set)
        """These nodes have no room for such a pod, as the fleet stands."""
        self._has_room_for: dict[PodRequirements, bool] = {}
        self._is_complete = True

    def advise(self, waiting: PodRequirements) -> MoveAdvice | None:
        """Return the advice for a pod that fits on no node, or None if no moves were found that help."""
        if not 0 < _devices_wanted(waiting) <= sum(self._spare.values()):
            return None
        self._budget.left, self._is_complete = self._steps, True
        advice = self._search(waiting)
        if advice and advice.restarts_a_gang:
            gentler = self._search(waiting, len(advice.moves), spare_gangs=True)
            return replace(gentler, is_smallest=advice.is_smallest) if gentler else advice
        return advice

    def _search(
        self, waiting: PodRequirements, most: int | None = None, spare_gangs: bool = False
    ) -> MoveAdvice | None:
        best: _Found | None = None
        try:
            for node in self._roomiest_first:
                pods = [
                    pod for pod in self._pods_in_the_way(waiting, node) if not (spare_gangs and pod.in_gang)
                ]
                best = self._on_node(waiting, node, pods, len(best[1]) - 1 if best else most) or best
                if best and len(best[1]) == 1:
                    return MoveAdvice(*best, is_smallest=True)
        except OutOfSteps:
            self._is_complete = False
        return best and MoveAdvice(*best, is_smallest=self._is_complete)

    def _pods_in_the_way(self, waiting: PodRequirements, node: str) -> Sequence[MovablePod]:
        """Return the node's movable pods, largest first, or none if the waiting pod may not run there."""
        node_info = self._fleet.nodes[node]
        if affinity_rejection(waiting, node_info) or taint_rejection(waiting, node_info):
            return ()
        self._budget.spend(_STEPS_PER_POD_READ * len(node_info.pod_resources))
        return sorted(self._movable_on(node), key=lambda pod: -_devices_held(pod.placement))

    def _on_node(
        self, waiting: PodRequirements, node: str, pods: Sequence[MovablePod], most: int | None
    ) -> _Found | None:
        lacking = _devices_wanted(waiting) - self._spare[node]
        groups = [it for it in self._groups(waiting, node, pods) if _most_freed(it, most) >= lacking]
        groups = [[pod for pod in group if self._has_room(pod.requirements)] for group in groups]
        groups = [group for group in groups if group and self._fits_without(group, waiting, node)]
        for size in range(1, 1 + (most or max(map(len, groups), default=0))):
            for leaving in (it for group in groups for it in combinations(group, size)):
                self._budget.spend(1)
                if _most_freed(leaving) >= lacking and (found := self._try_moves(leaving, waiting, node)):
                    return found
        return None

    def _groups(
        self, waiting: PodRequirements, node: str, pods: Sequence[MovablePod]
    ) -> Iterable[Sequence[MovablePod]]:
        """Return groups of the pods. The sets that are tried are each within one group."""
        has_pod_rules = self._fleet.node_filter.topology.checks(waiting)
        if has_pod_rules or compute_rejection(waiting, self._fleet.nodes[node]):
            return [pods]
        holders = [pod for pod in pods if _devices_held(pod.placement)]
        by_plugin = any(pod.placement.use.from_node for pod in holders)
        if len(holders) <= _FEW_PODS or by_plugin or not _wants_one_device(waiting):
            return [holders]
        by_gpu = defaultdict[tuple[str, str], list[MovablePod]](list)
        for pod in holders:
            devices = (device for claim in pod.placement.claims.values() for device in claim)
            for gpu in dict.fromkeys((device.pool, gpu_name_of(device.device)) for device in devices):
                by_gpu[gpu].append(pod)
        return by_gpu.values()

    def _has_room(self, requirements: PodRequirements) -> bool:
        """Return whether some node has room for such a pod now. Most pods of a full fleet stop here."""
        if requirements not in self._has_room_for:
            self._has_room_for[requirements] = any(
                self._fits_now(requirements, node) for node in self._destinations(requirements)
            )
        return self._has_room_for[requirements]

    def _fits_now(self, requirements: PodRequirements, node: str) -> bool:
        # Affinity and spread may allow the node once pods have moved, so only its room is tried here.
        if not (fits := bool(self._try(_WAITING, replace(requirements, identity=None), node))):
            self._full_for[requirements].add(node)
        return fits

    def _destinations(self, requirements: PodRequirements) -> Iterator[str]:
        wanted, full = _devices_wanted(requirements), self._full_for[requirements]
        for node in self._roomiest_first:
            if self._spare[node] < wanted:
                return
            if node not in full:
                yield node

    def _fits_without(self, leaving: Sequence[MovablePod], waiting: PodRequirements, node: str) -> bool:
        # Its affinity may be for one of these pods, so only the node's room is tried here.
        with self._without(leaving):
            return bool(self._try(_WAITING, replace(waiting, identity=None), node))

    def _try_moves(self, leaving: Sequence[MovablePod], waiting: PodRequirements, node: str) -> _Found | None:
        with self._without(leaving):
            if not (placement := self._try(_WAITING, waiting, node)):
                return None
            with self._with(placement):
                moves = self._place_again(leaving, node)
        return None if moves is None else (placement, moves)

    def _place_again(self, pods: Sequence[MovablePod], origin: str) -> tuple[Move, ...] | None:
        """Place all the pods at once. Their own node comes last: another GPU or partition there may do."""
        if not pods:
            return ()
        for pod in _may_go_first(pods):
            rest = [other for other in pods if other is not pod]
            others = (node for node in self._destinations(pod.requirements) if node != origin)
            for node in (*others, origin):
                if placement := self._try(pod.placement.pod, pod.requirements, node):
                    with self._with(placement):
                        if (moves := self._place_again(rest, origin)) is not None:
                            return Move(pod, placement), *moves
        return None

    def _try(self, pod: str, requirements: PodRequirements, node: str) -> PodPlacement | None:
        self._budget.spend(_STEPS_PER_TRY)
        with suppress(Refusal):
            if isinstance(outcome := self._fleet.try_on(pod, requirements, node), PodPlacement):
                return outcome
            self._is_complete &= outcome.problem.code not in GIVEN_UP
        return None

    @contextmanager
    def _with(self, placement: PodPlacement) -> Iterator[None]:
        self._fleet.add(placement)
        try:
            yield
        finally:
            self._fleet.remove(placement)

    @contextmanager
    def _without(self, pods: Sequence[MovablePod]) -> Iterator[None]:
        for pod in pods:
            self._fleet.remove(pod.placement)
        try:
            yield
        finally:
            for pod in pods:
                self._fleet.add(pod.placement)


def may_be_fragmented(waiting: PodRequirements, nodes: Iterable[NodeInfo], usage: AllocatedState) -> bool:
    """Return false if the fleet is plainly too full for the pod, which is quick and needs no other pod."""
    return 0 < _devices_wanted(waiting) <= sum(_spare_devices(node_info, usage) for node_info in nodes)


def _may_go_first(pods: Sequence[MovablePod]) -> Iterable[MovablePod]:
    """Return the first of each set of replicas. Order decides which GPU a pod gets, and its affinity."""
    firsts: dict[tuple[PodRequirements, str], MovablePod] = {}
    for pod in pods:
        firsts.setdefault((pod.requirements, repr(pod.requirements.identity)), pod)
    return firsts.values()


def _devices_wanted(requirements: PodRequirements) -> int:
    """Return the fewest devices and extended resources with which the pod could run."""
    requests = (request for claim_spec in requirements.claim_specs for request in claim_spec.requests)
    counts = (min(0 if it.admin_access else it.count or 1 for it in each.alternatives) for each in requests)
    return sum(counts) + sum(count for _, count in requirements.resources)


def _spare_devices(node_info: NodeInfo, usage: AllocatedState) -> float:
    """Return at most how many more devices and extended resources the node can give."""
    spare = sum(max(node_info.room(resource), 0) for resource in node_info.allocatable)
    for pool in node_info.pools:
        if any(device.shareable for device in pool.devices):
            return math.inf
        spare += sum(not usage.uses((pool.driver, pool.name, device.name)) for device in pool.devices)
    return spare


def _wants_one_device(requirements: PodRequirements) -> bool:
    return _devices_wanted(requirements) == 1 and all(it.count == 1 for it in requirements.subrequests)


def _devices_held(placement: PodPlacement) -> int:
    return sum(map(len, placement.claims.values())) + sum(placement.use.from_node.values())


def _most_freed(pods: Sequence[MovablePod], most: int | None = None) -> int:
    return sum(_devices_held(pod.placement) for pod in pods[:most])
