"""A GPU on an NVSwitch board is offered only once the fabric manager has registered it."""

import pytest

from core.errors import Refusal
from core.model.gpu import FabricState
from tests.support.health_rounds import watch
from tests.support.simulated_node import Rig


def booted(gpus, count, state=FabricState.IN_PROGRESS):
    rig = Rig(gpus)
    for index in range(count):
        rig.machine.set_fabric(str(index), state)
    return rig


def test_gpus_wait_for_their_fabric_and_gpus_without_one_do_not():
    rig = booted("h100:8,t4,a100-40gb", 8).start()
    assert watch(rig) == ["gpu-8", "gpu-9"]
    assert set(rig.warnings()) == {"FabricNotReady"}
    assert "gpu-0 is not yet registered" in (message := rig.events()[0]["message"])
    assert "fabric manager" in message
    with pytest.raises(Refusal, match="FabricNotReady"):
        rig.hold("gpu-0")

    for index in range(8):
        rig.machine.set_fabric(str(index), FabricState.REGISTERED)

    assert watch(rig) == [f"gpu-{index}" for index in range(10)]
    assert not rig.services.health_store.by_uuid, "a wait for the fabric is no failure of the GPU's"


def test_a_gpu_that_the_fabric_manager_has_refused_is_unhealthy_to_the_kubelet_too():
    rig = booted("h100:2", 1, FabricState.FAILED).configure("{version: v1, flags: {}}").start()

    assert [unit.healthy for unit in rig.units["nvidia.com/gpu"]] == [False, True]
    assert "gpu-0 could not be registered" in rig.events()[0]["message"]


def test_partitions_need_no_fabric():
    rig = booted("h100@mig=7g.80gb", 1).start()

    assert (watch(rig), rig.warnings()) == (["gpu-0-mig-7g80gb-0-0"], [])


def test_a_registration_that_our_own_partition_has_suspended_withdraws_nothing():
    rig = Rig("h100").configure("{version: v1, gpus: [{match: {}, mig: dynamic}]}").start()
    before = watch(rig)
    rig.hold(next(name for name in before if "mig" in name))

    rig.machine.set_fabric("0", FabricState.IN_PROGRESS)

    assert (watch(rig), rig.warnings()) == (before, [])
