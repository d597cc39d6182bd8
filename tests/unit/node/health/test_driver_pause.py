"""The agent lets go of the driver while the GPU Operator's labels ask it to."""

import pytest

from adapters.k8s.api import NODE
from core.errors import Refusal
from core.model.device_plugin import PodDevice
from core.model.gpu import TimeSlice
from tests.support.health_rounds import MPS, watch
from tests.support.simulated_node import NODE_NAME, Rig, time_slicing

LABEL = "nvidia.com/gpu.deploy.device-plugin"
PAUSED = "paused-for-driver-upgrade"


def label(rig, value, key=LABEL):
    rig.api.patch(NODE, NODE_NAME, "", {"metadata": {"labels": {key: value}}})


def state(rig):
    return [problem.code for problem in rig.services.discovery.inventory.problems]


def settle(rig):
    for _ in range(5):
        watch(rig)


@pytest.mark.parametrize(
    ("key", "value", "pauses"),
    [
        (LABEL, PAUSED, True),
        ("nvidia.com/gpu.deploy.client", "paused-for-mig-change", True),
        ("nvidia.com/gpu.deploy.dcgm", f"mine_{PAUSED}", True),
        (LABEL, "false", False),
        ("nvidia.com/gpu.deploy.nvsm", "paused-for-mig-change", False),
        ("nvidia.com/gpu.other", PAUSED, False),
    ],
)
def test_any_deploy_label_that_says_so_pauses_the_node(key, value, pauses):
    rig = Rig("t4").start()
    label(rig, value, key)
    assert watch(rig) == ([] if pauses else ["gpu-0"])


def test_a_pod_can_end_during_a_pause_and_the_new_driver_is_taken_up_with_the_settings_of_those_that_stay():
    rig = Rig("t4:2").start()
    rig.hold("gpu-0", config=[time_slicing("Long")])
    leaving = rig.hold("gpu-1", config=[time_slicing("Short")])
    label(rig, PAUSED)
    assert (watch(rig), state(rig)) == ([], ["DriverPaused"])
    assert set(rig.services.health_reporter.device_health().values()) == {None}, "no pod's GPU has failed"
    with pytest.raises(Refusal, match="DriverPaused"):
        rig.hold("gpu-1")

    rig.unprepare(leaving)
    for index in "01":
        rig.machine.reset(index)  # This is refused while anyone has the GPU open.
    rig.machine.unload_driver()
    label(rig, "true")
    assert (watch(rig), state(rig)) == ([], ["DriverUnavailable"])
    rig.machine.load_driver("590.44.01")

    assert watch(rig) == ["gpu-0", "gpu-1"]
    assert rig.services.discovery.inventory.driver.version == "590.44.01"
    assert (rig.machine.time_slice("0"), rig.machine.time_slice("1")) == (TimeSlice.LONG, TimeSlice.DEFAULT)
    assert len(rig.checkpoints()) == 1
    assert not rig.services.health_store.by_uuid, "a pause is no failure of a GPU's"


def test_the_pause_is_over_before_the_driver_is_opened_again_so_a_second_one_is_not_missed():
    rig = Rig("t4").start()
    label(rig, PAUSED)
    watch(rig)
    assert f"({LABEL}={PAUSED})" in rig.events()[-1]["message"]
    label(rig, "true")
    seen = []
    rig.before = lambda call, _: call == "gpus.discover" and seen.append(state(rig))

    assert watch(rig) == ["gpu-0"]

    assert seen == [["DriverUnavailable"]]
    assert rig.warnings() == ["DriverClosing", "DriverPaused"]


def test_an_agent_that_starts_during_a_pause_opens_nothing():
    rig = Rig("t4")
    label(rig, PAUSED)

    assert (watch(rig.start()), state(rig)) == ([], ["DriverPaused"])
    rig.machine.reset("0")


def test_an_mps_daemon_ends_with_its_last_pod_and_only_then_is_the_driver_said_to_be_closed():
    rig = Rig("t4:2").configure(MPS).start()
    busy = rig.units["nvidia.com/gpu"][0].id
    rig.assigned = [PodDevice("default", "work", "nvidia.com/gpu", busy)]
    label(rig, PAUSED)

    settle(rig)
    assert (list(rig.mps.daemons()), state(rig)) == (["shared-gpu-0"], ["DriverClosing"])
    assert not any(unit.healthy for unit in rig.units["nvidia.com/gpu"])

    rig.assigned = []
    settle(rig)
    assert (list(rig.mps.daemons()), state(rig)) == ([], ["DriverPaused"])

    label(rig, "true")
    settle(rig)
    assert len(rig.mps.daemons()) == 2
    assert all(unit.healthy for unit in rig.units["nvidia.com/gpu"])
