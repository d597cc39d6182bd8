"""The checkpoint store, the file of GPUs and the CDI specs, in real directories."""

import errno
import json
import os

import pytest

from adapters.disk.directory import DiskDirectory
from core.errors import Code, Refusal, Unreachable
from core.model.checkpoint import ClaimCheckpoint, DeviceHold
from core.model.claim import ObjectRef
from tests.support.simulated_node import Rig, time_slicing


def edited(**fields):
    return lambda content: json.dumps({**json.loads(content), **fields}).encode()


DAMAGE = {
    "empty": lambda content: b"",
    "cut short": lambda content: content[:-9],
    "zeroed": lambda content: bytes(len(content)),
    "not text": lambda content: b"\xff" + content,
    "a list": lambda content: b"[]",
    "no fields": lambda content: b"{}",
    "endlessly nested": lambda content: b"[" * 100_000,
    "wrong types": edited(holds=[{"device": 1}], names=[]),
}
RECORD_DAMAGE = {**DAMAGE, "another claim's": edited(claim={"namespace": "a", "name": "b", "uid": "c"})}
GPUS_DAMAGE = {
    **DAMAGE,
    "one name for two GPUs": edited(names={"GPU-a": "gpu-0", "GPU-b": "gpu-0"}),
    "an invalid name": edited(names={"GPU-a": "GPU 0"}),
}


@pytest.fixture
def rig(tmp_path):
    return Rig(state=DiskDirectory(tmp_path / "state"), cdi=DiskDirectory(tmp_path / "cdi")).start()


def rewrite(directory, name, change):
    (file,) = directory.rglob(name)
    file.write_bytes(content := change(file.read_bytes()))
    return content


@pytest.mark.parametrize("damage", RECORD_DAMAGE.values(), ids=RECORD_DAMAGE)
def test_a_damaged_record_is_set_aside_and_its_claim_keeps_its_gpu(rig, tmp_path, damage):
    hurt, sound = rig.hold("gpu-0"), rig.hold("gpu-1", config=[time_slicing("Long")])
    content = rewrite(tmp_path / "state", f"{hurt.uid}.json", damage)
    assert rig.start().warnings() == ["StateDamaged"]
    assert [file.read_bytes() for file in tmp_path.rglob("*.damaged")] == [content]
    with pytest.raises(Refusal, match="DeviceHeld"):
        rig.hold("gpu-0")
    rig.unprepare(hurt)
    rig.unprepare(sound)
    assert (rig.time_slices(), rig.checkpoints(), rig.specs()) == (["Default", "Default"], [], [])


@pytest.mark.parametrize("damage", GPUS_DAMAGE.values(), ids=GPUS_DAMAGE)
def test_a_damaged_file_of_gpus_is_set_aside_and_learnt_again(rig, tmp_path, damage):
    offered = rig.offered()
    content = rewrite(tmp_path, "cards.json", damage)
    assert (rig.start().offered(), rig.warnings()) == (offered, ["StateDamaged"])
    assert (tmp_path / "state/cards.json.damaged").read_bytes() == content


def test_a_reboot_clears_our_files_even_damaged_and_nobody_elses(rig, tmp_path):
    rewrite(tmp_path / "state", f"{rig.hold('gpu-0').uid}.json", DAMAGE["zeroed"])
    (tmp_path / "cdi/nvidia.json").write_text("{}")
    assert (rig.reboot().warnings(), rig.checkpoints(), rig.cdi.names()) == ([], [], ["nvidia.json"])


def test_a_name_is_not_published_until_it_is_stored():
    rig = Rig()
    rig.fail("state.write", Unreachable(Code.DISK_FAILED, "The disk is full", "Free some space"))
    assert (rig.start().offered(), set(rig.warnings())) == ({}, {"DiskFailed"})
    rig.mend()
    rig.reconcile()
    assert list(rig.offered()) == ["gpu-0", "gpu-1"]


def test_a_uid_cannot_name_a_file_outside_the_checkpoint_store(rig, tmp_path):
    record = ClaimCheckpoint(ObjectRef("default", "odd", "../../cards"), (DeviceHold("gpu-0", rig.uuid(0)),))
    rig.services.checkpoint_store.write(record)
    assert rig.checkpoints() == [record]
    rig.start().unprepare(record.claim)
    assert (rig.checkpoints(), (tmp_path / "state/cards.json").exists()) == ([], True)


def refusing(number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    return refuse


def test_a_write_that_fails_leaves_the_old_file_and_no_draft(tmp_path, monkeypatch):
    directory = DiskDirectory(tmp_path)
    directory.write("file", b"old")
    monkeypatch.setattr(os, "fsync", refusing(errno.ENOSPC))
    with pytest.raises(Unreachable, match="file cannot be written: No space left"):
        directory.write("file", b"new", durable=True)
    assert (directory.names(), directory.read("file")) == (["file"], b"old")


def test_a_read_only_directory_fails_only_the_deletion_of_what_is_there(tmp_path, monkeypatch):
    directory = DiskDirectory(tmp_path)
    directory.write("there", b"")
    monkeypatch.setattr(os, "unlink", refusing(errno.EROFS))
    directory.delete("absent")
    with pytest.raises(Unreachable, match="there cannot be deleted: Read-only"):
        directory.delete("there")
