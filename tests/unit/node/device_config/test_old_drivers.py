"""What a driver is too old for is named, and the rest is served."""

import pytest

from core.errors import Refusal
from core.model.device_plugin import PodDevice
from tests.support.sharing.nodes import BY_MEMORY, ON_DEMAND, allocatable, assert_untouched, node, share
from tests.support.simulated_node import mps_sharing

MPS = "sharing: {mps: {resources: [{name: gpu, replicas: 2}]}}"
OLD, NEW = "550.163.01", "555.58.02"


def node_with_driver(version, gpus, config="version: v1"):
    return node(gpus, config, prepare=lambda machine: machine.load_driver(version))


def serves_several_users(rig):
    return [daemon.multi_user for daemon in rig.mps.running().values()]


@pytest.mark.parametrize("version", ["535.261.03", OLD])
def test_shared_daemons_serve_one_user_at_a_time_and_the_node_is_told_once(version):
    rig = node_with_driver(version, "t4:2", MPS)
    assert [unit.healthy for unit in rig.units["nvidia.com/gpu"]] == [True] * 4
    assert serves_several_users(rig) == [False, False]
    (event,) = rig.events()
    assert event["reason"] == "DriverTooOld"
    assert all(words in event["message"] for words in (version, "take turns", "555"))


def test_a_gpu_is_shared_by_memory_on_driver_550():
    rig = node_with_driver(OLD, "l40s", BY_MEMORY)
    for number in range(2):
        rig.hold(share("gpu-0", number, memory="1Gi"))
    assert (serves_several_users(rig), rig.warnings()) == ([False], ["DriverTooOld"])


def test_a_claim_that_does_not_ask_for_several_users_is_told_nothing():
    rig = node_with_driver(OLD, "t4")
    rig.hold("gpu-0", config=[mps_sharing(defaultActiveThreadPercentage=50)])
    assert (serves_several_users(rig), rig.warnings()) == ([False], [])


@pytest.mark.parametrize(
    ("config", "device"), [("version: v1", "gpu-0"), (BY_MEMORY, share("gpu-0", 0, memory="1Gi"))]
)
def test_a_claim_that_asks_for_several_users_is_refused_before_anything_is_touched(config, device):
    rig = node_with_driver(OLD, "t4", config)
    with pytest.raises(Refusal, match=f"DriverTooOld: .*multiUser.* {OLD}.*555"):
        rig.hold(device, config=[mps_sharing(multiUser=True)])
    assert_untouched(rig)
    assert not rig.made("gpus.set_compute_mode", "mps.start")


def test_a_lease_with_pods_outlasts_a_change_of_driver_either_way():
    rig = node_with_driver(OLD, "t4", MPS)
    rig.assigned = [PodDevice("default", "pod", "nvidia.com/gpu", f"{rig.uuid(0)}::0")]
    reservations = rig.checkpoints()
    for version in NEW, OLD:
        rig.machine.load_driver(version)
        rig.reconcile()
        assert (rig.checkpoints(), dict(allocatable(rig).withheld)) == (reservations, {})
        assert serves_several_users(rig) == [version == NEW]
        assert bool(allocatable(rig).problems) == (version == OLD)


def test_a_claim_for_several_users_keeps_its_limits_under_an_older_driver_and_is_told():
    rig = node_with_driver(NEW, "t4")
    rig.hold("gpu-0", config=[mps_sharing(multiUser=True, defaultActiveThreadPercentage=50)])
    rig.machine.load_driver(OLD)
    rig.reconcile()
    (daemon,) = rig.mps.running().values()
    assert (daemon.multi_user, daemon.limits.thread_percentage) == (False, 50)
    assert rig.warnings() == ["DriverTooOld"]


@pytest.mark.parametrize(
    ("version", "remedy"), [("535.261.03", "-i 0 -mig 1`, or use driver 550 or later"), (OLD, "mig -lgip")]
)
def test_a_gpu_that_lists_no_profiles_while_mig_is_off_stays_whole_with_a_remedy_that_fits(version, remedy):
    def prepare(machine):
        machine.load_driver(version)
        machine.fail("0", "mig-profiles", "not-supported")

    rig = node("h100", ON_DEMAND, prepare=prepare)
    (problem,) = allocatable(rig).problems
    assert (list(rig.offered()), remedy in problem.remedy) == (["gpu-0"], True)


@pytest.mark.parametrize(("version", "whole"), [("535.261.03", False), (OLD, True)])
def test_mig_is_not_switched_off_for_a_claim_where_the_profiles_would_go_with_it(version, whole):
    rig = node_with_driver(version, "h100", ON_DEMAND)
    rig.machine.partition("0", [])
    rig.reconcile()
    assert ("gpu-0" in rig.offered(), allocatable(rig).problems) == (whole, ())
    rig.unprepare(rig.hold("gpu-0-mig-3g40gb-9-4"))
    assert rig.machine.gpu("0").mig_enabled


def test_under_driver_535_a_gpu_is_partitioned_on_demand_once_mig_has_been_switched_on():
    rig = node_with_driver("535.261.03", "h100", ON_DEMAND)
    assert "lists no MIG profiles while MIG is off" in allocatable(rig).problems[0].cause
    rig.machine.partition("0", [])
    rig.reconcile()
    assert ("gpu-0-mig-3g40gb-9-4" in rig.offered(), allocatable(rig).problems) == (True, ())
