"""Files of other releases. Those in format_1/ were written by the first, and must never be edited."""

import json
import shutil
from pathlib import Path

import pytest

from adapters.disk.cdi import CdiDirectory
from adapters.disk.checkpoint import FileCheckpointStore
from adapters.disk.directory import DiskDirectory
from adapters.disk.state_files import JsonKnownGpuStore
from adapters.fake_gpu.machine import SimulatedMachine
from adapters.fake_gpu.store import DiskStore
from adapters.k8s.api import CLAIM
from core.model.checkpoint import (
    ClaimCheckpoint,
    DeviceHold,
    MigMode,
    MpsDaemonConfig,
    MpsLimits,
    SettingChange,
    TimeSliceProbe,
)
from core.model.claim import ObjectRef
from core.model.gpu import ComputeMode, TimeSlice
from tests.support.interruptions import MPS, SMALL, mig_rig, traces
from tests.support.paths import REPOSITORY
from tests.support.simulated_node import time_slicing

H100, T4 = "GPU-20c948fa-9ace-5ab4-8031-b07f730609f9", "GPU-60e76a62-db11-5fcb-a3e5-03e9c288cc45"
LEASED = "GPU-1093e317-1986-5a5e-a949-32d1884a37f9"
UID = "00000000-0000-4000-8000-00000000000{}".format
PARTITION = DeviceHold(
    SMALL,
    H100,
    changes=(SettingChange(MigMode.ON, MigMode.OFF),),
    memory_slices=range(1),
    created_on_demand=True,
    mps=MpsDaemonConfig(f"{UID(2)}-0", False, MpsLimits(40, 2 * 1024**3)),
)
TUNED = DeviceHold(
    "gpu-1",
    T4,
    changes=(
        SettingChange(TimeSlice.LONG, TimeSlice.DEFAULT),
        SettingChange(ComputeMode.DEFAULT, ComputeMode.DEFAULT),
    ),
)
LEASE = DeviceHold(
    "gpu-2",
    LEASED,
    changes=(SettingChange(ComputeMode.EXCLUSIVE_PROCESS, ComputeMode.DEFAULT),),
    shared=True,
    resource="nvidia.com/gpu",
    mps=MpsDaemonConfig("shared-gpu-2", True, MpsLimits(50, 7680 * 1024**2)),
)
RECORDS = [
    ClaimCheckpoint(
        ObjectRef("default", "claim-0", UID(2)),
        (PARTITION,),
        (ObjectRef("default", "trainer", "uid-trainer"),),
    ),
    ClaimCheckpoint(
        ObjectRef("default", "claim-1", UID(3)), (TUNED,), (ObjectRef("default", "notebook", "uid-notebook"),)
    ),
    ClaimCheckpoint(ObjectRef("", f"device-plugin-{LEASED}", f"device-plugin-{LEASED}"), (LEASE,)),
]


@pytest.fixture
def directory(tmp_path):
    return Path(shutil.copytree(REPOSITORY / "tests/contract/formats/format_1/state", tmp_path / "state"))


def keys_of(value, above=""):
    """Every value in a document, by its path."""
    if not isinstance(value, dict | list):
        return {above: value}
    inner = value.items() if isinstance(value, dict) else enumerate(value)
    return {path: leaf for key, it in inner for path, leaf in keys_of(it, f"{above}/{key}").items()}


def contents(directory):
    return keys_of(
        {
            str(file.relative_to(directory)): json.loads(file.read_bytes())
            for file in directory.rglob("*.json")
        }
    )


def test_a_checkpoint_store_of_format_1_opens_whole(directory):
    assert FileCheckpointStore(DiskDirectory(directory), "boot-1").load() == (RECORDS, [])
    assert CdiDirectory(DiskDirectory(directory / "cdi"), "boot-1").checkpoint(UID(2)) == RECORDS[0]


def test_a_file_of_gpus_of_format_1_opens_whole(directory):
    known = JsonKnownGpuStore(DiskDirectory(directory)).load()
    assert [known.names[uuid] for uuid in (H100, T4, LEASED)] == ["gpu-0", "gpu-1", "gpu-2"]
    assert (len(known.probes), known.probes[T4]) == (3, TimeSliceProbe("Tesla T4", "580.95.05", True))


def test_simulated_gpus_of_format_1_open_whole(directory):
    state = SimulatedMachine(DiskStore(directory / "fake-gpu"), lambda: "boot-1").state()
    carved, tuned, shared, faulty = state.gpus
    assert [(it.profile, bool(it.partition.uuid)) for it in carved.mig_instances] == [("1g.10gb", True)]
    assert tuned.settings.time_slice is TimeSlice.LONG
    assert shared.settings.compute_mode is ComputeMode.EXCLUSIVE_PROCESS
    assert (list(map(str, faulty.faults)), state.xids[0].number) == (["set-time-slice: error (2 left)"], 13)


def test_this_release_writes_all_that_format_1_has(directory, tmp_path):
    """So that the first release can still read what this one leaves."""
    old, new = DiskDirectory(directory), DiskDirectory(tmp_path / "new")
    for record in RECORDS:
        FileCheckpointStore(new, "boot-1").write(record)
    JsonKnownGpuStore(new).save(JsonKnownGpuStore(old).load())
    with (store := DiskStore(tmp_path / "new/fake-gpu")).locked():
        store.save(DiskStore(directory / "fake-gpu").load())
    due = {path: it for path, it in contents(directory).items() if not path.startswith("/cdi/")}
    assert due.items() <= contents(tmp_path / "new").items()


def from_newer_release(value):
    if isinstance(value, list):
        return list(map(from_newer_release, value))
    if not isinstance(value, dict):
        return value
    return {key: from_newer_release(it) for key, it in value.items()} | {"addedLater": {"wanted": 1}}


def test_after_an_upgrade_and_back_pods_are_undisturbed_and_what_the_newer_release_wrote_is_kept():
    rig = mig_rig()
    clean, refs = traces(rig), [rig.hold(SMALL, config=MPS), rig.hold("gpu-1", config=[time_slicing("Long")])]
    running, checkpoint_store = traces(rig), rig.checkpoint_directory()
    newer = {
        name: from_newer_release(json.loads(checkpoint_store.read(name))) for name in checkpoint_store.names()
    }
    for name, document in newer.items():
        checkpoint_store.write(name, json.dumps(document | {"version": 2}).encode())
    assert (traces(rig.start()), rig.warnings()) == (running, [])

    pod = {"resource": "pods", "name": "second", "uid": "uid-second"}
    for ref in refs:
        rig.api.patch(CLAIM, ref.name, ref.namespace, {"status": {"reservedFor": [pod]}})
        rig.prepare(ref)
        rewritten = json.loads(checkpoint_store.read(f"{ref.uid}.json"))
        assert rewritten["pods"][0]["name"] == "second"
        assert rewritten | {"pods": []} == newer[f"{ref.uid}.json"]
        rig.unprepare(ref)
    assert traces(rig) == clean


def test_a_newer_releases_section_in_the_file_of_gpus_is_kept(directory):
    document = json.loads((directory / "cards.json").read_bytes()) | {"addedLater": [1]}
    (directory / "cards.json").write_text(json.dumps(document | {"version": 2}))
    file = JsonKnownGpuStore(DiskDirectory(directory))
    file.save(file.load())
    assert json.loads((directory / "cards.json").read_bytes()) == document
