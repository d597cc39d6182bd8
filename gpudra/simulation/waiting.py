"""Gathers the pods that a settled simulation has left without a node."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from adapters.k8s.api import POD, Json, dig, ref_of
from adapters.k8s.codecs.pods import claims_of, decode_requirements, is_allocated
from adapters.k8s.memory.api_server import MemoryApi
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
    def waits_with_gang(self) -> bool:
        return bool(dig(self.body, "status", "reason") == Code.GANG_DOES_NOT_FIT)


def waiting_pods(api: MemoryApi) -> Iterator[WaitingPod]:
    decoded: dict[object, PodRequirements] = {}
    for pod in (pod for pod in api.find(POD) if not pod["spec"].get("nodeName")):
        try:
            claims = claims_of(pod, api.lookup)
        except Refusal:
            yield WaitingPod(pod, None)
            continue
        # Replicas are decoded once.
        if (key := (ref_of(pod).namespace, repr(pod["spec"]), *map(is_allocated, claims))) not in decoded:
            decoded[key] = decode_requirements(pod, claims)
        yield WaitingPod(pod, decoded[key], [str(ref_of(it)) for it in claims if not is_allocated(it)])


def shortfall_of(
    cluster: MemoryCluster, pods: Sequence[WaitingPod]
) -> tuple[GpuShortfall, dict[str, Obstacle]]:
    """Return what the pods lack, and by `namespace/name` the obstacle of each."""
    alike = defaultdict[tuple[PodRequirements, bool], list[WaitingPod]](list)
    for pod in pods:
        if pod.requirements and dig(pod.body, "status", "reason") in _NO_ROOM:
            alike[pod.requirements.nameless(), pod.waits_with_gang].append(pod)
    groups = {
        WaitingPods(shape, [it.claims for it in own], in_gang): own for (shape, in_gang), own in alike.items()
    }
    shortfall = find_shortfall(list(groups), cluster.scheduler.node_infos(), cluster.scheduler.node_filter())
    obstacles = {str(ref_of(pod.body)): Obstacle.OTHER for pod in pods}
    for group, own in groups.items():
        obstacles |= {str(ref_of(pod.body)): shortfall.obstacles[group] for pod in own}
    return shortfall, obstacles


def advice_for(cluster: MemoryCluster, pods: Sequence[WaitingPod]) -> Iterator[tuple[str, MoveAdvice]]:
    """Yield the pods to move for each of these pods, as if it were the only one that waits."""
    if not pods:
        return
    scheduler = cluster.scheduler
    fleet = TrialFleet(scheduler.node_filter(), scheduler.node_infos().values())
    advisor = MoveAdvisor(fleet, cache(scheduler.movable_pods))
    for pod in (pod for pod in pods if not pod.waits_with_gang):  # Room for one would not start its gang.
        if pod.requirements and (advice := advisor.advise(pod.requirements.nameless())):
            yield str(ref_of(pod.body)), advice
