"""The advice on pods to move, on seeded fleets of whole GPUs, MIG partitions, shares and plugin devices."""

import random
from dataclasses import replace
from fractions import Fraction
from itertools import combinations, product

import pytest

from core.model.claim_spec import ClaimSpec, DeviceClass, DeviceRequest, SubRequest
from core.model.resource_slice import Device, Pool
from core.planning.moves import MovablePod, MoveAdvisor
from core.scheduling.allocator.allocator import Allocator
from core.scheduling.allocator.counters import AllocatedState, overbooked
from core.scheduling.filter.node_filter import NodeFilter
from core.scheduling.filter.pod_rules import HOSTNAME_LABEL, PodAffinityTerm, PodRules, SpreadConstraint
from core.scheduling.filter.requirements import CPU, NodeInfo, PodRequirements
from core.scheduling.filter.selectors import NodeSelectorRequirement, PodIdentity, PodSelector
from core.scheduling.trial_fleet import PodPlacement, TrialFleet
from tests.support.scheduling.builders import DRIVER, EqualsSelectors

GPU = "nvidia.com/gpu"
STARTS = {1: (0, 1, 2, 3), 2: (0, 2), 4: (0,)}


def claiming(*selectors, **fields):
    request = DeviceRequest("r", (SubRequest("r", "gpu", selectors, **fields),))
    return PodRequirements((ClaimSpec("c", (request,)),))


def whole_node(name):
    return NodeInfo(name, pools=[Pool(DRIVER, name, tuple(Device(f"gpu-{n}") for n in range(4)))])


def mig_node(name):
    def slices(gpu, start, size):
        return {(f"gpu-{gpu}", str(n)): Fraction(1) for n in range(start, start + size)}

    devices = tuple(
        Device(f"gpu-{gpu}-mig-{size}-{start}", {"size": size}, counters=slices(gpu, start, size))
        for gpu in range(2)
        for size, starts in STARTS.items()
        for start in starts
    )
    return NodeInfo(name, pools=[Pool(DRIVER, name, devices, counters=slices(0, 0, 4) | slices(1, 0, 4))])


def shared_node(name):
    devices = tuple(Device(f"gpu-{n}", capacity={"memory": Fraction(8)}, shareable=True) for n in range(2))
    return NodeInfo(name, pools=[Pool(DRIVER, name, devices)])


def host(name):
    return replace(whole_node(name), labels={HOSTNAME_LABEL: name})


def with_rule(rule):
    """The rule is about the pods of one GPU. All pods have the spread, and the larger ones an affinity."""
    selector = PodSelector((NodeSelectorRequirement("size", "In", ("1",)),), ("default",))
    made = (SpreadConstraint if rule == "spread" else PodAffinityTerm)(HOSTNAME_LABEL, selector)

    def pod_of(size):
        rules = PodRules(**{rule: (made,)}) if size > 1 or rule == "spread" else None
        identity = PodIdentity("default", {"size": str(size)})
        return replace(claiming(count=size), pod_rules=rules, identity=identity)

    return host, 3, (1, 1, 1, 2, 3), pod_of


# A node, how many of them, the sizes of pods, and the pod of a size.
KINDS = {
    "whole": (whole_node, 3, (1, 1, 2, 3, 4), lambda size: claiming(count=size)),
    "mig": (mig_node, 2, (1, 1, 2, 4), lambda size: claiming(f"size={size}")),
    "shares": (shared_node, 2, (2, 3, 4, 7), lambda size: claiming(capacity=(("memory", Fraction(size)),))),
    "plugin": (
        lambda name: NodeInfo(name, capacity={GPU: 4}, allocatable={GPU: 4}),
        3,
        (1, 1, 2, 3, 4),
        lambda size: PodRequirements(resources=((GPU, size),)),
    ),
    "cpu": (
        lambda name: replace(whole_node(name), compute={CPU: 8000}),
        3,
        (1, 2, 3, 7),
        lambda size: replace(claiming(), compute=((CPU, size * 1000),)),
    ),
    **{rule: with_rule(rule) for rule in ("affinity", "anti_affinity", "spread")},
}


def fleet_of(nodes, placements=()):
    node_filter = NodeFilter(
        Allocator(EqualsSelectors()), {"gpu": DeviceClass("gpu")}, AllocatedState(), lambda _: None
    )
    fleet = TrialFleet(node_filter, nodes)
    for placement in placements:
        fleet.add(placement)
    return fleet


def put(fleet, name, requirements, node):
    if isinstance(placement := fleet.try_on(name, requirements, node), PodPlacement):
        fleet.add(placement)
        return MovablePod(name, placement, requirements, has_controller=True)
    return None


def fits_somewhere(fleet, requirements):
    return any(isinstance(fleet.try_on("new", requirements, node), PodPlacement) for node in fleet.nodes)


def advisor_for(fleet, pods, **options):
    return MoveAdvisor(fleet, lambda node: [pod for pod in pods if pod.placement.node == node], **options)


def churned(kind, seed):
    """Fill a fleet at random, and end some of its pods. Return its nodes, its pods and one more."""
    make_node, count, sizes, pod_of = KINDS[kind]
    rng, nodes = random.Random(seed), [make_node(f"n{n}") for n in range(count)]
    fleet = fleet_of(nodes)
    tried = (put(fleet, f"p{n}", pod_of(rng.choice(sizes[:-1])), rng.choice(nodes).name) for n in range(16))
    return nodes, [pod for pod in tried if pod and rng.random() < 0.6], pod_of(rng.choice(sizes[-2:]))


def fewest_moves(nodes, pods, waiting):
    """Try every set of one node's pods that have room elsewhere, in every order, on every node."""
    fleet = fleet_of(nodes, [pod.placement for pod in pods])
    movable = [pod for pod in pods if fits_somewhere(fleet, replace(pod.requirements, identity=None))]

    for size, node in product(range(1, 5), fleet.nodes):
        for leaving in combinations([pod for pod in movable if pod.placement.node == node], size):
            trial = fleet_of(nodes, [pod.placement for pod in pods if pod not in leaving])
            if put(trial, "new", waiting, node) and all_fit(trial, leaving):
                return size
    return None


def all_fit(fleet, pods):
    """Try each pod first, on each node. Of pods that are alike, one stands for all."""
    for pod, node in product({pod.requirements: pod for pod in pods}.values(), fleet.nodes):
        if placed := put(fleet, pod.name, pod.requirements, node):
            if all_fit(fleet, [other for other in pods if other is not pod]):
                return True
            fleet.remove(placed.placement)
    return not pods


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seeds", [50, pytest.param(600, marks=pytest.mark.long)])
def test_advised_moves_make_the_pod_fit_and_no_fewer_would(kind, seeds):
    sizes = []
    for seed in range(seeds):
        nodes, pods, waiting = churned(kind, seed)
        if fits_somewhere(fleet := fleet_of(nodes, [pod.placement for pod in pods]), waiting):
            continue
        advice = advisor_for(fleet, pods).advise(waiting)

        assert (advice and len(advice.moves)) == fewest_moves(nodes, pods, waiting), seed
        assert not fits_somewhere(fleet, waiting), "the fleet was changed"
        sizes.append(advice and len(advice.moves))
        if advice:
            moved = [move.pod for move in advice.moves]
            after = fleet_of(nodes, [pod.placement for pod in pods if pod not in moved])
            assert put(after, "new", waiting, advice.placement.node), seed
            assert all(put(after, it.pod.name, it.pod.requirements, it.to.node) for it in advice.moves), seed
            assert not overbooked([pool for node in nodes for pool in node.pools], after.node_filter.usage)
            assert advice.is_smallest
    assert {None, 1} <= set(sizes), "the cases are too one-sided to show much"


def test_a_search_that_runs_out_of_steps_gives_its_best_and_says_so():
    fleet = fleet_of([mig_node(f"n{n}") for n in range(40)])
    halves = [put(fleet, f"{node}-{n}", claiming("size=1"), node) for node in fleet.nodes for n in range(8)]
    for pod in halves[1::2]:
        fleet.remove(pod.placement)

    hurried = advisor_for(fleet, halves[::2], steps=2000).advise(claiming("size=4"))
    thorough = advisor_for(fleet, halves[::2]).advise(claiming("size=4"))

    assert [(len(it.moves), it.is_smallest) for it in (hurried, thorough)] == [(2, False), (2, True)]


def test_a_full_fleet_is_not_searched():
    fleet = fleet_of([whole_node("a"), whole_node("b")])
    for node in "ab":
        put(fleet, node, claiming(count=3), node)

    assert MoveAdvisor(fleet, lambda _: pytest.fail("pods were read")).advise(claiming(count=3)) is None


def test_a_gang_is_spared_if_as_few_other_pods_would_do():
    fleet = fleet_of([whole_node("a"), whole_node("b")])
    first, second = (put(fleet, node, claiming(count=1), node) for node in "ab")

    def moved(*pods):
        return [move.pod.name for move in advisor_for(fleet, pods).advise(claiming(count=4)).moves]

    member = replace(first, in_gang=True)
    assert (moved(first, second), moved(member, second), moved(member)) == (["a"], ["b"], ["a"])
