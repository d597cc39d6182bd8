import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from adapters.disk.directory import DiskDirectory
from adapters.fake_gpu.backend import FakeGpuBackend
from adapters.fake_gpu.models import MODELS
from adapters.fake_gpu.spec import GpuSpec
from adapters.k8s.api import CLAIM
from core.errors import Code, GpuCallFailed, GpudraError, Refusal, Unreachable
from core.model.container_edits import ContainerEdits, Hook
from core.model.gpu import ComputeMode, TimeSlice
from tests.support.simulated_node import DISK_FULL, GPU_WRITES, Rig, time_slicing

LONG = [time_slicing("Long")]
UNTOUCHED = (["Default", "Default"], [], [])
PATIENCE_SECONDS = 20


@pytest.fixture
def rig():
    return Rig().start()


def traces(rig):
    return rig.time_slices(), rig.checkpoints(), rig.specs()


def test_a_plain_claim_neither_sets_nor_asks_the_gpu_anything(rig):
    rig.calls.clear()
    rig.unprepare(rig.hold("gpu-0"))
    asked = {call for call, *_ in rig.calls if call.startswith("gpus.")}
    assert asked == {"gpus.driver_edits", "gpus.extra_edits", "gpus.gpu_edits"}


def test_a_plain_prepare_makes_one_read_and_two_writes_however_many_claims_are_held(rig):
    for number in range(20):
        rig.hold(f"gpu-0-replica-{number}")
    ref = rig.claim("gpu-1")
    rig.calls.clear()
    rig.prepare(ref)
    assert [call for call, *_ in rig.calls if "_edits" not in call] == ["api.get", "state.write", "cdi.write"]


def test_a_spec_hides_the_other_gpus_and_leaves_the_library_path_alone(rig):
    rig.hold("gpu-1")
    (name,) = rig.cdi.names()
    assert json.loads(rig.cdi.read(name))["containerEdits"]["env"] == ["NVIDIA_VISIBLE_DEVICES=void"]
    assert b"LD_LIBRARY_PATH" not in rig.cdi.read(name)


def test_the_intent_is_on_disk_before_a_gpu_is_touched(rig):
    on_disk = []
    rig.before = lambda call, _: call in GPU_WRITES and on_disk.append(rig.checkpoints())
    ref = rig.hold("gpu-0", config=LONG)
    assert [[record.claim for record in records] for records in on_disk] == [[ref]]


def test_what_is_put_back_is_what_was_found_even_after_a_repeat_and_a_restart(rig):
    rig.machine.set_time_slice("0", TimeSlice.MEDIUM)
    rig.machine.set_compute_mode("0", ComputeMode.EXCLUSIVE_PROCESS)
    found = rig.machine.gpu("0").settings
    devices = rig.prepare(ref := rig.claim("gpu-0", config=LONG))
    assert rig.machine.gpu("0").settings.compute_mode is ComputeMode.DEFAULT
    assert rig.start().prepare(ref) == devices
    rig.start().unprepare(ref)
    assert rig.machine.gpu("0").settings == found


def test_a_second_claim_on_a_held_gpu_is_refused_whole(rig):
    first = rig.hold("gpu-1")
    second = rig.claim("gpu-0", "gpu-1", config=LONG)
    with pytest.raises(Refusal, match=f"DeviceHeld: gpu-1 is still held by claim {first}"):
        rig.start().prepare(second)
    assert (rig.time_slices(), rig.specs()) == (["Default", "Default"], [first.uid])
    rig.unprepare(first)
    assert len(rig.prepare(second)) == 2


def test_admin_access_neither_holds_a_gpu_nor_changes_it(rig):
    early = rig.hold("gpu-0", admin=True)
    rig.hold("gpu-0", config=LONG)
    rig.calls.clear()
    rig.unprepare(rig.hold("gpu-0", admin=True, config=[time_slicing("Short")]))
    rig.unprepare(early)
    assert (rig.made(*GPU_WRITES), rig.time_slices()[0]) == ([], "Long")
    assert rig.warnings() == ["AdminConfigIgnored"]


def test_another_drivers_devices_are_left_to_it(rig):
    nic = {"driver": "net.example.com", "pool": "fabric", "device": "gpu-0"}
    assert (rig.prepare(rig.claim(nic)), traces(rig)) == ([], UNTOUCHED)
    assert [device.device for device in rig.prepare(rig.claim(nic, "gpu-1"))] == ["gpu-1"]


@pytest.mark.parametrize("device", ["gpu-7", {"device": "gpu-1", "pool": "elsewhere"}], ids=str)
def test_a_device_that_is_not_here_is_never_guessed_at(rig, device):
    with pytest.raises(Refusal, match="DeviceUnknown"):
        rig.hold("gpu-0", device, config=LONG)
    assert traces(rig) == UNTOUCHED


def test_a_claim_must_exist_under_its_uid_and_be_allocated(rig):
    ref = rig.claim("gpu-0")
    for wrong in replace(ref, uid="an-earlier-one"), replace(ref, name="gone"), replace(ref, name=""):
        with pytest.raises(Refusal, match="ClaimNotFound"):
            rig.prepare(wrong)
    rig.api.patch(CLAIM, ref.name, ref.namespace, {"status": None})
    with pytest.raises(Refusal, match="ClaimNotAllocated"):
        rig.prepare(ref)


SABOTAGE = {
    "the checkpoint": lambda rig: rig.fail("state.write", DISK_FULL),
    "the spec": lambda rig: rig.fail("cdi.write", DISK_FULL),
    "the second GPU": lambda rig: rig.fail(
        "gpus.set_time_slice", GpuCallFailed("It timed out"), lambda uuid, _: uuid == rig.uuid(1)
    ),
    "a GPU that has just gone": lambda rig: rig.machine.lose("1"),
}


@pytest.mark.parametrize("sabotage", SABOTAGE.values(), ids=SABOTAGE)
def test_a_prepare_that_fails_halfway_is_undone(sabotage):
    rig = Rig(strict_tuning=True).start()
    sabotage(rig)
    with pytest.raises(GpudraError):
        rig.hold("gpu-0", "gpu-1", config=LONG)
    assert traces(rig) == UNTOUCHED


def test_a_cdi_root_that_cannot_be_written_leaves_nothing_applied_and_lets_the_pod_end(tmp_path):
    rig = Rig(cdi=DiskDirectory(tmp_path / "cdi")).start()
    (tmp_path / "cdi").touch()
    with pytest.raises(Unreachable, match="DiskFailed"):
        rig.prepare(ref := rig.claim("gpu-0", config=LONG))
    assert (rig.time_slices(), rig.checkpoints()) == (["Default", "Default"], [])
    rig.unprepare(ref)


def test_a_repeat_that_fails_takes_nothing_from_running_containers(rig):
    ref = rig.hold("gpu-0", config=LONG)
    before = traces(rig)
    rig.fail("cdi.write", DISK_FULL)
    with pytest.raises(Unreachable):
        rig.prepare(ref)
    assert traces(rig) == before


def test_a_time_slice_that_fails_still_gives_a_running_pod(rig):
    rig.fail("gpus.set_time_slice", GpuCallFailed("It timed out"))
    ref = rig.hold("gpu-0", config=LONG)
    assert (rig.specs(), rig.warnings()) == ([ref.uid], ["TuningFailed"])


PAYERS = {
    "the next survey": Rig.reconcile,
    "the next agent": Rig.start,
    "the next claim": lambda rig: rig.hold("gpu-0"),
    "the next claim that tunes": lambda rig: rig.unprepare(rig.hold("gpu-0", config=[time_slicing("Short")])),
}


@pytest.mark.parametrize("pay", PAYERS.values(), ids=PAYERS)
def test_a_failed_restore_lets_the_pod_end_and_is_paid_later(rig, pay):
    rig.machine.set_time_slice("0", TimeSlice.MEDIUM)
    ref = rig.hold("gpu-0", config=LONG)
    rig.fail("gpus.set_time_slice", GpuCallFailed("It timed out"))
    rig.unprepare(ref)
    assert (rig.time_slices()[0], rig.specs(), rig.warnings()) == ("Long", [], ["TuningNotRestored"])
    rig.mend()
    pay(rig)
    assert rig.time_slices()[0] == "Medium"
    assert ref not in [record.claim for record in rig.checkpoints()]


def test_without_a_driver_the_agent_says_why_unprepares_and_offers_gpus_when_they_come(rig):
    ref = rig.hold("gpu-0", config=LONG)
    rig.machine.unload_driver()
    rig.start().reconcile()
    assert (rig.offered(), rig.warnings()) == ({}, ["DriverUnavailable"])
    with pytest.raises(Refusal, match="DriverUnavailable"):
        rig.hold("gpu-1")
    rig.api.delete(CLAIM, ref.name, ref.namespace)
    rig.unprepare(ref)
    rig.machine.load_driver()
    rig.reconcile()
    assert (list(rig.offered()), traces(rig)) == (["gpu-0", "gpu-1"], UNTOUCHED)


def test_a_driver_reload_gives_holders_their_settings_and_specs_again(rig):
    ref = rig.hold("gpu-0", config=LONG)
    rig.cdi.delete(*rig.cdi.names())
    rig.machine.load_driver("590.10")
    rig.reconcile()
    assert (rig.time_slices(), rig.specs()) == (["Long", "Default"], [ref.uid])


def test_a_lost_gpu_costs_one_gpu(rig):
    rig.machine.lose("0")
    rig.reconcile()
    with pytest.raises(Refusal, match="GpuLost"):
        rig.hold("gpu-0")
    assert [rig.hold("gpu-1", config=LONG).uid] == rig.specs()
    assert list(rig.offered()) == ["gpu-1"]


def test_a_gpu_without_persistence_mode_keeps_its_holders_setting():
    rig = Rig([GpuSpec(MODELS["t4"], persistence_mode=False)]).start()
    rig.hold("gpu-0", config=LONG)
    assert rig.time_slices() == ["Long"]
    rig.kill()
    assert rig.time_slices() == ["Default"]
    assert rig.start().time_slices() == ["Long"]


def test_one_slow_gpu_delays_no_other(rig):
    slow, stuck, freed = rig.uuid(0), threading.Event(), threading.Event()

    def hang(call, args):
        if call in GPU_WRITES and args[0] == slow:
            stuck.set()
            freed.wait()

    def use_the_other():
        rig.unprepare(rig.hold("gpu-1", config=LONG))
        rig.hold("gpu-1", config=[time_slicing("Short")])
        rig.reconcile()

    rig.before = hang
    with ThreadPoolExecutor() as pool:
        try:
            waiting = pool.submit(rig.prepare, rig.claim("gpu-0", config=LONG))
            assert stuck.wait(PATIENCE_SECONDS)
            pool.submit(use_the_other).result(PATIENCE_SECONDS)
            assert rig.time_slices() == ["Default", "Short"]
        finally:
            freed.set()
    assert (len(waiting.result()), rig.time_slices()) == (1, ["Long", "Short"])


def test_of_claims_that_race_for_gpus_exactly_one_wins(rig):
    refs = [rig.claim(*order, config=LONG) for order in [("gpu-0", "gpu-1"), ("gpu-1", "gpu-0")] * 4]
    together = threading.Barrier(len(refs), timeout=PATIENCE_SECONDS)
    rig.after = lambda call, _: call == "api.get" and together.wait()
    with ThreadPoolExecutor(len(refs)) as pool:
        errors = [future.exception() for future in [pool.submit(rig.prepare, ref) for ref in refs]]
    assert [error.problem.code for error in errors if error] == [Code.DEVICE_HELD] * 7
    assert rig.specs() == [refs[errors.index(None)].uid]


def test_a_prepared_claims_spec_follows_the_hosts_files_though_the_driver_stays(rig, monkeypatch):
    rig.hold("gpu-0")
    with_toolkit = ContainerEdits(hooks=(Hook("/usr/bin/nvidia-cdi-hook", ()),))
    monkeypatch.setattr(FakeGpuBackend, "driver_edits", lambda *_: with_toolkit)
    rig.reconcile()
    assert [b"nvidia-cdi-hook" in rig.cdi.read(name) for name in rig.cdi.names()] == [True]
