"""A record that is damaged, unreadable or lost costs its own claim at most."""

import shutil

import pytest

from adapters.disk.directory import DiskDirectory
from core.errors import Code, Refusal, Unreachable
from tests.support.interruptions import HALF, MPS, OTHER_SMALL, SMALL, instances, mig_rig, traces
from tests.support.simulated_node import DISK_FULL, Rig

IO_ERROR = Unreachable(Code.DISK_FAILED, "Input/output error", "Check the disk")


@pytest.fixture
def rig(tmp_path):
    return mig_rig(state=DiskDirectory(tmp_path / "state"), cdi=DiskDirectory(tmp_path / "cdi"))


def truncate(rig, ref):
    rig.checkpoint_directory().write(f"{ref.uid}.json", b'{"version": 1, "cl')


def test_a_damaged_record_leaves_its_partition_running_and_guarded_and_still_cleans_up(rig):
    clean, ref = traces(rig), rig.hold(SMALL, config=MPS)
    running = traces(rig)
    truncate(rig, ref)
    assert (traces(rig.start()), rig.warnings()) == (running, ["StateDamaged"])
    assert rig.checkpoint_directory().read(f"{ref.uid}.json.damaged") == b'{"version": 1, "cl'
    for device in SMALL, HALF, "gpu-0":
        with pytest.raises(Refusal, match=f"DeviceHeld: .* claim {ref}"):
            rig.hold(device)
    others = rig.hold(OTHER_SMALL), rig.hold("gpu-1")
    assert len(instances(rig)) == 2
    for each in ref, *others:
        rig.unprepare(each)
    assert traces(rig) == clean


def test_a_damaged_share_leaves_the_gpus_other_shares_to_be_had(rig):
    truncate(rig, rig.hold("gpu-1-replica-0"))
    rig.start().hold("gpu-1-replica-1")
    assert len(rig.specs()) == 2


def test_a_record_that_cannot_be_read_costs_no_claim(rig):
    hurt, _ = rig.hold(SMALL), rig.hold("gpu-1", config=MPS)
    before = traces(rig)
    rig.fail("state.read", IO_ERROR, lambda name: hurt.uid in name)
    assert (traces(rig.start()), rig.warnings()) == (before, ["StateDamaged"])


def test_a_wiped_state_directory_is_rebuilt_from_the_specs(rig, tmp_path):
    rig.hold(SMALL)
    rig.hold("gpu-1", config=MPS)
    before = traces(rig)
    shutil.rmtree(tmp_path / "state")
    assert (traces(rig.start()), rig.warnings()) == (before, ["StateDamaged"] * 2)


def test_a_damaged_record_on_a_full_disk_is_guarded_at_once_and_written_later(rig):
    truncate(rig, ref := rig.hold("gpu-1"))
    rig.fail("state.write", DISK_FULL)
    with pytest.raises(Refusal, match="DeviceHeld"):
        rig.start().hold("gpu-1")
    rig.mend()
    rig.reconcile()
    assert [record.claim for record in rig.checkpoints()] == [ref]


def test_with_its_spec_gone_too_a_damaged_records_partition_is_left_to_the_administrator(rig):
    truncate(rig, ref := rig.hold(SMALL))
    rig.cdi.delete(*rig.cdi.names())
    rig.start().unprepare(ref)
    (event,) = rig.events()
    assert (len(instances(rig)), "had a partition made, undo it" in event["message"]) == (1, True)


def test_a_lease_of_an_earlier_boot_never_returns_to_a_gpu_that_a_claim_has_since():
    rig = Rig("t4").configure("{version: v1, flags: {migStrategy: none}}").start()
    rig.fail("state.delete", IO_ERROR, lambda name: name == "boot-1")
    rig.configure("version: v1").reboot()
    for _ in range(3):
        rig.reconcile()
    ref = rig.hold("gpu-0")
    rig.mend()
    assert [record.claim for record in rig.start().checkpoints()] == [ref]
