"""Replicas and shares of one GPU under DRA: what is published as claims come and go, and who is admitted."""

import pytest

from adapters.k8s.api import CLAIM, POD, SLICE
from core.errors import Code, Refusal, Unreachable
from core.model.resource_slice import Feature
from gpudra.scenarios import manifests
from tests.support.sharing.nodes import BY_MEMORY, forget_allocations, node, replicas
from tests.support.simulated_node import NODE_NAME, Rig

REPLICAS = [f"gpu-0-replica-{number}" for number in range(4)]


def share(count, device="gpu-0"):
    return {"device": device, "shareID": "share", "consumedCapacity": {"shares": str(count), "memory": "0"}}


def asking_for(**amounts):
    ask = {"deviceClassName": "gpu.nvidia.com", "capacity": {"requests": amounts}}
    return {"devices": {"requests": [{"name": "gpu", "exactly": ask}]}}


def held_by_a_pod(rig, device, **fields):
    claim = rig.hold(device, **fields)
    pod = manifests.pod_using(f"user-of-{claim.name}", claim.name)
    pod["metadata"]["namespace"], pod["spec"]["nodeName"] = claim.namespace, NODE_NAME
    rig.api.create(POD, pod)
    return claim


def shares_on_offer(rig):
    """Return the capacity of the shareable device, and what a claim that names no shares would take."""
    device = rig.published()["gpu-0"]
    return device.capacity["shares"], device.policies["shares"].default


def first_published(rig):
    """Return the devices of the first slice that the new agent writes."""
    for body in rig.api.find(SLICE):
        rig.api.delete(SLICE, body["metadata"]["name"])
    rig.start()
    first = next(args[1] for _, *args in rig.made("api.create") if args[0] is SLICE)
    return [device["name"] for device in first["spec"]["devices"]]


@pytest.mark.parametrize("how", ["timeSlicing", "mps"])
@pytest.mark.parametrize("without", [(), (Feature.CONSUMABLE_CAPACITY,)])
def test_replicas_are_listed_in_turn_with_and_without_consumable_capacity(how, without):
    names = node("t4:2", replicas(2, how), without).run_publisher()
    assert names[:4] == ["gpu-0-replica-0", "gpu-1-replica-0", "gpu-0-replica-1", "gpu-1-replica-1"]
    assert names[4:] == (["gpu-0", "gpu-1"] if how == "timeSlicing" and not without else [])


def test_the_shares_on_offer_are_those_that_replicas_leave_and_no_plain_claim_can_take_one():
    rig = node("t4", replicas(4))
    assert shares_on_offer(rig) == (4, 5)
    first, *_ = (rig.hold(name) for name in REPLICAS[:3])
    assert (rig.run_publisher(), shares_on_offer(rig)) == ([*REPLICAS, "gpu-0"], (1, 5))
    rig.hold(REPLICAS[3])
    assert rig.run_publisher() == REPLICAS
    rig.unprepare(first)
    assert shares_on_offer(rig) == (1, 5)


def test_a_claim_that_named_its_shares_takes_free_replicas_off_the_list():
    rig = node("t4", replicas(4))
    rig.hold(REPLICAS[0])
    holder = rig.hold(share(2), spec=asking_for(shares="2"))
    assert (rig.run_publisher(), shares_on_offer(rig)) == ([REPLICAS[0], REPLICAS[3], "gpu-0"], (3, 5))
    rig.unprepare(holder)
    assert rig.run_publisher() == [*REPLICAS, "gpu-0"]


@pytest.mark.parametrize("how", ["timeSlicing", "mps"])
def test_every_device_of_a_shared_gpu_has_shares_for_a_selector_to_read(how):
    assert {it.capacity["shares"] for it in node("t4", replicas(4, how)).published().values()} <= {1, 4}


@pytest.mark.parametrize("how", ["timeSlicing", "mps"])
def test_a_gpu_stays_in_shares_for_as_long_as_a_claim_holds_one_by_default(how):
    rig = node("t4", replicas(4, how))
    rig.hold(REPLICAS[2])
    holder = rig.hold(share(1))
    assert (rig.start().run_publisher(), shares_on_offer(rig)) == ([REPLICAS[2], "gpu-0"], (3, 1))
    rig.unprepare(holder)
    assert rig.run_publisher()[:4] == REPLICAS


def test_shares_keep_their_room_when_consumable_capacity_is_switched_off():
    rig = node("t4", replicas(4))
    rig.hold(share(3))
    rig.features -= {Feature.CONSUMABLE_CAPACITY}
    assert rig.start().run_publisher() == REPLICAS[3:]


def test_fewer_replicas_are_not_offered_beside_the_holders_of_those_that_have_gone():
    rig = node("t4", replicas(4))
    first, _ = rig.hold(REPLICAS[2]), rig.hold(REPLICAS[3])
    rig.configure(replicas(2)).reconcile()
    assert rig.run_publisher() == []
    rig.unprepare(first)
    assert rig.run_publisher() == [REPLICAS[1], "gpu-0"]


@pytest.mark.parametrize(
    ("held", "late"),
    [
        ([REPLICAS[0], REPLICAS[1]], [share(1)]),
        ([share(2)], [REPLICAS[0]]),
        ([REPLICAS[0]], [share(2)]),
        ([REPLICAS[0], REPLICAS[0]], [REPLICAS[1]]),
        ([REPLICAS[3]], [REPLICAS[0], REPLICAS[1]]),
    ],
)
def test_no_more_holders_are_admitted_than_the_config_allows(held, late):
    rig = node("t4", replicas(2))
    holders, surplus = [rig.hold(device) for device in held], rig.claim(*late)
    with pytest.raises(Refusal, match="DeviceHeld: The config allows gpu-0 2 holders"):
        rig.start().prepare(surplus)
    assert len(rig.checkpoints()) == len(held)
    rig.hold("gpu-0", admin=True)
    rig.unprepare(holders[0])
    rig.prepare(surplus)


@pytest.mark.parametrize(
    ("device", "names", "room"),
    [
        (REPLICAS[1], [*REPLICAS, "gpu-0"], (3, 5)),
        (share(1), ["gpu-0"], (4, 1)),
        (share(3), [REPLICAS[3], "gpu-0"], (4, 5)),
    ],
)
def test_a_record_of_the_first_release_is_completed_before_anything_is_published(device, names, room):
    rig = node("t4", replicas(4))
    held_by_a_pod(rig, device)
    (record,) = rig.checkpoints()
    forget_allocations(rig)
    assert first_published(rig) == names
    assert (rig.checkpoints(), shares_on_offer(rig)) == ([record], room)


def test_after_a_reboot_claims_under_mps_keep_their_room_until_they_are_unprepared():
    rig = node("t4", replicas(2, "mps"))
    claims = [held_by_a_pod(rig, share(1)) for _ in range(2)]
    rig.power_cycle()
    assert first_published(rig) == ["gpu-0"]
    for claim in claims:
        rig.unprepare(claim)
    assert rig.run_publisher() == REPLICAS[:2]


def test_after_a_reboot_the_room_of_claims_that_are_yet_to_be_prepared_is_not_offered():
    rig = node("t4", replicas(2))
    claims = [held_by_a_pod(rig, share(1)) for _ in range(2)]
    rig.power_cycle()
    assert first_published(rig) == ["gpu-0"]
    for claim in claims:
        rig.api.delete(POD, f"user-of-{claim.name}", claim.namespace)
    rig.clock.advance(rig.services.share_counter.seconds_until_due())
    assert rig.run_publisher()[:2] == REPLICAS[:2]
    assert rig.services.share_counter.seconds_until_due() is None


@pytest.mark.parametrize(
    ("before", "device", "after", "then"),
    [("version: v1", "gpu-0", replicas(2), REPLICAS[0]), (replicas(2), REPLICAS[0], "version: v1", "gpu-0")],
)
def test_a_reboot_does_not_let_a_gpu_change_its_form_under_a_claim(before, device, after, then):
    rig = node("t4", before)
    claim = held_by_a_pod(rig, device)
    assert rig.configure(after).reboot().run_publisher() == []
    rig.api.delete(POD, f"user-of-{claim.name}", claim.namespace)
    rig.reconcile()
    assert rig.run_publisher()[0] == then


def test_other_gpus_are_published_while_the_claims_of_a_shared_one_cannot_be_read():
    rig = Rig("t4:2").configure("gpus: [{match: {index: 0}, shareBy: memory}]")
    rig.fail("api.find", Unreachable(Code.API_UNREACHABLE, "No.", "Wait."), lambda kind, *_: kind is POD)
    assert rig.start().run_publisher() == ["gpu-1"]
    assert list(rig.failures()) == ["count the claims of shared devices"]
    rig.mend()
    assert sorted(rig.run_publisher()) == ["gpu-0", "gpu-1"]


def test_a_claim_that_comes_back_in_the_other_form_is_counted_in_that():
    rig = node("t4", replicas(2))
    claim = rig.hold(share(1), spec=manifests.claim_spec())
    result = {"request": "gpu", "driver": "gpu.nvidia.com", "pool": NODE_NAME, "device": REPLICAS[1]}
    for allocation in None, {"devices": {"results": [result]}}:
        rig.api.patch_status(CLAIM, claim.name, claim.namespace, {"status": {"allocation": allocation}})
    rig.prepare(claim)
    assert (rig.run_publisher(), shares_on_offer(rig)) == ([*REPLICAS[:2], "gpu-0"], (1, 3))


def test_a_record_of_the_first_release_whose_claim_is_gone_keeps_one_share():
    rig = node("t4", replicas(2))
    gone = rig.hold(REPLICAS[0])
    forget_allocations(rig)
    rig.api.delete(CLAIM, gone.name, gone.namespace)
    assert (rig.start().run_publisher(), shares_on_offer(rig)) == ([REPLICAS[1], "gpu-0"], (1, 3))
    with pytest.raises(Refusal, match="it has 1, and the claim would add 2"):
        rig.hold(share(2))


def test_a_pod_on_a_node_of_many_replicas_costs_one_write():
    rig = node("t4:8", replicas(48))
    rig.run_publisher()
    rig.hold(REPLICAS[0])
    rig.calls.clear()
    rig.run_publisher()
    assert rig.requests() == ["replace"]
    assert [body["spec"]["pool"]["generation"] for body in rig.api.find(SLICE)] == [1] * 4


@pytest.mark.parametrize(
    ("gpus", "config", "device", "got"),
    [
        ("t4", replicas(2), REPLICAS[0], "a time-sliced turn on gpu-0"),
        ("t4", replicas(2), share(1), "a time-sliced turn on gpu-0"),
        ("h100", "version: v1", "gpu-0", "the whole of gpu-0"),
        ("t4", replicas(2, "mps"), share(1, REPLICAS[0]), None),
        ("t4", BY_MEMORY, {**share(1), "consumedCapacity": {"shares": "1", "memory": "4Gi"}}, None),
        ("h100@mig=7g.80gb", "version: v1", "gpu-0-mig-7g80gb-0-0", None),
    ],
)
def test_a_claim_for_memory_is_warned_where_nothing_caps_it(gpus, config, device, got):
    rig = node(gpus, config)
    rig.hold(device, spec=asking_for(memory="4Gi"), pods=["model"])
    told = [it for it in rig.events() if it["reason"] == "MemoryNotCapped"]
    assert [event["involvedObject"]["name"] for event in told] == ["model"] * bool(got)
    assert all(f"asks for 4Gi of memory, but got {got}, where" in event["message"] for event in told)
