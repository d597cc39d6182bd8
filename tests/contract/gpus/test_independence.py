"""The GPU port's contract for a GPU that hangs or is busy: it delays no other. It needs simulated GPUs."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from core.errors import GpuCallFailed
from core.model.gpu import ComputeMode, Xid
from tests.support.cluster.waiting import wait_for
from tests.support.gpu_back_ends import SIMULATED, build_rig
from tests.support.gpu_calls import at, heard, opened
from tests.support.nvml.standin import needs_isolation

pytestmark = needs_isolation


@pytest.fixture(params=SIMULATED)
def build(request, tmp_path):
    """What is at stake is the adapters' own waiting, to which NVIDIA's library adds nothing."""
    with ExitStack() as cleanup:
        yield lambda gpus: build_rig(request.param, gpus, tmp_path, cleanup)


def hang(rig, gpu, call):
    """Returns what tells how many calls have met the fault."""
    rig.machine.fail(gpu, call, "hang", times=1000)
    return lambda: 1000 - next(it.times for it in rig.machine.gpu(gpu).faults if it.call == call)


def test_while_a_survey_and_a_call_hang_on_one_gpu_everything_else_goes_on(build):
    rig = build("t4,h100@mig=3g.40gb")
    gpus, hung, gpu = opened(rig)
    driver, met = gpus.discover().driver, hang(rig, "0", "all")

    with ThreadPoolExecutor() as threads:
        waiting = [threads.submit(gpus.discover), threads.submit(gpus.health_readings, hung.uuid)]
        wait_for(lambda: met() == 2, "both to hang", interval=0.01)
        rig.machine.xid("1", 31)
        assert heard(gpus, 1) == [Xid(gpu.uuid, 31)]
        assert gpus.any_installed()
        assert gpus.driver_edits(driver).mounts
        assert gpus.partition_edits(gpu, gpu.partitions[0]).device_nodes
        gpus.create_partition(gpu.uuid, at(gpu, "1g.10gb", 6))
        gpus.keep_released([gpu.uuid])
        gpus.keep_released([])
        assert len(gpus.describe(gpu.uuid).partitions) == 2
        assert not any(it.done() for it in waiting)
        rig.machine.mend("0")


def test_a_first_call_about_one_gpu_does_not_wait_for_another_to_open(build):
    rig = build("t4:2")
    gpus = rig.open()
    rig.machine.fail("0", "open", "stall", seconds=12)

    assert gpus.compute_mode(rig.machine.gpu("1").hardware.uuid) is ComputeMode.DEFAULT

    rig.machine.reset("0")  # Refused if the call has waited until this GPU was open.


def test_a_survey_waits_for_two_hung_gpus_at_once(build):
    rig = build("t4:2")
    gpus, *cards = opened(rig)
    first, second = (hang(rig, gpu, "compute-mode") for gpu in "01")

    with ThreadPoolExecutor() as threads:
        survey = threads.submit(gpus.discover)
        wait_for(lambda: first() and second(), "both to be asked", interval=0.01)
        for gpu in "01":
            rig.machine.mend(gpu)

    assert list(survey.result().gpus) == cards


def test_a_gpu_that_is_busy_with_a_long_switch_of_mig_mode_is_neither_awaited_nor_faulty(build):
    rig = build("h100")
    gpus = rig.open(impatient=True)
    rig.machine.deadline_seconds = 1
    (gpu,) = gpus.discover().gpus
    switching = hang(rig, "0", "set-mig-mode")

    with ThreadPoolExecutor() as threads:
        switch = threads.submit(gpus.set_mig_mode, gpu.uuid, True)
        wait_for(switching, "the switch to begin", interval=0.01)
        queried = hang(rig, "0", "compute-mode")  # Queries wait behind the switch.
        assert (gpus.discover().gpus, queried()) == ((gpu,), 0)
        with pytest.raises(GpuCallFailed, match="busy with a change"):
            gpus.compute_mode(gpu.uuid)
        assert gpus.discover().gpus == (gpu,)
        rig.machine.mend("0")

    assert switch.result() is None
    assert gpus.describe(gpu.uuid).mig_enabled
