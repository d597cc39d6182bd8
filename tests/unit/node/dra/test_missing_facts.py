"""A prepare never fills a gap in what the agent knows with a default."""

import pytest

from adapters.k8s.api import CLAIM
from core.errors import Code, GpudraError
from tests.support.simulated_node import DISK_FULL, Rig

UNDER_MPS = """
version: v1
sharing: {mps: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}
gpus: [{match: {index: 0}, api: dra}]
"""


def refusal_of(rig, claim):
    with pytest.raises(GpudraError) as refused:
        rig.prepare(claim)
    return refused.value.problem


@pytest.mark.parametrize(
    ("gpus", "device"),
    [("l4", "gpu-0-replica-0"), ("h100", "gpu-0-mig-1g10gb-19-0")],
    ids=["replica", "MIG"],
)
def test_with_no_config_a_device_that_the_config_defines_is_not_prepared(gpus, device):
    rig = Rig(gpus).break_config().start()
    assert refusal_of(rig, rig.claim(device)).code is Code.DEVICE_NOT_READY
    assert (rig.checkpoints(), rig.specs()) == ([], [])


def test_with_no_config_a_whole_gpu_is_prepared():
    rig = Rig("l4").break_config().start()
    claim = rig.claim("gpu-0")
    assert rig.uuids_given(claim, rig.prepare(claim)) == [rig.uuid(0)]


def test_a_replica_waits_until_a_gpu_that_has_just_been_found_is_divided():
    rig = Rig("l4").configure(UNDER_MPS)
    rig.machine.unload_driver()
    rig.start().machine.load_driver()
    rig.services.discovery.refresh()
    claim = rig.claim("gpu-0-replica-0")
    assert refusal_of(rig, claim).code is Code.DEVICE_NOT_READY
    rig.reconcile()
    rig.prepare(claim)
    assert [it.limits.thread_percentage for it in rig.mps.running().values()] == [25]


@pytest.mark.parametrize("call", ["gpus.driver_edits", "state.write"])
def test_a_gpu_that_fails_during_a_prepare_is_not_handed_out(call):
    rig = Rig("l4").start()

    def fail_the_gpu(name, _args):
        if name == call:
            rig.mend()
            rig.machine.xid("0", 48)
            rig.services.health_monitor.listen(0)

    rig.before = fail_the_gpu
    assert refusal_of(rig, rig.claim("gpu-0")).code is Code.GPU_XID
    assert (rig.checkpoints(), rig.specs()) == ([], [])


def test_a_claim_for_a_gpu_that_has_moved_to_the_device_plugin_is_told_to_start_afresh():
    rig = Rig("l4").configure("{version: v1, gpus: [{match: {index: 0}, api: device-plugin}]}").start()
    problem = refusal_of(rig, rig.claim("gpu-0"))
    assert (problem.code, problem.remedy) == (
        Code.DEVICE_HELD,
        "Delete the pod and its claim, so that they are allocated afresh",
    )


@pytest.mark.parametrize("first_boot_is_full", [False, True])
@pytest.mark.parametrize(
    "now",
    [
        "timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 4}]}",
        "mps: {resources: [{name: nvidia.com/gpu, replicas: 2}]}",
        "",
    ],
)
def test_a_limit_outlasts_a_change_of_config_and_a_reboot(now, first_boot_is_full):
    rig = Rig("l4").configure(UNDER_MPS).start()
    claim = rig.hold("gpu-0-replica-0")
    rig.configure(
        f"{{version: v1, sharing: {{{now}}}, gpus: [{{match: {{index: 0}}, api: dra}}]}}"
    ).reconcile()
    if first_boot_is_full:
        rig.fail("state.write", DISK_FULL)
        rig.reboot().mend()
    assert rig.reboot().offered() == {}
    rig.prepare(claim)
    assert [it.limits.thread_percentage for it in rig.mps.running().values()] == [25]
    rig.unprepare(claim)
    rig.reconcile()
    assert (rig.mps.running(), rig.checkpoints(), bool(rig.offered())) == ({}, [], True)


def test_a_limited_claim_that_ended_while_the_node_was_down_holds_nothing():
    rig = Rig("l4").configure(UNDER_MPS).start()
    claim = rig.hold("gpu-0-replica-0")
    rig.api.delete(CLAIM, claim.name, claim.namespace)
    rig.reboot()
    assert (rig.mps.running(), rig.checkpoints(), rig.specs()) == ({}, [], [])


def test_a_replica_with_no_share_of_memory_does_not_join_those_who_have_one():
    rig = Rig("l4").configure("{version: v1, gpus: [{match: {index: 0}, shareBy: memory}]}").start()
    problem = refusal_of(rig, rig.claim("gpu-0-replica-0"))
    assert (problem.code, rig.mps.running()) == (Code.GPU_NOT_OFFERED, {})


def test_a_claim_that_ended_after_a_reboot_on_a_full_disk_does_not_come_back_with_the_next():
    rig = Rig("l4").configure(UNDER_MPS).start()
    claim = rig.hold("gpu-0-replica-0")
    rig.fail("state.write", DISK_FULL)
    rig.reboot().mend()
    rig.unprepare(claim)
    assert (rig.reboot().checkpoints(), rig.mps.running()) == ([], {})
