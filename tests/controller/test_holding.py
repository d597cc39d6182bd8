"""The life of a held claim, and what becomes of it when writes fail or news is late."""

import pytest

from adapters.k8s.api import CLAIM, EVENT, POD
from adapters.k8s.immediate.claims import decode_watched
from adapters.k8s.immediate.inputs import KINDS
from core.immediate.claims import FINALIZER, MODE_ANNOTATION
from core.problems import Code, Refusal, Unreachable
from gpudra.controller import Controller
from gpudra.scenarios import manifests

from .kit import cards

PIN = "immediateallocations"
KUBERNETES_FINALIZER = "resource.kubernetes.io/delete-protection"


@pytest.fixture(autouse=True)
def _a_node(bench):
    bench.add_node("a", cards(2))


def use(bench, claim, pod):
    uid = bench.create(POD, manifests.pod_using(pod, claim))["metadata"]["uid"]
    entries = bench.claim(claim)["status"].get("reservedFor", [])
    bench.set_status(claim, reservedFor=[*entries, {"resource": "pods", "name": pod, "uid": uid}])


def annotate(bench, name, mode):
    bench.api.patch(CLAIM, name, "default", {"metadata": {"annotations": {MODE_ANNOTATION: mode}}})


def fresh_controller(bench):
    """One that has listed everything, and hears nothing more unless the test tells it."""
    controller = Controller(bench.api, bench.allocator)
    for kind in KINDS:
        for body in bench.api.find(kind):
            controller.inputs.see(kind, body)
    return controller


def test_an_allocation_that_the_scheduler_made_first_is_kept_as_it_is(bench):
    bench.allocate_by_hand("x", "a", "gpu-0")
    use(bench, "x", "p")
    allocation = bench.claim("x")["status"]["allocation"]
    annotate(bench, "x", "Immediate")
    bench.settle()
    assert decode_watched(bench.claim("x")).held
    assert (bench.claim("x")["status"]["allocation"], bench.users("x")) == (allocation, ["pods", PIN])


def test_a_pod_is_dropped_when_it_has_finished_gone_or_been_replaced(bench):
    bench.ask("x")
    bench.settle()
    for pod in "running", "failed", "gone", "replaced":
        use(bench, "x", pod)
    bench.api.patch(POD, "failed", "default", {"status": {"phase": "Failed"}})
    for pod in "gone", "replaced":
        bench.api.delete(POD, pod, "default")
    bench.create(POD, manifests.pod_using("replaced", "x"))
    bench.settle()
    assert [entry["name"] for entry in bench.claim("x")["status"]["reservedFor"]] == ["x", "running"]


def test_a_pod_that_the_watch_has_not_yet_shown_is_not_dropped(bench):
    bench.ask("x")
    bench.settle()
    use(bench, "x", "new")
    controller = fresh_controller(bench)
    assert len(controller.take_round()) == 1
    assert (bench.users("x"), controller.busy) == ([PIN, "pods"], False)


def test_removing_the_annotation_makes_it_an_ordinary_claim(bench):
    bench.ask("idle"), bench.ask("busy", finalizers=["example.com/mine"])
    bench.settle()
    use(bench, "busy", "p")
    annotate(bench, "idle", None), annotate(bench, "busy", None)
    assert bench.places("idle", "busy") == [None, "a: gpu-0"]
    assert "finalizers" not in bench.claim("idle")["metadata"]
    assert bench.claim("busy")["metadata"]["finalizers"] == ["example.com/mine", KUBERNETES_FINALIZER]
    assert bench.users("busy") == ["pods"]


def test_in_a_collision_only_an_unused_allocation_gives_way(bench):
    bench.ask("x")
    bench.settle()
    use(bench, "x", "p")
    bench.allocate_by_hand("rival", "a", "gpu-1")
    assert bench.places("x") == ["a: gpu-1"]
    assert bench.told("x")[0].startswith("AllocationCollided")
    bench.api.delete(POD, "p", "default")
    assert bench.places("x") == ["a: gpu-0"]
    assert not bench.given_twice()


def test_of_two_immediate_claims_on_one_card_the_younger_gives_way(bench):
    for name in "elder", "younger":
        bench.allocate_by_hand(name, "a", "gpu-1")
        bench.api.patch(CLAIM, name, "default", {"metadata": {"creationTimestamp": name}})
        annotate(bench, name, "Immediate")
    assert bench.places("younger") == ["a: gpu-0"]
    assert bench.told("elder") == []


def test_late_news_of_our_own_write_does_not_free_the_card(bench):
    unallocated = bench.ask("first")
    controller = fresh_controller(bench)
    controller.take_round()
    controller.inputs.see(CLAIM, unallocated)
    controller.inputs.see(CLAIM, bench.ask("second"))
    controller.take_round()
    assert (bench.place("first"), bench.place("second")) == ("a: gpu-1", "a: gpu-0")


def test_a_claim_that_has_changed_since_the_plan_is_not_written(bench):
    bench.ask("x")
    controller = fresh_controller(bench)
    annotate(bench, "x", None)
    controller.take_round()
    assert (bench.place("x"), bench.told("x"), controller.take_round()) == (None, [], [])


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
    controller = fresh_controller(bench)
    for remind in False, False, True:
        if remind:
            controller.planner.remind()
        controller.take_round()
    assert [event["count"] for event in bench.api.find(EVENT)] == [2]
