"""Builds and words the part of `simulate`'s report that says what its waiting pods lack."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from adapters.k8s.memory.cluster import MemoryCluster
from adapters.k8s.memory.workloads import reason_of
from core.planning.shortfall.answer import Obstacle
from core.scheduling.allocator.shortage import name_claim, name_request
from core.text import counted, first_few
from gpudra.simulation.waiting import WaitingPod, advice_for, shortfall_of, waiting_pods
from gpudra.views.moves import advice_json

_Report = dict[str, Any]

_MAX_PRODUCTS = 3
_MAX_ADVISED = 3


def waiting_report(cluster: MemoryCluster) -> _Report:
    pods = list(waiting_pods(cluster))
    shortfall, obstacles = shortfall_of(cluster, pods)
    alike = defaultdict[tuple[Obstacle, str], list[WaitingPod]](list)
    for pod in pods:
        alike[obstacles[pod.name], _without_own_names(pod)].append(pod)
    advice = dict(advice_for(cluster, _worth_advising([own[0] for own in alike.values()], obstacles)))
    # The shortfall looks only at GPUs. Advice shows that CPU, memory or other pods are what is scattered.
    groups = [
        (Obstacle.FRAGMENTATION if own[0].name in advice else obstacle, own)
        for (obstacle, _), own in alike.items()
    ]
    return {
        "gpusShort": sum(shortfall.gpus_by_products.values()),
        "gpusShortIsExact": shortfall.is_exact,
        "shortages": [
            {"products": list(products), "gpus": gpus}
            for products, gpus in shortfall.gpus_by_products.items()
        ],
        "fragmented": any(obstacle is Obstacle.FRAGMENTATION for obstacle, _ in groups),
        "advice": [{"pod": pod, **advice_json(it)} for pod, it in advice.items()],
        "waiting": [
            {"pods": [pod.name for pod in own], "obstacle": obstacle, "reason": reason_of(own[0].body)}
            for obstacle, own in groups
        ],
    }


def _worth_advising(pods: Sequence[WaitingPod], obstacles: Mapping[str, Obstacle]) -> list[WaitingPod]:
    """Room for one pod would not start its gang, and no move makes up for a shortage."""
    alone = [pod for pod in pods if pod.lacks_room and not pod.waits_with_gang]
    in_order = (Obstacle.FRAGMENTATION, Obstacle.OTHER)
    return [pod for it in in_order for pod in alone if obstacles[pod.name] is it][:_MAX_ADVISED]


def shortage_line(report: _Report) -> Iterator[str]:
    if shortages := report["shortages"]:
        gpus = counted(report["gpusShort"], "GPU")
        kinds = ((f"{it['gpus']} x " if shortages[1:] else "") + _any_of(it["products"]) for it in shortages)
        lack = f"{gpus} short" if report["gpusShortIsExact"] else f"At least {gpus} short"
        yield f"{lack} ({'; '.join(kinds)})."


def fragmentation_line(report: _Report) -> Iterator[str]:
    if pods := _pods_with(Obstacle.FRAGMENTATION, report):
        subject = f"For {first_few(pods, 1)}, the" if _pods_with(Obstacle.SHORTAGE, report) else "The"
        yield f"{subject} fleet is large enough but fragmented: enough is free, but not on one node or GPU."


def other_obstacles_line(report: _Report) -> Iterator[str]:
    if pods := _pods_with(Obstacle.OTHER, report):
        verb = "waits" if len(pods) == 1 else "wait"
        lack = "something other than a free GPU of this fleet"
        yield f"{counted(len(pods), 'pod')} {verb} for {lack}: {first_few(pods, 1)}."


def _pods_with(obstacle: Obstacle, report: _Report) -> list[str]:
    return [pod for group in report["waiting"] if group["obstacle"] == obstacle for pod in group["pods"]]


def _any_of(products: Sequence[str]) -> str:
    return " or ".join(products[:_MAX_PRODUCTS]) + (" or others" if products[_MAX_PRODUCTS:] else "")


def _without_own_names(pod: WaitingPod) -> str:
    """Return the pod's reason, less the names of its claims, requests and containers."""
    reason = reason_of(pod.body) or ""
    if not (requirements := pod.requirements):
        return reason
    names = [
        *(name_request(it.claim, request.name) for it in requirements.claim_specs for request in it.requests),
        *(name_claim(it.claim) for it in requirements.claim_specs),
        *(f"container {it.name}" for it in requirements.containers),
    ]
    return re.sub(rf"(?:{'|'.join(map(re.escape, names))})(?![\w-])", "", reason) if names else reason
