"""The GPU port's contract for describing one GPU. It needs simulated GPUs."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from core.errors import DriverUnavailable, GpuCallFailed, GpuLost, Refusal
from core.model.gpu import Xid
from tests.support.cluster.waiting import wait_for
from tests.support.gpu_calls import PATIENCE, at, heard, opened
from tests.support.nvml.standin import needs_isolation


def test_a_gpu_is_described_afresh_and_as_a_survey_lists_it(build):
    rig = build("t4,h100")
    gpus, t4, whole = opened(rig)
    assert [gpus.describe(gpu.uuid) for gpu in (t4, whole)] == [t4, whole]

    gpus.set_mig_mode(whole.uuid, True)
    switched = gpus.describe(whole.uuid)
    partition = gpus.create_partition(whole.uuid, at(switched, "3g.40gb", 4))
    assert (switched.index, switched.mig_enabled, switched.partitions) == (1, True, ())
    assert gpus.describe(whole.uuid).partitions == (partition,)

    rig.machine.partition("1", [])
    described = gpus.describe(whole.uuid)
    assert (described.partitions, described) == ((), gpus.discover().gpus[1])


@needs_isolation
def test_describing_attaches_a_gpu_only_once_it_is_no_longer_let_go_of(build):
    rig = build("t4:2")
    gpus, _, gpu = opened(rig)
    epoch = gpus.discover().driver.epoch

    gpus.keep_released([gpu.uuid])
    assert gpus.describe(gpu.uuid) == gpu
    rig.machine.reset("1", PATIENCE)

    gpus.keep_released([])
    assert gpus.describe(gpu.uuid) == gpu
    rig.machine.xid("1", 31)
    assert heard(gpus, 1) == [Xid(gpu.uuid, 31)]
    with pytest.raises(Refusal, match="In use by another client"):
        rig.machine.reset("1")
    assert gpus.discover().driver.epoch != epoch


@needs_isolation
def test_describing_a_gpu_asks_no_other_and_waits_for_no_survey(build):
    rig = build("t4:2")
    gpus, _, gpu = opened(rig)
    rig.machine.fail("0", "compute-mode", "hang", times=2)

    assert gpus.describe(gpu.uuid) == gpu
    assert rig.machine.gpu("0").faults[0].times == 2

    with ThreadPoolExecutor() as threads:
        survey = threads.submit(gpus.discover)
        wait_for(lambda: rig.machine.gpu("0").faults[0].times == 1, "the survey to hang", interval=0.01)
        assert gpus.describe(gpu.uuid) == gpu
        assert not survey.done()
        rig.machine.mend("0")


def test_describing_raises_as_other_calls_do(build):
    rig = build("t4:3")
    gpus, lost, failing, sound = opened(rig)
    rig.machine.lose("0")
    rig.machine.fail("1", "all", "not-supported")

    for uuid, error in (lost.uuid, GpuLost), (failing.uuid, GpuCallFailed), ("GPU-elsewhere", GpuLost):
        with pytest.raises(error):
            gpus.describe(uuid)
    assert gpus.describe(sound.uuid) == sound

    gpus.pause()
    with pytest.raises(DriverUnavailable):
        gpus.describe(sound.uuid)
