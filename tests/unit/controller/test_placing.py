"""Where immediate claims go, in which order, and what a waiting one is told."""

from fractions import Fraction

import pytest

from adapters.k8s.api import CLAIM, CLAIM_TEMPLATE, DEVICE_CLASS, NODE, POD, SLICE
from core.model.immediate_claim import MODE_ANNOTATION
from core.model.resource_slice import RequestPolicy
from gpudra.scenarios import manifests
from tests.support.controller.fleets import gpus, islands


def test_the_tightest_node_that_fits_is_filled_from_the_end_that_the_scheduler_tries_last(bench):
    for name, count in ("a", 8), ("b", 2), ("c", 4):
        bench.add_node(name, gpus(count))
    for name, count in ("three", 3), ("one", 1), ("another", 1), ("eight", 8):
        bench.ask(name, count)
    assert bench.places("three", "one", "another") == ["c: gpu-3 gpu-2 gpu-1", "c: gpu-0", "b: gpu-1"]
    assert bench.place("eight").startswith("a: ")


def test_shares_fill_one_gpu_before_another_is_opened(bench):
    halves = {"capacity": {"shares": Fraction(2)}, "policies": {"shares": RequestPolicy(Fraction(1))}}
    for name in "ab":
        bench.add_node(name, gpus(1, shareable=True, **halves))
    for name in "vwxyz":
        bench.ask(name)
    assert bench.places(*"vwxyz") == ["a: gpu-0", "a: gpu-0", "b: gpu-0", "b: gpu-0", None]


def test_the_oldest_claim_that_fits_is_served_first(bench):
    bench.ask("young", creationTimestamp="2030-01-03T00:00:00Z")
    bench.ask("old", selector="true", creationTimestamp="2030-01-02T00:00:00Z")
    bench.ask("oldest-but-too-big", 2, creationTimestamp="2030-01-01T00:00:00Z")
    bench.settle()
    bench.add_node("a", gpus(1))
    assert bench.places("young", "old", "oldest-but-too-big") == [None, "a: gpu-0", None]


@pytest.mark.parametrize(
    ("closed", "opened", "why"),
    [
        ({"spec": {"unschedulable": True}}, {"spec": None}, "is cordoned"),
        (
            {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}},
            {"status": None},
            "is not ready",
        ),
    ],
)
def test_a_closed_node_is_passed_over_until_it_opens(bench, closed, opened, why):
    bench.add_node("a", gpus(1))
    bench.api.patch(NODE, "a", "", closed)
    bench.ask("x")
    assert bench.places("x") == [None]
    assert f"On a, the node {why}" in bench.told("x")[0]
    bench.api.patch(NODE, "a", "", opened)
    assert bench.places("x") == ["a: gpu-0"]


def test_a_missing_class_is_named_even_with_no_node_and_its_creation_helps(bench):
    device_class = bench.api.get(DEVICE_CLASS, "gpu.nvidia.com")
    bench.api.delete(DEVICE_CLASS, "gpu.nvidia.com")
    bench.ask("x")
    bench.settle()
    (told,) = bench.told("x")
    assert told.startswith("DeviceClassNotFound: Request gpu of claim default/x")
    assert "use one of mig.nvidia.com" in told
    bench.add_node("a", gpus(1))
    bench.settle()
    bench.api.create(DEVICE_CLASS, {**device_class, "metadata": {"name": "gpu.nvidia.com"}})
    assert bench.places("x") == ["a: gpu-0"]


def test_a_selector_that_fails_holds_up_no_other_claim(bench):
    bench.add_node("a", gpus(1))
    bench.ask("bad", selector="device.attributes['gpu.nvidia.com'].colour == 'red'")
    bench.ask("good")
    assert bench.places("bad", "good") == [None, "a: gpu-0"]
    assert bench.told("bad")[0].startswith("BadSelector")


def test_the_reason_follows_the_fleet(bench):
    bench.add_node("a", gpus(1))
    bench.ask("x", 4)
    bench.settle()
    bench.add_node("b", gpus(2))
    bench.api.delete(SLICE, "a")
    bench.settle()
    first, second = bench.told("x")
    assert ("On a," in first, "On a," in second, "On b," in second) == (True, False, True)


def test_waiting_claims_cost_one_pass_and_a_freed_gpu_one_node(bench):
    for number in range(50):
        bench.add_node(f"n{number}", gpus(2))
    for number in range(300):
        bench.ask(f"c{number}")
    assert bench.places("c99", "c100")[1] is None
    assert bench.allocator.calls <= 100 + 2 * 50
    assert "default/c299 wants 1 device" in bench.told("c299")[0]

    bench.allocator.calls, freed = 0, bench.place("c7")
    bench.api.delete(CLAIM, "c7", "default")
    assert bench.places("c100", "c101") == [freed, None]
    assert bench.allocator.calls <= 2
    assert not bench.given_twice()


def test_other_claims_are_left_alone(bench):
    bench.add_node("a", gpus(4))
    bench.create(CLAIM, manifests.claim("plain", manifests.claim_spec()))
    bench.ask("for-a-pod", ownerReferences=[{"kind": "Pod", "name": "p", "uid": "1"}])
    for name, mode in ("late", "WaitForFirstConsumer"), ("typo", "Imediate"), ("lax", " immediate"):
        bench.ask(name, annotations={MODE_ANNOTATION: mode})
    assert bench.places("plain", "for-a-pod", "late", "typo", "lax") == [None, None, None, None, "a: gpu-3"]
    assert bench.told("late") == []
    assert bench.told("typo")[0].startswith(
        f"BadAllocationMode: The annotation {MODE_ANNOTATION} is 'Imediate'"
    )


def test_only_an_immediate_template_without_a_pod_gets_the_note(bench):
    for name, mode in ("idle", "Immediate"), ("used", "Immediate"), ("plain", "WaitForFirstConsumer"):
        template, pod = manifests.pod_with_own_claim(name, manifests.claim_spec())
        bench.create(CLAIM_TEMPLATE, template, annotations={MODE_ANNOTATION: mode})
        if name == "used":
            bench.create(POD, pod)
    bench.settle()
    assert [len(bench.told(name)) for name in ("idle", "used", "plain")] == [1, 0, 0]


def test_what_a_newer_release_allows_costs_only_that_claim_or_device(bench):
    novel = manifests.claim_spec()
    novel["devices"]["constraints"] = [{"novelRule": "gpu.nvidia.com/index"}]
    bench.ask("novel")["spec"] = novel
    bench.add_node("a", gpus(2))
    bench.api.get(SLICE, "a")["spec"]["devices"][1]["capacity"] = {"memory": {"novelAmount": 1}}
    bench.ask("plain"), bench.ask("surplus")
    assert bench.places("novel", "plain", "surplus") == [None, "a: gpu-0", None]
    assert bench.told("novel")[0].startswith(
        "FeatureUnsupported: Claim default/novel uses `devices.constraints.novelRule`"
    )
    assert bench.told("surplus")[0].startswith(
        "FeatureUnsupported: On a, gpudra does not support `capacity.memory.novelAmount`"
    )


def test_a_claim_that_a_pod_group_owns_is_left_to_the_scheduler(bench):
    bench.add_node("a", gpus(1))
    owner = {"apiVersion": "scheduling.k8s.io/v1beta1", "kind": "PodGroup", "name": "g", "uid": "1"}
    bench.ask("x", ownerReferences=[owner])
    assert (bench.places("x"), bench.told("x")) == ([None], [])


@pytest.mark.parametrize(
    ("amount", "complaint"),
    [("-1", "is negative"), ("1e999", "is out of range"), ("1e1000", "is out of range")],
)
def test_an_absurd_amount_is_refused_in_few_words(bench, amount, complaint):
    bench.add_node("a", gpus(1, capacity={"memory": Fraction(8)}))
    bench.ask_with("x", capacity={"requests": {"memory": amount}})
    assert bench.places("x") == [None]
    (told,) = bench.told("x")
    assert told.startswith(f"BadClaimConfig: Request gpu asks for {amount} of memory, which {complaint}.")
    assert len(told) < 200


def test_a_hard_node_does_not_hide_an_easy_one(bench):
    bench.add_node("a", islands(12, 3))
    bench.add_node("b", islands(6, 7))
    bench.ask_for_pairs("x", 13)
    assert bench.places("x")[0].startswith("b: ")
