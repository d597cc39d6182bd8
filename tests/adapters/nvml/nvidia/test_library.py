"""These tests pin the behaviour of NVIDIA's real programs that docs/reference/real-gpus.md cites."""

from dataclasses import replace

import pytest

from adapters.fake_gpu.models import MODELS
from adapters.fake_gpu.spec import GpuSpec
from core.errors import Refusal
from core.model.gpu import TimeSlice
from tests.support.cluster import wait_for
from tests.support.nvidia.client import client

pytestmark = pytest.mark.nvidia

START = "nvmlInitWithFlags(1)"
FIRST_GPU = "(gpu := nvmlDeviceGetHandleByIndex(0))"
UUIDS = "[nvmlDeviceGetUUID(nvmlDeviceGetHandleByIndex(index)) for index in range(nvmlDeviceGetCount())]"
OWN_PID_NAMESPACE = ("unshare", "--pid", "--fork", "--kill-child")
NO_CAPABILITIES = ("setpriv", "--bounding-set=-all", "--inh-caps=-all")


def uuids(host, *indexes):
    return [host.machine.state().named(str(index)).hardware.uuid for index in indexes]


def test_starting_nvml_opens_every_gpu_and_so_blocks_a_reset_until_the_process_ends(host_with):
    host = host_with("t4:2")

    with client(host) as ask:
        ask(START)
        assert host.holders() == {node: {ask.pid} for node in ("nvidiactl", "nvidia0", "nvidia1")}
        with pytest.raises(Refusal, match="In use by another client"):
            host.machine.reset("1")

    assert host.holders() == {}
    host.machine.reset("1")


def test_a_gpu_that_will_not_open_is_left_out_in_silence_and_the_next_takes_its_index(host_with):
    host = host_with("t4:3")
    host.machine.fail("1", "open")

    with client(host) as ask:
        assert (ask(START), ask(UUIDS)) == (None, uuids(host, 0, 2))
        assert (
            ask(f"nvmlDeviceGetHandleByPciBusId({host.machine.gpu('1').hardware.pci_bus_id!r})") == "NotFound"
        )


def test_a_gpu_that_hangs_in_open_holds_up_the_start_of_nvml(host_with):
    host = host_with("t4:3")
    host.machine.fail("1", "open", "hang", times=1)

    with client(host) as ask:
        ask.send(START)
        wait_for(lambda: host.machine.gpu("1").faults[0].times == 0, "the open to hang", interval=0.01)
        assert set(host.holders()) == {"nvidiactl", "nvidia0"}
        host.machine.mend("1")
        assert (ask.receive(), ask(UUIDS)) == (None, uuids(host, 0, 1, 2))


def test_nvml_makes_a_missing_node_again_unless_the_modules_parameters_forbid_it(host_with):
    host = host_with("t4:2")
    parameters = host.proc / "driver/nvidia/params"

    for setting, seen in ("1", uuids(host, 0, 1)), ("0", uuids(host, 1)):
        parameters.write_text(parameters.read_text().replace("DeviceFiles: 1", f"DeviceFiles: {setting}"))
        (host.dev / "nvidia0").unlink()
        with client(host) as ask:
            assert (ask(START), ask(UUIDS)) == (None, seen)


@pytest.mark.parametrize(("persistence_mode", "to_a_newcomer"), [(True, "GpuIsLost"), (False, [])])
def test_a_lost_gpu_keeps_its_uuid_for_those_who_knew_it(host_with, persistence_mode, to_a_newcomer):
    host = host_with([GpuSpec(MODELS["t4"], persistence_mode=persistence_mode)])

    with client(host) as ask:
        ask(f"{START}, {FIRST_GPU}, nvmlDeviceGetUUID(gpu)")
        host.machine.lose("0")
        assert [ask("nvmlDeviceGetUUID(gpu)")] == uuids(host, 0)
        assert ask("nvmlDeviceGetComputeMode(gpu)") == "GpuIsLost"

    with client(host) as ask:
        assert (ask(START), ask(UUIDS)) == (None, to_a_newcomer)


def test_nvidia_smi_has_no_status_of_its_own_for_the_time_slice_of_a_lost_gpu(host_with):
    host = host_with("t4")
    host.machine.lose("0")

    result = host.run("nvidia-smi", "compute-policy", "-i", *uuids(host, 0), "-l", check=False)

    assert result.returncode == 255
    assert "GPU is lost" in result.stdout + result.stderr


def test_a_module_that_is_missing_or_of_another_version_is_told_apart(host_with):
    host = host_with("t4")
    version = host.machine.state().driver_version

    with client(host) as ask:
        host.machine.unload_driver()
        assert ask(START) == "DriverNotLoaded"
        host.machine.load_driver("560.35.03")
        assert ask(START) == "LibRmVersionMismatch"
        host.machine.load_driver(version)
        assert (ask(START), ask("nvmlSystemGetDriverVersion()")) == (None, version)


@pytest.mark.parametrize(("wrapper", "count"), [((), 2), (OWN_PID_NAMESPACE, 0)])
def test_processes_outside_the_callers_pid_namespace_are_hidden_but_their_memory_is_not(
    host_with, wrapper, count
):
    host = host_with("t4")
    host.machine.set_processes("0", 2)

    with client(host, wrapper) as ask:
        ask(f"{START}, {FIRST_GPU}")
        assert ask("len(nvmlDeviceGetComputeRunningProcesses_v3(gpu))") == count
        assert ask("nvmlDeviceGetMemoryInfo(gpu).used") == 600 * 2**20


def test_only_an_administrator_may_change_a_setting(host_with):
    host = host_with("t4")
    before, set_long = (
        host.machine.gpu("0").settings,
        ("nvidia-smi", "compute-policy", "--set-timeslice", "3"),
    )

    for command in set_long, ("nvidia-smi", "--compute-mode", "PROHIBITED"):
        assert host.run(*NO_CAPABILITIES, *command, check=False).returncode == 4
    host.run(*set_long)

    assert host.machine.gpu("0").settings == replace(before, time_slice=TimeSlice.LONG)


def test_each_xid_is_heard_once_and_names_its_partition(host_with):
    host = host_with("h100@mig=3g.40gb")
    wait = "(event := nvmlEventSetWait_v2(events, 10)).eventData, event.gpuInstanceId"

    with client(host) as ask:
        ask(f"{START}, {FIRST_GPU}, nvmlDeviceRegisterEvents(gpu, 8, events := nvmlEventSetCreate())")
        host.machine.xid("0", 94, instance_id=1)
        host.machine.xid("0", 48)

        assert [ask(wait) for _ in range(3)] == [[94, 1], [48, 0xFFFFFFFF], "Timeout"]
