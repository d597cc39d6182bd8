"""Allocations that were held before the server kept `allocationTimestamp`."""

import pytest

from adapters.k8s.api import CLAIM, POD, dig
from adapters.k8s.controller.inputs import decode_watched
from core.errors import Code, Unreachable
from core.model.claim import MAX_CONSUMERS
from gpudra.scenarios import manifests
from tests.support.controller.fleets import gpus

PIN = "immediateallocations"
BEFORE, AFTER = (1, 35, 0), (1, 36, 0)


@pytest.fixture(autouse=True)
def _held_since_before(bench):
    """The controller would choose gpu-1 afresh."""
    bench.api.release = BEFORE
    bench.add_node("a", gpus(2))
    bench.allocate_by_hand("x", "a", "gpu-0")
    bench.annotate("x", "Immediate")
    bench.settle()
    assert not timestamped(bench)


def timestamped(bench):
    return bool(dig(bench.claim("x"), "status", "allocation", "allocationTimestamp"))


def withdrawals(bench, then=lambda: None):
    """Return a list that grows whenever a claim loses its allocation. `then` runs at that moment."""

    def note(old, new):
        if dig(old, "status", "allocation") and not dig(new, "status", "allocation"):
            seen.append(old)
            then()

    seen = []
    bench.api.observe(CLAIM, note)
    return seen


def test_a_server_that_drops_the_field_sees_no_withdrawal_until_it_is_upgraded(bench):
    before, seen = bench.claim("x")["status"]["allocation"], withdrawals(bench)
    for _ in range(3):
        bench.settle()
    assert seen == []
    bench.api.release = AFTER
    for _ in range(3):
        bench.settle()
    after = dict(bench.claim("x")["status"]["allocation"])
    assert after.pop("allocationTimestamp")
    assert (after, len(seen), bench.users("x"), bench.told("x")) == (before, 1, [PIN], [])


def test_a_rewrite_that_meets_an_old_server_is_not_repeated(bench):
    bench.api.release = AFTER
    seen = withdrawals(bench, then=lambda: setattr(bench.api, "release", BEFORE))
    for _ in range(3):
        bench.settle()
    assert (len(seen), bench.place("x"), timestamped(bench)) == (1, "a: gpu-0", False)


def test_one_in_use_is_warned_takes_further_pods_and_is_mended_after_the_last(bench):
    bench.use("x", "first")
    bench.api.release = AFTER
    bench.create(POD, manifests.pod_using("second", "x"))
    bench.settle()
    assert (timestamped(bench), bench.users("x")) == (False, [PIN, "pods", "pods"])
    assert [each.partition(":")[0] for each in bench.told("x")] == ["AllocationOutdated"]
    for pod in "first", "second":
        bench.api.delete(POD, pod, "default")
    assert (bench.places("x"), timestamped(bench)) == (["a: gpu-0"], True)


@pytest.mark.parametrize(
    "rival",
    [
        manifests.pod_asking("rival", "nvidia.com/gpu"),
        manifests.pod_using("rival", "ordinary"),
        manifests.pod_with_own_claim("rival", manifests.claim_spec())[1],
    ],
)
def test_it_is_not_withdrawn_while_a_pending_pod_could_take_its_devices(bench, rival):
    bench.create(CLAIM, manifests.claim("ordinary", manifests.claim_spec()))
    bench.create(POD, rival)
    bench.api.release, seen = AFTER, withdrawals(bench)
    bench.settle()
    assert seen == []
    assert "once no pending pod could take its devices" in bench.told("x")[0]
    bench.api.delete(POD, "rival", "default")
    assert (bench.places("x"), timestamped(bench)) == (["a: gpu-0"], True)


def test_another_write_between_the_two_does_not_cost_the_devices(bench):
    bench.api.release = AFTER
    withdrawals(bench, lambda: bench.api.patch(CLAIM, "x", "default", {"metadata": {"labels": {"a": "b"}}}))
    assert (bench.places("x"), timestamped(bench)) == (["a: gpu-0"], True)


def test_a_failed_second_write_does_not_cost_the_devices(bench, monkeypatch):
    def fail_once(*_args):
        monkeypatch.undo()
        raise Unreachable(Code.API_UNREACHABLE, "The server answered 500.", "Wait.")

    bench.api.release = AFTER
    withdrawals(bench, lambda: monkeypatch.setattr(bench.api, "patch_status", fail_once))
    assert (bench.places("x"), timestamped(bench)) == (["a: gpu-0"], True)


def test_it_is_reserved_for_no_more_pods_than_a_claim_can_have(bench):
    bench.use("x", "first")
    bench.api.release = AFTER
    for number in range(MAX_CONSUMERS + 4):
        bench.create(POD, manifests.pod_using(f"pod-{number}", "x"))
    bench.settle()
    assert len(bench.users("x")) == MAX_CONSUMERS


def test_after_a_crash_between_the_two_writes_the_next_leader_allocates_it(bench):
    def crash():
        raise SystemExit

    bench.api.release = AFTER
    withdrawals(bench, then=crash)
    with pytest.raises(SystemExit):
        bench.settle()
    assert bench.place("x") is None
    bench.fresh_controller().run_round()
    assert (decode_watched(bench.claim("x")).held, timestamped(bench)) == (True, True)
