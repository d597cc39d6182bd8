"""The life of a held claim, and what becomes of it when writes fail or news is late."""

import pytest

from adapters.k8s.api import CLAIM, EVENT, POD
from adapters.k8s.controller.inputs import decode_watched
from core.errors import Code, Refusal, Unreachable
from core.model.immediate_claim import FINALIZER
from gpudra.scenarios import manifests
from tests.support.controller.fleets import gpus

PIN = "immediateallocations"
KUBERNETES_FINALIZER = "resource.kubernetes.io/delete-protection"


@pytest.fixture(autouse=True)
def _a_node(bench):
    bench.add_node("a", gpus(2))


def test_an_allocation_that_the_scheduler_made_first_is_kept_as_it_is(bench):
    bench.allocate_by_hand("x", "a", "gpu-0")
    bench.use("x", "p")
    allocation = bench.claim("x")["status"]["allocation"]
    bench.annotate("x", "Immediate")
    bench.settle()
    assert decode_watched(bench.claim("x")).held
    assert (bench.claim("x")["status"]["allocation"], bench.users("x")) == (allocation, ["pods", PIN])


def test_a_pod_is_dropped_when_it_has_finished_gone_or_been_replaced(bench):
    bench.ask("x")
    bench.settle()
    for pod in "running", "failed", "gone", "replaced":
        bench.use("x", pod)
    bench.api.patch(POD, "failed", "default", {"status": {"phase": "Failed"}})
    for pod in "gone", "replaced":
        bench.api.delete(POD, pod, "default")
    bench.create(POD, manifests.pod_using("replaced", "x"))
    bench.settle()
    assert [entry["name"] for entry in bench.claim("x")["status"]["reservedFor"]] == ["x", "running"]


def test_a_pod_that_the_watch_has_not_yet_shown_is_not_dropped(bench):
    bench.ask("x")
    bench.settle()
    bench.use("x", "new")
    controller = bench.fresh_controller()
    assert len(controller.run_round()) == 1
    assert (bench.users("x"), controller.busy) == ([PIN, "pods"], False)


def test_removing_the_annotation_makes_it_an_ordinary_claim(bench):
    bench.ask("idle"), bench.ask("busy", finalizers=["example.com/mine"])
    bench.settle()
    bench.use("busy", "p")
    bench.annotate("idle", None), bench.annotate("busy", None)
    assert bench.places("idle", "busy") == [None, "a: gpu-0"]
    assert "finalizers" not in bench.claim("idle")["metadata"]
    assert bench.claim("busy")["metadata"]["finalizers"] == ["example.com/mine", KUBERNETES_FINALIZER]
    assert bench.users("busy") == ["pods"]


def test_in_a_collision_only_an_unused_allocation_gives_way(bench):
    bench.ask("x")
    bench.settle()
    bench.use("x", "p")
    bench.allocate_by_hand("rival", "a", "gpu-1")
    assert bench.places("x") == ["a: gpu-1"]
    assert bench.told("x")[0].startswith("AllocationCollided")
    bench.api.delete(POD, "p", "default")
    assert bench.places("x") == ["a: gpu-0"]
    assert not bench.given_twice()


def test_of_two_immediate_claims_on_one_gpu_the_younger_gives_way(bench):
    for name in "elder", "younger":
        bench.allocate_by_hand(name, "a", "gpu-1")
        bench.api.patch(CLAIM, name, "default", {"metadata": {"creationTimestamp": name}})
        bench.annotate(name, "Immediate")
    assert bench.places("younger") == ["a: gpu-0"]
    assert bench.told("elder") == []


def test_late_news_of_our_own_write_does_not_free_the_gpu(bench):
    unallocated = bench.ask("first")
    controller = bench.fresh_controller()
    controller.run_round()
    controller.inputs.see(CLAIM, unallocated)
    controller.inputs.see(CLAIM, bench.ask("second"))
    controller.run_round()
    assert (bench.place("first"), bench.place("second")) == ("a: gpu-1", "a: gpu-0")


def test_a_claim_that_has_changed_since_the_plan_is_not_written(bench):
    bench.ask("x")
    controller = bench.fresh_controller()
    bench.annotate("x", None)
    controller.run_round()
    assert (bench.place("x"), bench.told("x"), controller.run_round()) == (None, [], [])


@pytest.mark.parametrize("kind", [Refusal, Unreachable])
@pytest.mark.parametrize("then", ["retried", "deleted"])
def test_a_write_that_fails_after_the_finalizer_strands_nothing(bench, monkeypatch, kind, then):
    def refuse(*_):
        raise kind(Code.API_REFUSED, "A webhook said no", "Ask its owner")

    bench.ask("x", 2)
    with monkeypatch.context() as patch:
        patch.setattr(bench.api, "patch_status", refuse)
        assert bench.places("x") == [None]
    assert bench.claim("x")["metadata"]["finalizers"] == [FINALIZER]
    assert bench.told("x") == ["ApiRefused: A webhook said no. Ask its owner."]
    if then == "deleted":
        bench.api.delete(CLAIM, "x", "default")
        bench.ask("y", 2)
    bench.settle()
    (left,) = map(decode_watched, bench.claims())
    assert (left.ref.name, len(left.devices)) == ("y" if then == "deleted" else "x", 2)


def test_a_reminder_repeats_the_event_so_that_it_does_not_expire(bench):
    bench.ask("x", 3)
    controller = bench.fresh_controller()
    for remind in False, False, True:
        if remind:
            controller.planner.remind()
        controller.run_round()
    assert [event["count"] for event in bench.api.find(EVENT)] == [2]


def test_a_consumer_of_another_kind_keeps_its_entry_and_the_allocation(bench):
    bench.ask("x")
    bench.settle()
    group = {"apiGroup": "scheduling.k8s.io", "resource": "podgroups", "name": "g", "uid": "1"}
    bench.set_status("x", reservedFor=[*bench.claim("x")["status"]["reservedFor"], group])
    bench.use("x", "p")
    bench.api.delete(POD, "p", "default")
    bench.allocate_by_hand("rival", "a", "gpu-1")
    assert (bench.places("x"), bench.users("x")) == (["a: gpu-1"], [PIN, "podgroups"])
    bench.annotate("x", None)
    assert (bench.places("x"), bench.users("x")) == (["a: gpu-1"], ["podgroups"])
