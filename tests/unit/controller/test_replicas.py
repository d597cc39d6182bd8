"""A shared GPU has replica devices and a device for shares, and the controller counts them together."""

import uuid
from dataclasses import replace
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adapters.k8s.api import CLAIM, POD, SLICE
from adapters.k8s.codecs.claims import allocated_devices
from core.model.resource_slice import Device, RequestPolicy, Taint, replica_name
from gpudra.scenarios.steps.claims import immediate_claim
from tests.support.controller.embedded import Bench

NONE, ONE = Fraction(0), Fraction(1)


def shared_gpu(listed=range(4), shares=4, name="gpu-0", mps=False):
    """It has four replicas, of which the agent lists some."""
    gpu = Device(name, {"type": "gpu", "replicas": 4}, {"memory": Fraction(16)})

    def in_shares(count, default):
        policies = {
            "shares": RequestPolicy(Fraction(default), ONE),
            "memory": RequestPolicy(NONE, NONE),
        }
        capacity = {**gpu.capacity, "shares": Fraction(count)}
        return replace(gpu, capacity=capacity, shareable=True, policies=policies)

    replica = in_shares(1, 1) if mps else replace(gpu, capacity={**gpu.capacity, "shares": ONE})
    replicas = [replace(replica, name=replica_name(name, n)) for n in listed]
    return replicas if mps else [*replicas, in_shares(shares, 5)]


def give_shares(bench, name, count, gpu="gpu-0"):
    consumed = {"shares": str(count), "memory": "0"}
    bench.allocate_by_hand(name, "a", gpu, shareID=str(uuid.uuid4()), consumedCapacity=consumed)


def ask_shares(bench, name, count, **more):
    bench.ask_with(name, capacity={"requests": {"shares": str(count), **more}})


def republish(bench, devices):
    bench.api.delete(SLICE, "a")
    bench.publish("a", devices)


def test_replicas_are_not_given_out_beyond_what_shares_leave(bench):
    bench.add_node("a", shared_gpu())
    give_shares(bench, "ordinary", 3)
    bench.ask("x"), bench.ask("y")
    assert bench.places("x", "y") == ["a: gpu-0-replica-3", None]
    assert "all 5 matches are in use" in bench.told("y")[0]
    bench.api.delete(CLAIM, "ordinary", "default")
    assert bench.places("y") == ["a: gpu-0-replica-2"]


@pytest.mark.parametrize(("listed_shares", "count", "fits"), [(4, 3, False), (4, 2, True), (2, 2, True)])
def test_shares_are_not_given_out_beyond_what_replicas_leave(bench, listed_shares, count, fits):
    """The replicas that are held are not even listed. The agent may have taken them off the shares."""
    bench.add_node("a", shared_gpu(listed=(), shares=listed_shares))
    for number in range(2):
        bench.allocate_by_hand(f"ordinary-{number}", "a", f"gpu-0-replica-{number}")
    ask_shares(bench, "x", count)
    assert bench.places("x") == ["a: gpu-0" if fits else None]


def test_a_claim_for_shares_holds_that_many_replicas_of_one_gpu(bench):
    bench.add_node("a", shared_gpu() + shared_gpu(name="gpu-1"))
    ask_shares(bench, "x", 3), ask_shares(bench, "y", 2)
    assert bench.places("x", "y") == [
        "a: gpu-1-replica-3 gpu-1-replica-2 gpu-1-replica-1",
        "a: gpu-0-replica-3 gpu-0-replica-2",
    ]


def test_a_claim_for_shares_and_memory_keeps_its_share_of_the_memory(bench):
    bench.add_node("a", shared_gpu())
    ask_shares(bench, "x", 2, memory="10"), ask_shares(bench, "y", 2, memory="10")
    assert bench.places("x", "y") == ["a: gpu-0", None]


@pytest.mark.parametrize(("other_gpus", "fits"), [([], False), (shared_gpu(range(2), 1, "gpu-1"), True)])
def test_one_claim_cannot_overbook_a_gpu_by_asking_for_both_forms(bench, other_gpus, fits):
    bench.add_node("a", other_gpus + shared_gpu())
    asks = {"plain": {"count": 2}, "big": {"capacity": {"requests": {"shares": "3"}}}}
    requests = [{"name": n, "exactly": {"deviceClassName": "gpu.nvidia.com", **it}} for n, it in asks.items()]
    bench.create(CLAIM, immediate_claim("x", {"devices": {"requests": requests}}))
    bench.settle()
    gpus = sorted(each.device[:5] for each in allocated_devices(bench.claim("x")))
    assert gpus == (["gpu-0"] * 4 + ["gpu-1"] if fits else [])


def test_on_an_overbooked_gpu_only_the_youngest_unused_claim_gives_way(bench):
    bench.add_node("a", shared_gpu())
    for name in "xyz":
        bench.ask(name, creationTimestamp=f"2030-01-01T00:00:0{'xyz'.index(name)}Z")
    bench.settle()
    bench.use("z", "p")
    give_shares(bench, "ordinary", 2)
    assert bench.places(*"xyz") == ["a: gpu-0-replica-3", None, "a: gpu-0-replica-1"]
    assert bench.told("y")[0].startswith("AllocationCollided")


@pytest.mark.parametrize("mps", [False, True])
def test_a_held_share_moves_to_a_replica_of_its_gpu_once_unused(bench, mps):
    bench.add_node("a", shared_gpu(mps=mps) + shared_gpu(name="gpu-1", mps=mps))
    give_shares(bench, "x", 1)
    bench.use("x", "p")
    bench.annotate("x", "Immediate")
    assert bench.places("x") == ["a: gpu-0"]
    bench.api.delete(POD, "p", "default")
    assert (bench.places("x"), bench.users("x")) == (["a: gpu-0-replica-3"], ["immediateallocations"])
    (result,) = allocated_devices(bench.claim("x"))
    assert result.consumed == ((("memory", 0), ("shares", 1)) if mps else None)


def test_a_held_share_stays_until_its_gpu_lists_a_replica_that_it_may_have(bench):
    replica, shares = shared_gpu(listed=[0])
    bench.add_node("a", [replace(replica, taints=(Taint("example.com/drain"),)), shares])
    give_shares(bench, "x", 1)
    bench.annotate("x", "Immediate")
    assert bench.places("x") == ["a: gpu-0"]
    republish(bench, [replica, shares])
    assert bench.places("x") == ["a: gpu-0-replica-0"]


def test_a_held_replica_that_is_no_longer_listed_is_evicted_with_its_gpu(bench):
    bench.add_node("a", shared_gpu())
    bench.ask("x")
    assert bench.places("x") == ["a: gpu-0-replica-3"]
    republish(bench, shared_gpu(listed=()))
    assert bench.places("x") == ["a: gpu-0-replica-3"]
    bench.taint("drain", "NoExecute", driver="gpu.nvidia.com", pool="a")
    assert bench.places("x") == [None]


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.sampled_from(["replicas", "shares", "ordinary"]), st.integers(1, 3)), max_size=6)
)
def test_a_gpu_is_never_overbooked_and_no_claim_waits_that_would_fit(happenings):
    bench, waiting, ordinary = Bench(), {}, 0
    bench.add_node("a", shared_gpu())
    for number, (what, count) in enumerate(happenings):
        if what != "ordinary":
            bench.ask(f"c{number}", count) if what == "replicas" else ask_shares(bench, f"c{number}", count)
            waiting[f"c{number}"] = count
        elif ordinary + count <= 4:
            give_shares(bench, f"c{number}", count)
            ordinary += count
        bench.settle()
        results = [each for claim in bench.claims() for each in allocated_devices(claim)]
        left = 4 - sum(dict(each.consumed or ()).get("shares", 1) for each in results)
        assert left >= 0
        assert all(bench.place(name) or wanted > left for name, wanted in waiting.items())
