"""Our node filter against the real kube-scheduler, on resources, pod affinity and topology spread.

Each fleet takes one pod after another. Our model is given the pods as they were written, before the API
server's defaults, and the nodes that the scheduler chose for the earlier ones. Nothing is excused.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import pytest

from adapters.cel.selectors import CelSelectors
from adapters.k8s.api import CLAIM, NAMESPACE, NODE, POD, SLICE, dig
from adapters.k8s.codecs.claim_specs import decode_class
from adapters.k8s.codecs.pods import decode_node_info, decode_requirements
from adapters.k8s.codecs.resource_slices import pools_by_node
from core.scheduling.allocator.allocator import Allocator
from core.scheduling.allocator.counters import AllocatedState
from core.scheduling.allocator.selector_cache import MemoizedSelectors
from core.scheduling.filter.node_filter import NodeFilter
from core.scheduling.filter.topology import PodTopology
from core.scheduling.trial_fleet import PodPlacement, TrialFleet
from tests.support.cluster import wait_for
from tests.support.scheduling.random_claims import CLASSES
from tests.support.scheduling.random_fleets import GPU, HUGE_PAGES, RDMA, random_fleet
from tests.support.scheduling.real_scheduler import RealScheduler, real_scheduler

pytestmark = pytest.mark.cluster

PODS_PER_FLEET = 10
GOLD = {"tier": "gold"}
OTHERS_ANTI_AFFINITY = "other pods' anti-affinity"
# Each is a field that is taken out of the manifests, to show that some verdict depends on it.
RULES = (
    *("cpu", "memory", RDMA, GPU, "resourceClaims"),
    *("podAffinity", "podAntiAffinity", OTHERS_ANTI_AFFINITY, "topologySpreadConstraints"),
)
FINER_RULES = (
    *("pods", "ephemeral-storage", HUGE_PAGES, "initContainers", "restartPolicy", "pod-level resources"),
    *("namespaces", "namespaceSelector", "matchLabelKeys", "mismatchLabelKeys"),
    *("minDomains", "nodeAffinityPolicy", "nodeTaintsPolicy"),
)


@contextmanager
def two_namespaces(node):
    """Gives a scheduler for each namespace, by its name. The second has the labels GOLD."""
    with real_scheduler(node) as first:
        second = RealScheduler(first.api, node)
        try:
            second.open([])
            first.api.patch(NAMESPACE, second.namespace, "", {"metadata": {"labels": GOLD}})
            yield {it.namespace: it for it in (first, second)}
        finally:
            second.clear()


def real_choices(schedulers, fleets):
    """Gives the node of each pod by its name, or None if it did not fit when its turn came."""
    first, choices = next(iter(schedulers.values())), {}

    def add_fleet(fleet):
        for kind, bodies in (NODE, fleet.nodes), (SLICE, fleet.slices):
            for body in bodies:
                first.create(kind, body)

    def add_pod(pod, claims, turn):
        scheduler = schedulers[pod["metadata"]["namespace"]]
        for claim in claims:
            scheduler.create(CLAIM, claim)
        labels = {**pod["metadata"]["labels"], "turn": turn}
        scheduler.create(POD, {**pod, "metadata": {**pod["metadata"], "labels": labels}})

    def verdicts(turn):
        pods = (it for name in schedulers for it in first.api.find(POD, name, labels={"turn": turn}))
        return {pod["metadata"]["name"]: verdict(pod) for pod in pods}

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(add_fleet, fleets))
        first.await_caches()
        for turn, arrivals in enumerate(zip(*(fleet.pods for fleet in fleets), strict=True)):
            list(threads.map(add_pod, *zip(*arrivals, strict=True), [str(turn)] * len(fleets)))
            choices |= wait_for(
                lambda turn=str(turn): verdicts(turn), "every verdict", timeout=180, interval=0.2
            )
            for scheduler in schedulers.values():
                scheduler.remove_waiting_pods()
    return choices


def verdict(pod):
    """Raises while there is none."""
    if chosen := pod["spec"].get("nodeName"):
        return chosen
    (condition,) = dig(pod, "status", "conditions")
    assert "nodes are available" in condition["message"], condition
    return None


def without(field, value):
    if isinstance(value, dict):
        if field == "pod-level resources" and "containers" in value:
            return {name: item for name, item in value.items() if name != "resources"}
        return {name: without(field, item) for name, item in value.items() if name != field}
    return [without(field, item) for item in value] if isinstance(value, list) else value


def disagreements(fleet, choices, node_filter, lacking=None):
    """Yields each pod on which our model differs from the scheduler, if it is `lacking` that rule."""
    pools = pools_by_node(fleet.slices)
    nodes = (
        decode_node_info(it, pools.get(it["metadata"]["name"], ()), {})
        for it in without(lacking, fleet.nodes)
    )
    trial = TrialFleet(replace(node_filter, usage=AllocatedState()), nodes)
    for pod, claims in fleet.pods:
        name = pod["metadata"]["name"]
        requirements = decode_requirements(
            without(lacking, pod), () if lacking == "resourceClaims" else claims
        )
        outcomes = {node: trial.try_on(name, requirements, node) for node in trial.nodes}
        fitting = [node for node, outcome in outcomes.items() if isinstance(outcome, PodPlacement)]
        if choices[name] not in (fitting or [None]):
            yield f"{name}: the scheduler chose {choices[name]}, and we say {fitting or outcomes}, for {pod}"
        if placement := choices[name] and outcomes[choices[name]]:
            if not isinstance(placement, PodPlacement):
                return
            if lacking == OTHERS_ANTI_AFFINITY:
                placement = replace(placement, use=replace(placement.use, anti_affinity=()))
            trial.add(placement)


@pytest.mark.parametrize(
    ("seeds", "rules"),
    [
        pytest.param(range(36), RULES, id="36"),
        pytest.param(range(1000, 1450), RULES + FINER_RULES, id="450", marks=pytest.mark.long),
    ],
)
def test_a_pod_fits_where_the_scheduler_says_that_it_does(node, seeds, rules):
    with two_namespaces(node) as schedulers:
        fleets = [random_fleet(seed, PODS_PER_FLEET, list(schedulers)) for seed in seeds]
        choices = real_choices(schedulers, fleets)
    topology = PodTopology(namespace_labels=lambda name: GOLD if name == list(schedulers)[1] else {})
    classes = {name: decode_class(body) for name, body in CLASSES.items()}
    allocator = Allocator(MemoizedSelectors(CelSelectors()))
    node_filter = NodeFilter(allocator, classes, AllocatedState(), None, topology=topology)

    def differences(lacking=None):
        return [it for fleet in fleets for it in disagreements(fleet, choices, node_filter, lacking)]

    fitted, decided = sum(map(bool, choices.values())), {rule: len(differences(rule)) for rule in rules}
    print(
        f"{fitted} of {len(choices)} pods fit",
        *(f"{n:5} depend on {it}" for it, n in decided.items()),
        sep="\n",
    )
    assert not differences(), "\n".join(differences())
    assert len(choices) == len(seeds) * PODS_PER_FLEET
    assert 0.3 < fitted / len(choices) < 0.7
    assert all(decided.values()), decided
