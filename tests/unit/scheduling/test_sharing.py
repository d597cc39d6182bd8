"""Capacity, counters, taints and unusable pools: who gets what, and what the others are told."""

from dataclasses import replace
from fractions import Fraction

import pytest

from core.errors import Refusal
from core.model.claim_spec import DeviceRequest, SubRequest
from core.model.resource_slice import Device, Pool, RequestPolicy, Taint, Toleration
from core.scheduling.allocator.allocator import Allocator
from core.scheduling.allocator.counters import AllocatedState
from core.scheduling.allocator.reasons import BrokenConstraint, CapacityExceeded, UnusablePool
from tests.support.scheduling import h100
from tests.support.scheduling.brute_force import SELECTORS
from tests.support.scheduling.builders import (
    CLASSES,
    DRIVER,
    allocate,
    ask,
    claim,
    different,
    picked,
    plain,
    same,
    unsatisfiable,
)
from tests.support.scheduling.h100 import partitionable_gpus, partitions

XID = Taint("xid", "79")


def node_of(*devices):
    return Pool(DRIVER, "node", devices)


def shareable(policy=None, name="gpu-0"):
    return Device(name, {}, {"memory": Fraction(10)}, True, {"memory": policy} if policy else {})


def wanting(amount=None, name="a", count=1, tolerations=()):
    capacity = () if amount is None else (("memory", Fraction(amount)),)
    return DeviceRequest(
        name, (SubRequest(name, "gpu", count=count, capacity=capacity, tolerations=tolerations),)
    )


def in_turn(node, *claims, steps=20_000):
    """The last one's outcome, once the others have theirs."""
    allocator, usage = Allocator(SELECTORS, steps), AllocatedState()
    for number, parts in enumerate(claims):
        claim_spec = claim(*parts, name=f"ml/job-{number}")
        outcome = allocator.allocate([claim_spec], {**CLASSES, **h100.CLASSES}, [node], usage)
        if parts is not claims[-1]:
            usage.add(claim_spec.claim, outcome.devices[0])
    return outcome


@pytest.mark.parametrize(
    ("policy", "asked", "given"),
    [
        (None, None, 10),
        (None, "2.5", Fraction(5, 2)),
        (RequestPolicy(3), None, 3),
        (RequestPolicy(2, minimum=2), 1, 2),
        (RequestPolicy(2, minimum=2, step=3), 3, 5),
        (RequestPolicy(2, valid_values=(2, 6)), 3, 6),
    ],
)
def test_a_share_is_rounded_up_as_the_policy_says(policy, asked, given):
    ((result,),) = in_turn(node_of(shareable(policy)), [wanting(asked)]).devices
    assert result.consumed == (("memory", given),)


@pytest.mark.parametrize(
    "device",
    [
        shareable(RequestPolicy(2, minimum=2, maximum=8)),
        shareable(RequestPolicy(2, minimum=2, step=5)),
        shareable(RequestPolicy(2, valid_values=(2, 6))),
        Device("gpu-0", capacity={"memory": Fraction(8)}),
        Device("gpu-0"),
    ],
)
def test_an_amount_that_a_device_could_never_give_is_named(device):
    problem = unsatisfiable(in_turn(node_of(device), [wanting(9)])).problem
    assert (
        "the only match is without the requested capacity (memory: 9). Ask for an amount" in problem.message
    )


def test_a_full_device_says_what_is_left_and_who_has_the_rest():
    (reason,) = unsatisfiable(in_turn(node_of(shareable()), [wanting(4)], [wanting(4)], [wanting(3)])).reasons
    (lack,) = reason.depleted
    assert (lack.consumable.name, lack.wanted, lack.left) == ("memory", 3, 2)
    assert [holder for _, holder in reason.held] == list(lack.takers) == ["ml/job-0", "ml/job-1"]
    assert reason.cause.endswith("the only match is short of memory (3 wanted)")


def test_two_requests_may_share_a_device_but_one_request_gets_different_ones():
    node = node_of(shareable(), shareable(name="gpu-1"))
    assert picked(in_turn(node, [wanting(1), wanting(1, "b")])) == [("a", 0), ("b", 0)]
    assert picked(in_turn(node, [wanting(1, count=2)])) == [("a", 0), ("a", 1)]


def test_shares_that_fit_only_one_by_one_name_the_capacity():
    outcome = unsatisfiable(in_turn(node_of(shareable()), [wanting(1)], [wanting(5), wanting(5, "b")]))
    assert outcome.reasons == (
        CapacityExceeded((("ml/job-1", "a"), ("ml/job-1", "b")), ("memory",), ("ml/job-0",)),
    )
    assert outcome.problem.cause.startswith(
        "There is not enough left of memory for all the devices of requests a"
    )


def test_a_device_given_whole_before_it_became_shareable_is_not_shared():
    outcome = unsatisfiable(allocate(node_of(shareable()), claim(wanting(1)), held=[0]))
    assert outcome.problem.cause.endswith("the only match is in use")


@pytest.mark.parametrize(
    ("taint", "toleration", "index"),
    [
        (XID, Toleration("xid", "79"), 0),
        (XID, Toleration(), 0),
        (XID, Toleration("xid", "48"), 1),
        (XID, Toleration("xid", effect="NoExecute"), 1),
        (Taint("xid", effect="None"), Toleration("other"), 0),
    ],
)
def test_a_taint_repels_unless_it_is_tolerated(taint, toleration, index):
    node = node_of(Device("gpu-0", taints=(taint,)), Device("gpu-1"))
    ((result,),) = in_turn(node, [wanting(tolerations=(toleration,))]).devices
    assert (result.device, result.tolerations) == (f"gpu-{index}", (toleration,))


def test_each_unavailable_device_is_counted_once_by_its_most_lasting_obstacle():
    node = node_of(Device("gpu-0", taints=(XID,)), Device("gpu-1"), Device("gpu-2"))
    problem = unsatisfiable(allocate(node, claim(ask("a", count=3)), held=[0, 1])).problem
    assert "of the 3 that match 1 is in use and 1 is tainted xid=79:NoSchedule. Remove the" in problem.message


def test_partitions_are_placed_so_that_later_ones_fit():
    outcome = in_turn(
        partitionable_gpus(2), [*partitions("1g.10gb", "2g.20gb", "4g.40gb"), same("parentUUID")]
    )
    assert [it.device for it in outcome.devices[0]] == [
        "gpu-0-1g.10gb-6",
        "gpu-0-2g.20gb-4",
        "gpu-0-4g.40gb-0",
    ]


def test_a_partition_blocks_its_gpu_and_its_holder_is_named():
    (reason,) = unsatisfiable(
        in_turn(partitionable_gpus(1), partitions("1g.10gb"), [ask("a", of="card")])
    ).reasons
    assert reason.held == (((DRIVER, "node", "gpu-0"), "ml/job-0"),)
    assert reason.cause.endswith("the only match is blocked by other use of the same GPU")


@pytest.mark.parametrize(
    ("parts", "reason"),
    [
        (
            [*partitions("1g.10gb", "1g.10gb", "2g.20gb", "3g.40gb", "4g.40gb"), same("parentUUID")],
            BrokenConstraint,
        ),
        ([*partitions(*["1g.10gb"] * 17), different("parentUUID")], BrokenConstraint),
        (partitions("1g.10gb+me", count=17), CapacityExceeded),
        ([*partitions("1g.10gb", count=16), ask("whole", count=15, of="card")], CapacityExceeded),
    ],
)
def test_a_hopeless_search_over_sixteen_partitionable_gpus_ends_soon(parts, reason):
    assert [
        type(each) for each in unsatisfiable(in_turn(partitionable_gpus(16), parts, steps=100_000)).reasons
    ] == [reason]


@pytest.mark.parametrize(
    "broken",
    [
        replace(plain(1), complete=False),
        node_of(Device("gpu-0"), Device("gpu-0")),
        node_of(Device("gpu-0", counters={("gpu-0", "memory"): Fraction(1)})),
    ],
)
def test_an_incomplete_or_invalid_pool_gives_nothing(broken):
    assert [type(each) for each in unsatisfiable(allocate(broken, claim(ask("a")))).reasons] == [UnusablePool]
    with pytest.raises(Refusal, match="asks for all matching devices, but the pool node of"):
        allocate(broken, claim(ask("a", count=None)))
