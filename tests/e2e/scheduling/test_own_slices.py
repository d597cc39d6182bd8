"""Our allocator against the real kube-scheduler, on the slices that the agent publishes. Nothing is excused.

Each node takes one pod after another, so what is held is what the scheduler itself gave out.
"""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from itertools import permutations
from random import Random

import pytest

from adapters.k8s.api import SLICE
from adapters.k8s.codecs.claims import allocated_devices
from adapters.k8s.node.slice_publisher import ApiResourceSliceWriter
from tests.support.scheduling.answers import fits, our_answer, plain
from tests.support.scheduling.own_cases import CLASSES, NODE_KINDS, OwnCase
from tests.support.scheduling.quirks import ORDER_FIXED_IN
from tests.support.scheduling.real_scheduler import real_scheduler
from tests.support.scheduling.validity import violations
from tests.support.simulated_node import Rig

pytestmark = pytest.mark.cluster

PODS_PER_NODE = 6


def listing_of(kind, features):
    rig = Rig(kind.gpus).configure(kind.config)
    rig.features = features
    rig.start()
    for gpu in kind.faulty:
        rig.machine.xid(gpu, 48)
        rig.services.health_monitor.listen(0)
    rig.reconcile()
    allocatable = rig.services.advertisement_reconciler.allocatable
    rig.kill()
    assert not allocatable.problems
    assert any(device.taints for device in allocatable.devices) == bool(kind.faulty)
    return allocatable


def publish(scheduler, cleanup, names):
    """Gives an empty case for each node. `names` has the names of each kind's nodes."""
    cases = {}
    for kind, nodes in names.items():
        allocatable = None
        for name in nodes:
            scheduler.add_node(name)
            publisher = ApiResourceSliceWriter(scheduler.api, name)
            cleanup.callback(publisher.withdraw)
            allocatable = allocatable or listing_of(NODE_KINDS[kind], publisher.support().features)
            refused = publisher.publish(allocatable.devices, allocatable.counters)
            assert not refused
            cases[name] = OwnCase(name, scheduler.api.find(SLICE, fields={"spec.nodeName": name}), [], [])
    scheduler.await_caches()
    return cases


def in_every_order(case, release):
    """An older scheduler keeps the order within each slice, but takes the slices in any."""
    if release >= ORDER_FIXED_IN:
        return [case]
    allocatable = [body for body in case.slices if body["spec"].get("devices")]
    counters = [body for body in case.slices if body not in allocatable]
    return (
        replace(
            case, slices=[it | {"metadata": {"name": str(n)}} for n, it in enumerate((*order, *counters))]
        )
        for order in permutations(allocatable)
    )


def agree(case, theirs, release):
    if fits(theirs) and violations(case, theirs):
        return False
    return any(plain(our_answer(it)) == plain(theirs) for it in in_every_order(case, release))


def described(case, theirs):
    (claim,), held = case.claims, [result.device for it in case.holders for result in allocated_devices(it)]
    answers = f"we say {plain(our_answer(case))}, and the scheduler says {plain(theirs)}"
    return f"{case.node} with {held} held, for {claim['spec']['devices']}: {answers}"


@pytest.mark.parametrize("nodes_per_kind", [4, pytest.param(30, marks=pytest.mark.long)])
def test_the_scheduler_chooses_as_we_do_on_our_own_slices(node, nodes_per_kind):
    names = {kind: [f"{kind}-{number}" for number in range(nodes_per_kind)] for kind in NODE_KINDS}
    kind_of = {name: kind for kind, nodes in names.items() for name in nodes}
    wishes = {}
    for kind, nodes in names.items():  # Every claim of a kind is made at least once.
        claims, wanted = NODE_KINDS[kind].claims_for(node.release), len(nodes) * PODS_PER_NODE
        wishes[kind] = iter(Random(kind).sample((claims * wanted)[:wanted], wanted))

    def with_next_claim(case, turn):
        spec = {"devices": next(wishes[kind_of[case.node]])}
        return replace(case, claims=[{"metadata": {"name": f"{case.node}-{turn}"}, "spec": spec}])

    fitted, disagreements = Counter(), []
    with real_scheduler(node, CLASSES.values()) as scheduler, ExitStack() as cleanup:
        cases = publish(scheduler, cleanup, names)
        for turn in range(PODS_PER_NODE):
            with ThreadPoolExecutor(6) as threads:
                asked = list(
                    threads.map(scheduler.add_claims, [with_next_claim(it, turn) for it in cases.values()])
                )
            for case, theirs, claims in scheduler.place(asked):
                if not agree(case, theirs, node.release):
                    disagreements.append(described(case, theirs))
                if fits(theirs):
                    fitted[kind_of[case.node]] += 1
                    cases[case.node] = replace(case, holders=[*case.holders, *claims])
            scheduler.remove_waiting_pods()

    per_kind = nodes_per_kind * PODS_PER_NODE
    print(*(f"{fitted[kind]:5} of {per_kind} fit on {kind}" for kind in NODE_KINDS), sep="\n")
    assert not disagreements, "\n".join(disagreements)
    assert min(fitted[kind] for kind in NODE_KINDS) > per_kind / 2
    assert 0.7 <= fitted.total() / (per_kind * len(NODE_KINDS)) < 1
