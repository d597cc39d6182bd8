"""When the controller lets the scheduler go first."""

import pytest

from adapters.k8s.api import CLAIM
from adapters.k8s.controller.inputs import KINDS
from gpudra.controller.rounds import Controller
from gpudra.runtime import VirtualClock
from gpudra.scenarios import manifests
from tests.support.controller.fleets import gpus


@pytest.fixture
def round_at(bench):
    controller = Controller(bench.api, bench.allocator, clock=VirtualClock())
    bench.add_node("a", gpus(1))

    def round_at(seconds):
        """Gives where the claim `x` then is."""
        for kind in KINDS:
            for body in bench.api.find(kind) if kind is CLAIM or not seconds else ():
                controller.inputs.see(kind, body)
        controller.run_round(now_seconds=seconds)
        assert not (controller.planner.waiting_for_scheduler and controller.busy), "it would spin"
        return bench.place("x")

    return round_at


def add_ordinary(bench, name):
    bench.create(CLAIM, manifests.claim(name, manifests.claim_spec()))


def test_with_no_ordinary_claim_waiting_it_goes_at_once(bench, round_at):
    bench.allocate_by_hand("elsewhere", "b", "gpu-0")
    bench.ask("x")
    assert round_at(0) == "a: gpu-0"


def test_it_waits_until_no_ordinary_claim_has_come_or_been_allocated_for_two_seconds(bench, round_at):
    add_ordinary(bench, "plain")
    bench.ask("x")
    assert round_at(0) is None
    result = {"request": "gpu", "driver": "gpu.nvidia.com", "pool": "b", "device": "gpu-0"}
    bench.set_status("plain", allocation={"devices": {"results": [result]}})
    assert [round_at(seconds) for seconds in (1, 2.9, 3)] == [None, None, "a: gpu-0"]


@pytest.mark.parametrize(("pending", "at_first"), [(True, None), (False, "a: gpu-0")])
def test_a_freed_gpu_is_first_left_to_pending_pods(bench, round_at, pending, at_first):
    bench.allocate_by_hand("holder", "a", "gpu-0")
    bench.ask("x")
    if pending:
        add_ordinary(bench, "plain")
    assert [round_at(0), round_at(10)] == [None, None]
    bench.set_status("holder", allocation=None)
    bench.api.patch(CLAIM, "holder", "default", {"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}})
    assert [round_at(20), round_at(22)] == [at_first, "a: gpu-0"]


def test_a_scheduler_that_never_rests_is_waited_for_thirty_seconds(bench, round_at):
    bench.ask("x")
    places = [add_ordinary(bench, f"plain-{second}") or round_at(second) for second in range(31)]
    assert places == [None] * 30 + ["a: gpu-0"]


def test_a_claim_that_the_scheduler_keeps_waiting_is_told_so_once(bench, round_at):
    bench.ask("x")
    told = []
    for second in range(8):
        add_ordinary(bench, f"plain-{second}")
        round_at(second)
        told.append(len(bench.told("x")))
    assert told == [0] * 5 + [1] * 3
    assert bench.told("x")[0].startswith("AllocationDeferred: The scheduler is allocating other claims")
    assert round_at(10) == "a: gpu-0"
