"""Tries one pod or claim on every node of a cluster, reading only the lists that bear on it."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from adapters.k8s.api import CLAIM, DEVICE_CLASS, NODE, POD, SLICE, Api, Json, Kind, ref_of
from adapters.k8s.claims import allocated_devices, pods_of
from adapters.k8s.pools import pools_by_node
from adapters.k8s.requests import decode_class
from adapters.k8s.resources import asked_by_pod
from adapters.k8s.wants import decode_site, home_of
from core.allocation.allocator import Allocator
from core.allocation.usage import Usage
from core.explain.judge import Judge, Survey
from core.explain.wants import Site, Wants
from core.problems import Code, Refusal


def survey(wants: Wants, api: Api, allocator: Allocator) -> Survey:
    kinds = [NODE, SLICE, *((CLAIM, DEVICE_CLASS) if wants.demands else ()), *[POD] * bool(wants.resources)]
    lists = defaultdict(list, read_lists(api, kinds))
    claims, usage = {str(ref_of(claim)): claim for claim in lists[CLAIM]}, Usage()
    for name, claim in claims.items():
        usage.add(name, allocated_devices(claim))
    classes = {ref_of(body).name: decode_class(body) for body in lists[DEVICE_CLASS]}
    judge = Judge(allocator, classes, usage, lambda name: list(map(str, pods_of(claims[name]))))
    return judge.survey(wants, _sites(lists[NODE], lists[SLICE], lists[POD]))


def read_lists(api: Api, kinds: Sequence[Kind]) -> dict[Kind, list[Json]]:
    """Side by side, so that the server writes one while another is read. Without DRA, its lists are empty."""

    def read(kind: Kind) -> list[Json]:
        try:
            return api.find(kind)
        except Refusal as error:
            if error.problem.code is not Code.DRA_NOT_SERVED:
                raise
            return []

    with ThreadPoolExecutor(len(kinds)) as threads:
        return dict(zip(kinds, threads.map(read, kinds), strict=True))


def _sites(nodes: list[Json], slices: list[Json], pods: list[Json]) -> dict[str, Site]:
    tenants = defaultdict[str | None, dict[str, dict[str, int]]](dict)
    for pod in pods:
        tenants[home_of(pod)][str(ref_of(pod))] = asked_by_pod(pod)
    pools, named = pools_by_node(slices), {ref_of(node).name: node for node in nodes}
    return {name: decode_site(node, pools.get(name, ()), tenants[name]) for name, node in named.items()}
