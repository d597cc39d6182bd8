"""Gathers the pods that a settled simulation has left without a node."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from adapters.k8s.api import POD, Json, dig, ref_of
from adapters.k8s.codecs.pods import claims_of, is_allocated
from adapters.k8s.memory.cluster import MemoryCluster
from core.errors import Code, Refusal
from core.planning.moves import MoveAdvice, MoveAdvisor
from core.planning.shortfall.answer import GpuShortfall, Obstacle, WaitingPods, find_shortfall
from core.scheduling.filter.requirements import PodRequirements
from core.scheduling.trial_fleet import TrialFleet

# With any other code, such as that of a missing class, more GPUs would change nothing.
_NO_ROOM = (Code.NO_DEVICES_FIT, Code.NO_NODE_FITS, Code.GANG_DOES_NOT_FIT)


class WaitingPod(NamedTuple):
    body: Json
    requirements: PodRequirements | None
    """It is None if the pod's claims do not exist, or cannot be used."""
    claims: Sequence[str] = ()
    """These name the claims of its `claim_specs`."""

    @property
    def name(self) -> str:
        return str(ref_of(self.body))

    @property
    def lacks_room(self) -> bool:
        return dig(self.body, "status", "reason") in _NO_ROOM

    @property
    def waits_with_gang(self) -> bool:
        return bool(dig(self.body, "status", "reason") == Code.GANG_DOES_NOT_FIT)


def waiting_pods(cluster: MemoryCluster) -> Iterator[WaitingPod]:
    for pod in (pod for pod in cluster.api.find(POD) if not pod["spec"].get("nodeName")):
        try:
            claims = claims_of(pod, cluster.api.lookup)
        except Refusal:
            yield WaitingPod(pod, None)
            continue
        unallocated = [str(ref_of(it)) for it in claims if not is_allocated(it)]
        yield WaitingPod(pod, cluster.scheduler.requirements_of(pod, claims), unallocated)


def shortfall_of(
    cluster: MemoryCluster, pods: Sequence[WaitingPod]
) -> tuple[GpuShortfall, dict[str, Obstacle]]:
    """Return what the pods lack, and by `namespace/name` the obstacle of each."""
    alike = defaultdict[tuple[PodRequirements, bool], list[WaitingPod]](list)
    for pod in pods:
        if pod.requirements and pod.lacks_room:
            alike[pod.requirements.nameless(), pod.waits_with_gang].append(pod)
    groups = {
        WaitingPods(shape, [it.claims for it in own], in_gang): own for (shape, in_gang), own in alike.items()
    }
    shortfall = find_shortfall(list(groups), cluster.scheduler.node_infos(), cluster.scheduler.node_filter())
    obstacles = {pod.name: Obstacle.OTHER for pod in pods}
    for group, own in groups.items():
        obstacles |= {pod.name: shortfall.obstacles[group] for pod in own}
    return shortfall, obstacles


def advice_for(cluster: MemoryCluster, pods: Sequence[WaitingPod]) -> Iterator[tuple[str, MoveAdvice]]:
    """Yield the pods to move for each of these pods, as if it were the only one that waits."""
    if not pods:
        return
    scheduler = cluster.scheduler
    fleet = TrialFleet(scheduler.node_filter(), scheduler.node_infos().values())
    advisor = MoveAdvisor(fleet, cache(scheduler.movable_pods))
    for pod in pods:
        if pod.requirements and (advice := advisor.advise(pod.requirements.nameless())):
            yield pod.name, advice
