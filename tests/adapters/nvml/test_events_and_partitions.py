"""What only the real adapter can meet in Xids and MIG: a replaced child, stale handles, missing nodes."""

import os
import signal

import pytest

from core.errors import GpuCallFailed, Unreachable
from core.model.gpu import HealthReadings, MigPlacement, Xid
from gpudra.backends import simulated_gpus
from tests.support.nvml.device_nodes import needs_root, numbers
from tests.support.nvml.standin import Status
from tests.support.nvml.standin.kernel_files import CAPS_MAJOR


def test_xids_are_heard_again_after_the_child_dies_or_a_wait_fails(host):
    gpus = host.gpus()
    (gpu,) = gpus.discover().gpus
    (child,) = host.driver.clients()
    host.driver.fail("EventSetWait_v2", Status.GPU_IS_LOST)

    os.kill(child, signal.SIGKILL)
    gpus.discover()
    host.machine.xid("0", 48)
    assert not gpus.xids(0.1)
    host.driver.mend()

    assert gpus.xids(20) == [Xid(gpu.uuid, 48)]


def test_a_driver_without_events_or_health_queries_leaves_gpus_usable(make_host):
    host = make_host("h100")
    for call in [
        "EventSetCreate",
        "GetFieldValues",
        "GetTotalEccErrors",
        "GetRemappedRows",
        "GetTotalEnergyConsumption",
    ]:
        host.driver.fail(call, Status.FUNCTION_NOT_FOUND)
    gpus = host.gpus()

    (gpu,) = gpus.discover().gpus

    assert (gpu.monitored, gpus.health_readings(gpu.uuid)) == (False, HealthReadings(persistence_mode=True))


def test_driver_550_does_not_say_whether_a_gpu_needs_a_reset_through_either_adapter(make_host):
    host = make_host("h100")
    host.machine.load_driver("550.163.01")
    host.install("550.163.01")
    host.machine.xid("0", 48)

    for gpus in host.gpus(), simulated_gpus(host.machine):
        health_readings = gpus.health_readings(gpus.discover().gpus[0].uuid)
        assert (health_readings.needs_reset, health_readings.uncorrected_errors) == (None, 1)


def test_a_gpu_that_fails_every_query_has_not_answered(make_host):
    host = make_host("h100")
    gpus = host.gpus()
    (gpu,) = gpus.discover().gpus
    for query in "FieldValues", "TotalEccErrors", "RemappedRows", "TotalEnergyConsumption", "ComputeMode":
        host.driver.fail(f"Get{query}", Status.UNKNOWN)

    with pytest.raises(GpuCallFailed):
        gpus.health_readings(gpu.uuid)


def test_a_partition_destroyed_during_a_survey_is_no_fault(make_host, monkeypatch):
    host = make_host("h100@mig=3g.40gb/2g.20gb")
    answer = host.driver._answer

    def destroy_one_first(call, *args):
        if call.name == "GpuInstanceGetInfo":
            host.machine.partition("0", ["3g.40gb"])
        return answer(call, *args)

    monkeypatch.setattr(host.driver, "_answer", destroy_one_first)
    (gpu,) = host.gpus().discover().gpus

    assert (gpu.mig_fault, [str(p.placement) for p in gpu.partitions]) == (None, ["3g.40gb at slice 0"])


def test_the_widest_compute_profile_that_can_be_made_fills_a_partition(make_host, monkeypatch):
    host = make_host("h100@mig")
    gpus, answer, tried = host.gpus(), host.driver._answer, []
    (gpu,) = gpus.discover().gpus

    def watch(call, handle, args):
        if call.name == "GpuInstanceCreateComputeInstance":
            tried.append(int(args[0]))
        return answer(call, handle, args)

    monkeypatch.setattr(host.driver, "_answer", watch)
    for profile in gpu.mig_profiles:
        if profile.name in ("1g.20gb", "7g.80gb"):
            gpus.create_partition(gpu.uuid, MigPlacement(profile, 0))
            gpus.destroy_partition(gpu.uuid, MigPlacement(profile, 0))

    assert tried == [7, 8, 4]


@needs_root
def test_capability_nodes_are_made_for_a_new_partition_or_else_it_is_refused(make_host):
    host = make_host("h100")
    host.machine.partition("0", ["7g.80gb"])
    gpus = host.gpus()
    (gpu,) = gpus.discover().gpus
    with pytest.raises(Unreachable, match="nvidia-cap3 does not exist"):
        gpus.partition_edits(gpu, gpu.partitions[0])
    host.driver.calls.clear()

    edits = host.gpus(create_device_nodes=True).partition_edits(gpu, gpu.partitions[0])

    made = [host.local(node.host_path) for node in edits.device_nodes[1:]]
    assert [(numbers(node), node.stat().st_mode & 0o777) for node in made] == [
        ((CAPS_MAJOR, minor), 0o444) for minor in (3, 4)
    ]
    assert not host.driver.calls
    (host.proc / "driver/nvidia-caps/mig-minors").unlink()
    with pytest.raises(Unreachable, match="does not list gpu0/gi0"):
        gpus.partition_edits(gpu, gpu.partitions[0])
