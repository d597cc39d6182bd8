"""Each NVML process sees one GPU, and what happens where that cannot be arranged."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from adapters.nvml.errors import Deadlines
from core.errors import Code, GpuLost
from tests.support.cluster.waiting import wait_for
from tests.support.nvml.fixtures import MakeHost
from tests.support.nvml.standin import HANG, Host, needs_isolation
from tests.support.nvml.three_gpus import THREE_GPUS, held, tuned, uuid

pytestmark = needs_isolation


@pytest.fixture
def host(make_host: MakeHost) -> Host:
    return make_host(THREE_GPUS)


def test_each_gpu_has_a_process_that_sees_no_other_and_so_has_nvidia_smi(host: Host) -> None:
    gpus = tuned(host, Deadlines())
    (smi,) = (call.pid for call in host.driver.calls if call.name == "nvidia-smi")
    assert held(host) == [{0}, {1}, {2}]
    assert len(host.driver.clients()) == 3, "the process that asked after the driver has ended"
    assert smi not in host.driver.clients()

    host.driver.fail("nvidia-smi", HANG)
    with ThreadPoolExecutor() as threads:
        threads.submit(gpus.time_slice, uuid(host, 1))
        wait_for(
            lambda: host.driver.calls[-1].name == "nvidia-smi" and host.driver.calls[-1].pid != smi,
            "nvidia-smi",
        )
        process = Path(f"/proc/{host.driver.calls[-1].pid}")
        assert [node.name for node in process.glob("root/dev/nvidia[0-9]*")] == ["nvidia1"]
        assert gpus.pause()
    wait_for(lambda: not (process / "root").exists(), "nvidia-smi to end with the pause", interval=0.01)


def test_a_gpu_that_is_let_go_of_is_closed_and_no_other_process_is_disturbed(host: Host) -> None:
    gpus = tuned(host, Deadlines())
    others = {pid: cards for pid, cards in host.driver.clients().items() if cards != {0}}

    gpus.keep_released([uuid(host, 0)])

    assert host.driver.clients() == others
    gpus.discover()
    gpus.health_readings(uuid(host, 0))
    assert host.driver.clients() == others


def test_a_gpu_that_the_module_excludes_is_no_fault_and_is_never_opened(host: Host) -> None:
    with (host.proc / "driver/nvidia/gpus/0000:10:00.0/information").open("a") as information:
        information.write("GPU Excluded:\t Yes\n")

    survey = host.gpus().discover()

    assert [(gpu.index, gpu.minor) for gpu in survey.gpus] == [(0, 1), (1, 2)]
    assert (survey.faulty, [it for it in survey.warnings if it.code is Code.GPU_HIDDEN]) == ((), [])
    assert not [call for call in host.driver.calls if call.gpu == 0]


def test_a_gpu_whose_node_is_kept_from_this_container_is_left_out_with_a_warning(host: Host) -> None:
    (host.proc / "driver/nvidia/params").write_text("ModifyDeviceFiles: 0\n")
    only_gpu_1 = 'mount -t tmpfs none /dev && mknod /dev/nvidia1 c 195 1 && exec "$@"'

    survey = host.gpus(wrapper=["unshare", "--mount", "sh", "-c", only_gpu_1, "-"]).discover()

    assert ([(gpu.index, gpu.minor) for gpu in survey.gpus], survey.faulty) == ([(0, 1)], ())
    assert [it.cause for it in survey.warnings if it.code is Code.GPU_HIDDEN] == [
        f"The GPU at 0000:1{minor}:00.0 is left out, since gpudra may not open /dev/nvidia{minor}"
        for minor in (0, 2)
    ]


def test_without_the_privilege_to_hide_gpus_all_are_served_and_a_warning_says_what_is_lost(
    host: Host,
) -> None:
    gpus = host.gpus(wrapper=["setpriv", "--bounding-set=-sys_admin"])

    survey = gpus.discover()

    assert [gpu.index for gpu in survey.gpus] == [0, 1, 2]
    (warning,) = (it for it in survey.warnings if it.code is Code.GPUS_NOT_ISOLATED)
    assert "unshare: Operation not permitted" in warning.cause
    assert Code.GPUS_NOT_ISOLATED not in [it.code for it in host.gpus().discover().warnings]


def test_where_the_kernel_lists_no_gpus_one_is_never_taken_for_another(host: Host) -> None:
    gpus = host.gpus(proc_root=host.proc / "hidden")
    first, *others = gpus.discover().gpus
    gpus.keep_released([first.uuid])
    host.machine.fail("0", "open")

    with pytest.raises(GpuLost, match="given its index to another GPU"):
        gpus.health_readings(first.uuid)

    assert list(gpus.discover().gpus) == others
