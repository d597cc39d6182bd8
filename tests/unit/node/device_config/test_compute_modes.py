"""A compute mode that an administrator left on a GPU, against the sharing that the config asks for."""

import pytest

from core.errors import Refusal
from core.model.device_plugin import PodDevice
from core.model.gpu import ComputeMode
from core.model.resource_slice import Feature
from tests.support.sharing.nodes import BY_MEMORY, ON_DEMAND, allocatable, compute_modes, node
from tests.support.simulated_node import mps_sharing, time_slicing

DEFAULT, EXCLUSIVE, PROHIBITED = ComputeMode.DEFAULT, ComputeMode.EXCLUSIVE_PROCESS, ComputeMode.PROHIBITED
REPLICAS = "{sharing: {%s: {resources: [{name: gpu, replicas: 4}]}}, gpus: [{match: {}, api: %s}]}"
SLICED, SLICED_BY_DRA = REPLICAS % ("timeSlicing", "device-plugin"), REPLICAS % ("timeSlicing", "dra")
UNDER_MPS = REPLICAS % ("mps", "device-plugin")


def left_in(mode, gpus, config="version: v1"):
    def set_modes(machine):
        for index in range(len(machine.state().gpus)):
            machine.set_compute_mode(str(index), mode)

    return node(
        gpus, config, without=[Feature.CONSUMABLE_CAPACITY] * (config != BY_MEMORY), prepare=set_modes
    )


def settle(rig, mode=None):
    if mode:
        rig.machine.set_compute_mode("0", mode)
    for _ in range(4):
        rig.reconcile()


def healthy(rig, resource="nvidia.com/gpu"):
    return [unit.id for unit in rig.units.get(resource, ()) if unit.healthy]


def conflicts(rig):
    return [event["message"] for event in rig.events() if event["reason"] == "ComputeModeConflict"]


def test_four_exclusive_gpus_offer_one_replica_each_until_the_mode_is_put_back():
    rig = left_in(EXCLUSIVE, "t4:4", SLICED)
    assert healthy(rig) == [rig.uuid(index) for index in range(4)]
    assert rig.warnings() == ["ComputeModeConflict"] * 4
    assert all("ExclusiveProcess" in message for message in conflicts(rig))
    assert "nvidia-smi -i 2 -c DEFAULT" in conflicts(rig)[2]
    assert compute_modes(rig) == ["ExclusiveProcess"] * 4
    settle(rig, DEFAULT)
    assert (len(healthy(rig)), len(allocatable(rig).problems)) == (4 + 3, 3)


def test_the_one_replica_keeps_the_name_that_its_pods_ask_for():
    config = "sharing: {timeSlicing: {renameByDefault: true, resources: [{name: gpu, replicas: 4}]}}"
    rig = left_in(EXCLUSIVE, "t4", config)
    assert healthy(rig, "nvidia.com/gpu.shared") == [rig.uuid(0)]


def test_an_exclusive_gpu_is_one_device_under_dra():
    rig = left_in(EXCLUSIVE, "t4", SLICED_BY_DRA)
    assert (list(rig.offered()), len(conflicts(rig))) == (["gpu-0"], 1)


@pytest.mark.parametrize(("config", "units"), [(UNDER_MPS, 4), ("flags: {migStrategy: none}", 1)])
@pytest.mark.parametrize("mode", [DEFAULT, EXCLUSIVE])
def test_exclusive_mode_is_no_obstacle_to_mps_or_a_whole_gpu(mode, config, units):
    settle(rig := left_in(mode, "t4", config))
    assert (len(healthy(rig)), rig.warnings()) == (units, [])


@pytest.mark.parametrize("config", ["version: v1", SLICED, SLICED_BY_DRA, UNDER_MPS, BY_MEMORY, ON_DEMAND])
def test_a_prohibited_gpu_offers_nothing_and_is_left_so_until_the_mode_is_put_back(config):
    settle(rig := left_in(PROHIBITED, "h100", config))
    assert (healthy(rig), rig.offered(), rig.mps.daemons()) == ([], {}, {})
    assert (rig.warnings(), compute_modes(rig)) == (["ComputeModeConflict"], ["Prohibited"])
    assert "Prohibited" in conflicts(rig)[0]
    settle(rig, DEFAULT)
    usual = left_in(DEFAULT, "h100", config)
    assert (healthy(rig), rig.offered(), allocatable(rig).problems) == (healthy(usual), usual.offered(), ())


def test_a_prohibited_gpu_that_the_config_excludes_troubles_nobody():
    assert left_in(PROHIBITED, "t4", "gpus: [{match: {}, api: none}]").warnings() == []


@pytest.mark.parametrize("config", [[], [time_slicing("Long")], [mps_sharing()]])
def test_no_claim_lifts_a_prohibition(config):
    rig = left_in(PROHIBITED, "t4")
    with pytest.raises(Refusal, match=r"ComputeModeConflict: .*Prohibited"):
        rig.hold("gpu-0", config=config)
    assert (compute_modes(rig), rig.checkpoints()) == (["Prohibited"], [])


def test_a_claim_for_time_slicing_has_an_exclusive_gpu_in_default_mode_and_is_told():
    rig = left_in(EXCLUSIVE, "t4")
    claim = rig.hold("gpu-0", config=[time_slicing("Long")])
    assert compute_modes(rig) == ["Default"]
    assert ["ExclusiveProcess" in message for message in conflicts(rig)] == [True]
    rig.unprepare(claim)
    assert compute_modes(rig) == ["ExclusiveProcess"]


@pytest.mark.parametrize("mode", [EXCLUSIVE, PROHIBITED])
def test_pods_that_hold_replicas_are_left_alone_and_no_more_join_them(mode):
    rig = left_in(DEFAULT, "t4", SLICED)
    rig.assigned = [PodDevice("default", "pod", "nvidia.com/gpu", healthy(rig)[0])]
    before = rig.checkpoints(), rig.specs()
    settle(rig, mode)
    assert (healthy(rig), len(conflicts(rig))) == ([], 1)
    assert ((rig.checkpoints(), rig.specs()), compute_modes(rig)) == (before, [mode.value])
    settle(rig, DEFAULT)
    assert (len(healthy(rig)), allocatable(rig).problems) == (4, ())


def test_a_replica_that_was_allocated_before_the_mode_changed_does_not_join_another():
    rig = left_in(DEFAULT, "t4", SLICED_BY_DRA)
    first, second = rig.hold("gpu-0-replica-0"), rig.claim("gpu-0-replica-1")
    settle(rig, EXCLUSIVE)
    assert rig.offered() == {}
    with pytest.raises(Refusal, match=f"ComputeModeConflict: .*ExclusiveProcess.*claim {first}"):
        rig.prepare(second)
    assert rig.uuids_given(first, rig.prepare(first)) == [rig.uuid(0)]
    rig.unprepare(first)
    assert rig.uuids_given(second, rig.prepare(second)) == [rig.uuid(0)]
