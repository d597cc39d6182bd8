"""A node that cannot write offers nothing, says so and recovers by itself. Its pods can end meanwhile."""

import errno
import os
from types import SimpleNamespace

import pytest

from adapters.disk.directory import DiskDirectory
from adapters.k8s.api import CLAIM
from core.errors import Code, Refusal, Unreachable
from core.model.node_status import NodeReport, Readiness
from gpudra.node_agent.connections import require_writable
from tests.support.diagnostics.installation import Cluster
from tests.support.interruptions import MPS, SMALL, mig_rig, sweep, traces
from tests.support.simulated_node import DISK_FULL, DISK_WRITES, Rig, time_slicing

IO_ERROR = Unreachable(Code.DISK_FAILED, "Input/output error", "Check the disk")


def break_disk(rig, *calls):
    """Nothing shows this fault but these calls themselves."""

    def refuse(call, _):
        if call in calls:
            raise IO_ERROR

    rig.before = refuse


def wait(rig, seconds=5):
    rig.clock.advance(seconds)
    rig.reconcile()


def report(rig):
    return rig.services.status_builder.report(NodeReport("0.1.0", Readiness.NOT_READY))


@pytest.mark.parametrize("call", ["state.write", "cdi.write"])
def test_a_full_disk_withholds_every_device_before_any_pod_meets_it(call):
    rig = Rig().start()
    rig.fail(call, DISK_FULL)
    wait(rig)
    assert (rig.offered(), rig.warnings()) == ({}, ["DiskFailed"])
    assert (report(rig).readiness, report(rig).problems) == (Readiness.NOT_READY, (DISK_FULL.problem,))
    (cluster := Cluster()).add_node("node", report(rig))
    assert "reports fail DiskFailed node" in cluster.findings()
    rig.mend()
    wait(rig, 1)
    assert (list(rig.offered()), report(rig).readiness) == (["gpu-0", "gpu-1"], Readiness.READY)


@pytest.mark.parametrize("call", DISK_WRITES)
def test_one_failed_write_withholds_every_device_until_a_real_write_works(call):
    rig = Rig().start()
    ref, files = rig.claim("gpu-0"), (rig.checkpoint_directory().names(), rig.cdi.names())
    break_disk(rig, call)
    if call.endswith("write"):
        with pytest.raises(Unreachable, match="DiskFailed"):
            rig.prepare(ref)
    else:
        rig.prepare(ref)
        rig.unprepare(ref)
    for seconds in 5, 600:
        wait(rig, seconds)
        assert (rig.offered(), report(rig).readiness) == ({}, Readiness.NOT_READY)
    rig.mend()
    wait(rig)
    assert list(rig.offered()) == ["gpu-0", "gpu-1"]
    assert (rig.checkpoint_directory().names(), rig.cdi.names()) == files


@pytest.mark.parametrize("directory", ["state", "cdi"])
def test_a_fault_that_only_a_write_shows_is_found_within_a_minute_with_no_pod(directory):
    rig = Rig().start()
    rig.fail(f"{directory}.probe", IO_ERROR, lambda size_bytes: size_bytes > 0)
    wait(rig, 60)
    assert rig.offered() == {}


def test_a_healthy_node_tries_a_write_once_a_minute_and_changes_no_file():
    rig = Rig().start()
    rig.calls.clear()
    for _ in range(24):
        wait(rig, 4)
    assert (len(rig.made("state.probe")), len(rig.made("cdi.probe")), rig.made(*DISK_WRITES)) == (2, 2, [])


def test_a_probe_leaves_the_directory_as_it_was_and_fails_as_a_write_would(tmp_path):
    os.utime(tmp_path, ns=(0, 0))
    for directory in tmp_path, tmp_path / "not/yet":
        DiskDirectory(directory).probe(1024)
    assert (list(tmp_path.iterdir()), tmp_path.stat().st_mtime_ns) == ([], 0)
    (tmp_path / "file").touch()
    with pytest.raises(Unreachable, match=f"file/cdi cannot be written: {os.strerror(errno.ENOTDIR)}"):
        DiskDirectory(tmp_path / "file/cdi").probe(1024)


SIGNS = {
    "a few bytes left": ({"f_bfree": 1, "f_bavail": 1}, "its file system is full"),
    "one inode left": ({"f_ffree": 1, "f_favail": 1}, "its file system is full"),
    "read-only": ({"f_flag": os.ST_RDONLY}, "its file system is read-only"),
}


@pytest.mark.parametrize("where", ["state", "state/claims", "cdi"])
@pytest.mark.parametrize("sign", SIGNS)
def test_what_the_file_system_tells_is_seen_in_each_directory(tmp_path, monkeypatch, where, sign):
    for name in "state/claims", "cdi":
        (tmp_path / name).mkdir(parents=True)
    require_writable(tmp_path / "state", tmp_path / "cdi")
    real, (fields, why) = os.statvfs, SIGNS[sign]
    roomy = dict.fromkeys(["f_blocks", "f_bfree", "f_bavail", "f_files", "f_ffree", "f_favail"], 10**6)
    told = SimpleNamespace(**{**roomy, "f_frsize": 4096, "f_flag": 0, **fields})
    monkeypatch.setattr(os, "statvfs", lambda path: told if path == tmp_path / where else real(path))
    with pytest.raises(Unreachable, match=f"{where}.* cannot be written: {why}"):
        require_writable(tmp_path / "state", tmp_path / "cdi")


READ_ONLY = {
    "records": ("state.write", "state.delete"),
    "specs": ("cdi.write", "cdi.delete"),
    "both": DISK_WRITES,
}


def end_pods_on_a_read_only_disk(calls):
    rig = mig_rig()
    clean = traces(rig)
    refs = rig.hold(SMALL, config=MPS), rig.hold("gpu-1", config=[time_slicing("Long")])
    break_disk(rig, *calls)
    for ref in refs:
        rig.unprepare(ref)
        rig.api.delete(CLAIM, ref.name, ref.namespace)
    assert traces(rig)[:2] == clean[:2]
    return rig, clean


@pytest.mark.parametrize("calls", READ_ONLY.values(), ids=READ_ONLY)
def test_a_pod_ends_and_its_gpu_is_put_back_and_the_files_go_once_they_can(calls):
    rig, clean = end_pods_on_a_read_only_disk(calls)
    rig.mend()
    rig.reconcile()
    assert (traces(rig), rig.checkpoint_directory().names()) == (clean, [])


@pytest.mark.parametrize("mended_first", [False, True])
@pytest.mark.parametrize("directory", ["records", "specs"])
def test_the_next_agent_does_not_take_the_leftovers_for_live_claims(directory, mended_first):
    rig, clean = end_pods_on_a_read_only_disk(READ_ONLY[directory])
    if mended_first:
        rig.mend()
    assert (traces(rig.start())[:2], rig.made("mps.start", "gpus.create_partition")) == (clean[:2], [])
    rig.mend()
    rig.reconcile()
    assert (traces(rig), rig.checkpoint_directory().names()) == (clean, [])


def test_where_nothing_could_be_written_the_next_agent_guards_the_devices_until_its_sweep():
    rig, clean = end_pods_on_a_read_only_disk(READ_ONLY["both"])
    rig.mend()
    with pytest.raises(Refusal, match="DeviceHeld"):
        rig.start().hold(SMALL)
    sweep(rig, times=2)
    assert traces(rig) == clean


@pytest.mark.parametrize("call", ["state.delete", "cdi.delete"])
def test_a_device_goes_to_no_new_holder_while_a_file_still_names_the_last(call):
    rig = mig_rig()
    ref = rig.hold(SMALL, config=MPS)
    rig.fail(call, IO_ERROR, lambda name: name.endswith(f"{ref.uid}.json"))
    rig.unprepare(ref)
    with pytest.raises(Unreachable, match="DiskFailed"):
        rig.hold(SMALL)
    rig.mend()
    heir = rig.hold(SMALL)
    running = traces(rig)
    assert (traces(rig.start()), rig.specs()) == (running, [heir.uid])


def test_a_claim_that_is_prepared_again_keeps_the_spec_that_replaces_its_leftover():
    rig = mig_rig()
    ref = rig.hold("gpu-1")
    break_disk(rig, "cdi.delete")
    rig.unprepare(ref)
    rig.start().prepare(ref)
    rig.mend()
    rig.reconcile()
    assert rig.specs() == [ref.uid]
    assert [record.claim for record in rig.start().checkpoints()] == [ref]
