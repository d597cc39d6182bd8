"""Records from an older copy cost no live claim anything, and keep no free device from its next pod."""

import shutil

import pytest

from adapters.disk.directory import DiskDirectory
from adapters.k8s.api import CLAIM
from core.errors import Code, GpuCallFailed, Refusal, Unreachable
from tests.support.interruptions import DYNAMIC, HALF, MPS, OTHER_SMALL, SMALL, instances, mig_rig, traces
from tests.support.simulated_node import FITTING_CALLS, time_slicing

API_DOWN = Unreachable(Code.API_UNREACHABLE, "The API server is down", "Start it")
LONG = [time_slicing("Long")]
CLASSIC_MPS = "{version: v1, sharing: {mps: {resources: [{name: nvidia.com/gpu, replicas: 2}]}}}"
CLASSIC = "{version: v1, flags: {}}"


@pytest.fixture
def rig(tmp_path):
    return mig_rig(state=DiskDirectory(tmp_path / "state"))


@pytest.fixture
def back_up(tmp_path):
    """Copy the records, and return what puts the copy back, in place of the later ones or among them."""

    def copy():
        records = tmp_path / "state/claims"
        shutil.copytree(records, tmp_path / "copy")

        def put_back(among=False):
            if not among:
                shutil.rmtree(records)
            shutil.copytree(tmp_path / "copy", records, dirs_exist_ok=True)

        return put_back

    return copy


def end(rig, ref):
    rig.unprepare(ref)
    rig.api.delete(CLAIM, ref.name, ref.namespace)


def restart(rig):
    rig.start()
    for _ in range(4):
        rig.reconcile()
    return rig


def reconfigure(rig, config):
    rig.configure(config)
    for _ in range(5):
        rig.reconcile()


def api_down(rig):
    rig.fail("api.get", API_DOWN, lambda kind, *_: kind is CLAIM)


SUCCESSIONS = {
    "the same partition": ((SMALL, MPS), (SMALL, ())),
    "the same partition, under MPS": ((SMALL, ()), (SMALL, MPS)),
    "a larger partition": ((SMALL, MPS), (HALF, ())),
    "the whole GPU after a partition": ((SMALL, MPS), ("gpu-0", LONG)),
    "a partition after the whole GPU": (("gpu-0", MPS), (SMALL, ())),
    "a GPU with other settings": (("gpu-1", MPS), ("gpu-1", LONG)),
    "a GPU with no settings": (("gpu-1", LONG), ("gpu-1", ())),
}


@pytest.mark.parametrize("among", [False, True], ids=["in place of the rest", "among the rest"])
@pytest.mark.parametrize(("dead", "live"), SUCCESSIONS.values(), ids=SUCCESSIONS)
def test_a_dead_claims_record_leaves_its_devices_next_holder_untouched(rig, back_up, dead, live, among):
    clean, ref = traces(rig), rig.hold(dead[0], config=dead[1])
    put_back = back_up()
    end(rig, ref)
    heir = rig.hold(live[0], config=live[1])
    running = traces(rig)
    put_back(among)
    api_down(rig)
    assert traces(restart(rig)) == running
    assert not [call for call in rig.made("mps.start") if ref.uid in call[1].name]
    assert not rig.made("gpus.destroy_partition", "mps.stop", "gpus.set_mig_mode", "gpus.set_compute_mode")
    assert any(f"{ref}, but {heir} has it" in event["message"] for event in rig.events())
    rig.unprepare(ref)
    assert traces(rig) == running
    rig.unprepare(heir)
    assert traces(rig) == clean


def test_a_partition_that_an_old_record_had_yet_to_destroy_survives_for_its_next_holder(rig, back_up):
    ref = rig.hold(SMALL)
    rig.fail("gpus.destroy_partition", GpuCallFailed("It timed out"))
    end(rig, ref)
    put_back = back_up()
    rig.mend()
    rig.hold(SMALL)
    running = traces(rig)
    put_back()
    assert (traces(restart(rig)), rig.made("gpus.destroy_partition")) == (running, [])


@pytest.mark.parametrize(("device", "config"), [("gpu-1", MPS), ("gpu-1", LONG), (SMALL, MPS)])
def test_a_stale_record_keeps_no_free_device_from_its_next_pod(rig, back_up, device, config):
    clean, ref = traces(rig), rig.hold(device, config=config)
    put_back = back_up()
    end(rig, ref)
    put_back()
    assert (traces(restart(rig)), rig.warnings(), rig.made("mps.start")) == (clean, ["ClaimVanished"], [])
    rig.hold(device)


def test_a_stale_partition_beside_a_live_one_goes_and_leaves_the_mig_mode_on(rig, back_up):
    ref = rig.hold(SMALL, config=MPS)
    put_back = back_up()
    end(rig, ref)
    rig.hold(OTHER_SMALL, config=MPS)
    running = traces(rig)
    put_back()
    assert traces(restart(rig)) == running


ENDINGS = {
    "no pod has it": {"reservedFor": []},
    "it has moved": {"allocation": None, "reservedFor": []},
}


@pytest.mark.parametrize("status", ENDINGS.values(), ids=ENDINGS)
def test_a_stale_record_goes_though_its_claim_still_exists(rig, back_up, status):
    ref = rig.hold("gpu-1", pods=["a"])
    put_back = back_up()
    rig.unprepare(ref)
    rig.api.patch(CLAIM, ref.name, ref.namespace, {"status": status})
    put_back()
    assert restart(rig).checkpoints() == []


def test_a_stale_record_goes_as_soon_as_the_api_server_answers(rig, back_up):
    clean, ref = traces(rig), rig.hold(SMALL, config=MPS)
    put_back = back_up()
    end(rig, ref)
    put_back()
    api_down(rig)
    assert [record.claim for record in restart(rig).checkpoints()] == [ref]
    rig.mend()
    rig.reconcile()
    assert traces(rig) == clean


def test_a_live_claim_whose_spec_is_lost_keeps_all_and_is_asked_about_once(rig):
    rig.hold(SMALL, config=MPS, pods=["a"])
    running = traces(rig)
    rig.cdi.delete(*rig.cdi.names())
    assert (traces(restart(rig)), rig.warnings()) == (running, [])
    for_its_status = 1
    assert len([call for call in rig.made("api.get") if call[1] is CLAIM]) == 1 + for_its_status


@pytest.mark.parametrize("spec_is_lost", [False, True])
def test_a_pod_that_was_deleted_by_force_keeps_its_gpu_through_a_restart(rig, spec_is_lost):
    ref = rig.hold("gpu-1")
    rig.api.delete(CLAIM, ref.name, ref.namespace)
    if spec_is_lost:
        rig.cdi.delete(*rig.cdi.names())
        rig.machine.set_processes("1", 1)
    with pytest.raises(Refusal, match="DeviceHeld"):
        restart(rig).hold("gpu-1")


def test_two_records_of_one_partition_with_no_specs_change_nothing_until_one_is_known_stale(rig, back_up):
    ref = rig.hold(SMALL, config=MPS)
    put_back = back_up()
    end(rig, ref)
    rig.hold(SMALL)
    running = traces(rig)
    put_back(among=True)
    rig.cdi.delete(*rig.cdi.names())
    api_down(rig)
    assert restart(rig).made(*FITTING_CALLS) == []
    rig.mend()
    rig.reconcile()
    assert (traces(rig), rig.made("gpus.destroy_partition")) == (running, [])


@pytest.mark.parametrize("was_released", [False, True])
def test_a_live_claims_record_that_is_older_than_its_spec_gives_way_to_it(rig, back_up, was_released):
    clean, ref = traces(rig), rig.hold(SMALL, config=MPS)
    if was_released:
        rig.fail("gpus.destroy_partition", GpuCallFailed("It timed out"))
        rig.unprepare(ref)
    put_back = back_up()
    rig.mend()
    rig.unprepare(ref)
    status = rig.api.get(CLAIM, ref.name, ref.namespace)["status"]
    rig.api.patch(CLAIM, ref.name, ref.namespace, {"status": {"allocation": None}})
    status["allocation"]["devices"]["results"][0]["device"] = OTHER_SMALL
    rig.api.patch(CLAIM, ref.name, ref.namespace, {"status": status})
    rig.prepare(ref)
    running = traces(rig)
    put_back()
    assert (traces(restart(rig)), rig.warnings()) == (running, ["StateDamaged"])
    assert [it.placement.start for it in instances(rig)] == [6]
    rig.unprepare(ref)
    assert traces(rig) == clean


def test_a_stale_lease_leaves_the_claim_that_has_its_gpu_now_untouched(tmp_path, back_up):
    rig = mig_rig("l4", state=DiskDirectory(tmp_path / "state"))
    reconfigure(rig, CLASSIC_MPS)
    put_back = back_up()
    reconfigure(rig, DYNAMIC)
    rig.hold("gpu-0", config=MPS)
    running = traces(rig)
    put_back()
    assert traces(rig.start()) == running
    assert list(rig.offered()) == ["gpu-0"]


def test_a_dead_claims_record_leaves_a_gpu_of_the_device_plugin_api_untouched(tmp_path, back_up):
    rig = mig_rig("l4", state=DiskDirectory(tmp_path / "state"))
    ref = rig.hold("gpu-0", config=MPS)
    put_back = back_up()
    end(rig, ref)
    reconfigure(rig, CLASSIC)
    running = traces(rig)
    put_back()
    api_down(rig)
    assert (traces(restart(rig)), rig.made("mps.start")) == (running, [])
    assert [unit.healthy for unit in rig.units["nvidia.com/gpu"]] == [True]
