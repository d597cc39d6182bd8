"""Learning whether a GPU lets its time slice be set, which only a write can show."""

from dataclasses import replace

import pytest

from adapters.fake_gpu.models import MODELS
from adapters.fake_gpu.spec import GpuSpec
from core.errors import GpuCallFailed, NotSupported, Refusal
from core.model.gpu import TimeSlice
from tests.support.simulated_node import Rig, time_slicing

both_p4s = pytest.mark.parametrize(
    "p4",
    [GpuSpec(replace(MODELS["p4"], time_slice_readable=readable)) for readable in (False, True)],
    ids=["listing fails", "listing works"],
)


def configurable(rig):
    return [device.attributes["timeSliceConfigurable"] for device in rig.offered().values()]


def probed(rig):
    return sorted(uuid for _, uuid, _ in rig.made("gpus.set_time_slice"))


def test_each_gpu_is_probed_once_across_restarts_and_reboots():
    rig = Rig("t4,p4").start()
    rig.reconcile()
    assert probed(rig) == sorted([rig.uuid(0), rig.uuid(1)])
    assert probed(rig.start()) == probed(rig.reboot()) == []
    assert configurable(rig) == [True, False]
    assert rig.warnings() == []


def test_the_probe_leaves_an_administrators_setting_as_it_was():
    rig = Rig("t4")
    rig.machine.set_time_slice("0", TimeSlice.MEDIUM)
    assert (configurable(rig.start()), rig.time_slices()) == ([True], ["Medium"])


def test_another_driver_version_is_asked_again_but_a_reload_is_not():
    rig = Rig("t4").start()
    rig.machine.unload_driver()
    rig.machine.load_driver()
    assert probed(rig.start()) == []
    rig.machine.load_driver("590.10")
    rig.reconcile()
    assert probed(rig) == [rig.uuid(0)]


def test_a_busy_or_held_gpu_is_probed_only_once_it_is_idle():
    rig = Rig("t4")
    rig.machine.set_processes("0", 1)
    ref = rig.start().hold("gpu-0")
    rig.machine.set_processes("0", 0)
    rig.reconcile()
    assert (probed(rig), configurable(rig)) == ([], [False])
    rig.unprepare(ref)
    rig.reconcile()
    assert configurable(rig) == [True]


def test_a_probe_that_fails_costs_one_gpu_its_answer_and_is_not_remembered():
    rig = Rig()
    rig.fail("gpus.set_time_slice", GpuCallFailed("It timed out"), lambda uuid, _: uuid == rig.uuid(0))
    assert (configurable(rig.start()), rig.warnings()) == ([False, True], ["TuningFailed"])
    rig.mend()
    assert configurable(rig.start()) == [True, True]


def test_a_later_refusal_corrects_the_answer_for_good():
    rig = Rig("t4").start()
    rig.fail("gpus.set_time_slice", NotSupported("Not Supported"))
    rig.unprepare(rig.hold("gpu-0", config=[time_slicing("Long")]))
    assert (configurable(rig), rig.warnings(), rig.checkpoints()) == ([False], ["TimeSliceUnsupported"], [])
    rig.mend()
    assert configurable(rig.reboot()) == [False]


@both_p4s
@pytest.mark.parametrize("busy", [0, 1], ids=["probed", "not probed"])
@pytest.mark.parametrize(("interval", "warnings"), [("Default", []), ("Long", ["TimeSliceUnsupported"])])
def test_a_p4_serves_a_time_sliced_claim_and_warns_only_of_what_it_could_not_do(p4, busy, interval, warnings):
    rig = Rig([p4])
    rig.machine.set_processes("0", busy)
    ref = rig.start().claim("gpu-0", config=[time_slicing(interval)])
    assert rig.uuids_given(ref, rig.prepare(ref)) == [rig.uuid(0)]
    rig.unprepare(ref)
    assert (configurable(rig), rig.warnings(), rig.checkpoints()) == ([False], warnings, [])


@both_p4s
def test_strict_tuning_refuses_on_a_p4_only_what_it_cannot_do(p4):
    rig = Rig([p4], strict_tuning=True).start()
    with pytest.raises(Refusal, match=r"TimeSliceUnsupported.*--strict-tuning"):
        rig.hold("gpu-0", config=[time_slicing("Long")])
    ref = rig.hold("gpu-0", config=[time_slicing("Default")])
    assert rig.specs() == [ref.uid]
