"""Prepares and cleanups that are repeated, cut short, late or slow."""

from itertools import count

import pytest

from adapters.k8s.api import CLAIM
from core.errors import Code, GpuCallFailed, Refusal, Unreachable
from core.model.gpu import ComputeMode
from tests.support.cluster import wait_for
from tests.support.interruptions import (
    HALF,
    MPS,
    OTHER_SMALL,
    PATIENCE_SECONDS,
    SMALL,
    instances,
    mig_rig,
    stalled,
    sweep,
    traces,
)
from tests.support.simulated_node import DISK_FULL, SIDE_EFFECTS, Crash, mps_sharing, time_slicing


@pytest.fixture
def rig():
    return mig_rig()


@pytest.fixture
def clean(rig):
    return traces(rig)


def test_a_second_prepare_gives_the_same_answer_and_spoils_no_cleanup(rig, clean):
    first = rig.prepare(ref := rig.claim(SMALL))
    (made,) = instances(rig)
    assert rig.prepare(ref) == rig.start().prepare(ref) == first
    assert (instances(rig), rig.uuids_given(ref, first)) == ([made], [made.uuid])
    rig.unprepare(ref)
    assert traces(rig) == clean


def crash_at(rig, moment, number):
    effects = count()

    def strike(call, _):
        if call in SIDE_EFFECTS and next(effects) == number:
            raise Crash

    setattr(rig, moment, strike)


ENDINGS = {
    "the kubelet unprepares": lambda rig, ref: rig.unprepare(ref),
    "nobody does": lambda rig, _: sweep(rig, 2),
}


@pytest.mark.parametrize("end", ENDINGS.values(), ids=ENDINGS)
@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_prepare_that_is_killed_at_any_step_leaves_nothing_once_its_claim_is_deleted(
    rig, clean, moment, end
):
    def claim():
        return rig.claim(SMALL, {"device": "gpu-1", "request": "whole"}, config=MPS)

    rig.calls.clear()
    rig.prepare(ref := claim())
    effects = [call for call, *_ in rig.made(*SIDE_EFFECTS)]
    assert {"gpus.set_mig_mode", "gpus.create_partition", "gpus.set_compute_mode", "mps.start"} < set(effects)
    rig.unprepare(ref)
    for number in range(len(effects)):
        crash_at(rig, moment, number)
        with pytest.raises(Crash):
            rig.prepare(ref := claim())
        rig.mend()
        rig.api.delete(CLAIM, ref.name, ref.namespace)
        end(rig.start(), ref)
        assert traces(rig) == clean, effects[number]


def test_a_half_built_partition_is_removed_and_the_retry_succeeds(rig, clean):
    rig.machine.fail("0", "create-compute-instance", times=1)
    with pytest.raises(Unreachable, match="PartitionFailed"):
        rig.prepare(ref := rig.claim(SMALL))
    assert traces(rig) == clean
    assert rig.uuids_given(ref, rig.prepare(ref)) == [it.partition.uuid for it in instances(rig)]
    assert len(instances(rig)) == 1


def test_a_monitor_that_blocks_a_partitions_deletion_keeps_only_its_place_and_only_so_long(rig):
    ref = rig.hold(SMALL)
    rig.machine.fail("0", "destroy-gpu-instance", "in-use", times=3)
    rig.unprepare(ref)
    assert [(it.profile, it.computes) for it in instances(rig)] == [("1g.10gb", ())]
    with pytest.raises(Refusal, match=f"DeviceHeld: {HALF} is still being cleaned up after claim {ref}"):
        rig.prepare(waiting := rig.claim(HALF))
    rig.hold(OTHER_SMALL)
    assert len(instances(rig)) == 2
    rig.start().prepare(waiting)
    assert sorted((it.placement.start, it.profile) for it in instances(rig)) == [
        (0, "3g.40gb"),
        (6, "1g.10gb"),
    ]


def test_a_late_prepare_commits_nothing_after_its_unprepare(rig, clean):
    ref = rig.claim(SMALL)
    with stalled(rig, "api.get", rig.prepare, ref) as (pool, late):
        pool.submit(rig.unprepare, ref).result(PATIENCE_SECONDS)
    assert late.exception().problem.code is Code.PREPARE_OVERTAKEN
    assert traces(rig) == clean
    assert [rig.hold(HALF).uid] == rig.specs()


def test_an_unprepare_outlasts_a_prepare_that_is_stalled_on_the_gpu_and_its_retries(rig, clean):
    ref = rig.claim(SMALL)
    with stalled(rig, "gpus.create_partition", rig.prepare, ref) as (pool, _):
        rig.calls.clear()
        for _ in range(3):
            pool.submit(rig.prepare, ref)
        wait_for(lambda: len(rig.made("api.get")) == 3, "the retries to arrive", interval=0.01)
        unprepared = pool.submit(rig.unprepare, ref)
    assert (unprepared.result(), traces(rig)) == (None, clean)


def test_a_stalled_teardown_on_one_gpu_delays_no_prepare_on_another():
    rig = mig_rig("h100:2")
    ref, both = rig.hold(SMALL), rig.claim(OTHER_SMALL, OTHER_SMALL.replace("gpu-0", "gpu-1"))
    with stalled(rig, "gpus.destroy_partition", rig.unprepare, ref) as (pool, teardown):
        # Neither a claim that waits for both GPUs, nor a restore that waits for one, delays the second.
        rig.calls.clear()
        waiting = pool.submit(rig.prepare, both)
        wait_for(lambda: rig.made("gpus.driver_edits"), "the claim to arrive", interval=0.01)
        pool.submit(rig.reconcile)
        pool.submit(rig.hold, HALF.replace("gpu-0", "gpu-1"), config=MPS).result(PATIENCE_SECONDS)
        assert ([it.profile for it in instances(rig, 1)], teardown.done()) == (["3g.40gb"], False)
    assert (len(waiting.result()), [it.placement.start for it in instances(rig)]) == (2, [6])


def test_after_a_reboot_partitions_daemons_and_specs_are_rebuilt_before_the_answer(rig, clean):
    refs = rig.claim(SMALL, config=MPS), rig.claim("gpu-1", config=MPS)
    answers, before = list(map(rig.prepare, refs)), traces(rig)
    assert traces(rig.reboot()) == clean
    assert (list(map(rig.prepare, refs)), traces(rig)) == (answers, before)
    assert [it.limits.thread_percentage for it in rig.mps.running().values()] == [40, 40]


def test_a_pod_can_end_on_a_full_disk(rig, clean):
    refs = rig.hold(SMALL, config=MPS), rig.hold("gpu-1", config=[time_slicing("Long")])
    rig.fail("state.write", DISK_FULL)
    for ref in refs:
        rig.unprepare(ref)
    assert traces(rig) == clean


def test_a_device_is_not_given_again_while_the_disk_still_names_its_last_holder(rig):
    ref = rig.hold(SMALL)
    rig.fail("state.delete", DISK_FULL, lambda name: ref.uid in name)
    rig.unprepare(ref)
    with pytest.raises(Unreachable, match="DiskFailed"):
        rig.hold(SMALL)
    other = rig.hold("gpu-1")
    rig.mend()
    rig.reconcile()
    assert [record.claim for record in rig.checkpoints()] == [other]


def test_mps_limits_fail_closed_where_other_processes_cannot_be_kept_off_the_gpu(rig, clean):
    rig.fail("gpus.set_compute_mode", GpuCallFailed("It timed out"))
    with pytest.raises(Refusal, match="MpsFailed: The compute mode"):
        rig.hold("gpu-1", config=MPS)
    assert traces(rig) == clean
    rig.hold("gpu-1", config=[mps_sharing()])
    assert (rig.warnings(), rig.machine.gpu("1").settings.compute_mode) == (
        ["MpsFailed", "TuningFailed"],
        ComputeMode.DEFAULT,
    )


def test_without_a_driver_a_daemon_is_stopped_and_only_what_is_still_owed_is_warned_of():
    rig = mig_rig("a30@mig=2g.12gb,t4")
    ref = rig.hold(next(iter(rig.offered())), config=MPS)
    rig.fail("gpus.discover", Unreachable(Code.DRIVER_UNAVAILABLE, "NVML did not start", "Load it"))
    rig.reconcile()
    rig.unprepare(ref)
    assert (rig.mps.daemons(), rig.checkpoints(), rig.warnings()) == ({}, [], ["DriverUnavailable"])


def test_an_unprepare_that_the_kubelet_gave_up_on_does_not_undo_a_later_pods_prepare():
    rig = mig_rig()
    claim = rig.hold(SMALL)
    rig.stall("cdi.delete")
    for _ in range(2):
        rig.runner.call(lambda: rig.unprepare(claim))
    rig.mend()
    while rig.specs():
        assert rig.runner.step()
    rig.prepare(claim)
    assert rig.runner.is_stalled
    rig.runner.settle()
    assert (rig.specs(), len(instances(rig))) == ([claim.uid], 1)
