"""The GPU port's contract for describing one card. It needs simulated cards."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from core.errors import DriverUnavailable, GpuCallFailed, GpuLost, Refusal
from core.model.gpu import Xid
from tests.support.cluster.waiting import wait_for
from tests.support.gpu_calls import PATIENCE, at, heard, opened
from tests.support.nvml.standin import needs_isolation


def test_a_card_is_described_afresh_and_as_a_survey_lists_it(build):
    rig = build("t4,h100")
    gpus, t4, whole = opened(rig)
    assert [gpus.describe(card.uuid) for card in (t4, whole)] == [t4, whole]

    gpus.set_mig_mode(whole.uuid, True)
    switched = gpus.describe(whole.uuid)
    partition = gpus.create_partition(whole.uuid, at(switched, "3g.40gb", 4))
    assert (switched.index, switched.mig_enabled, switched.partitions) == (1, True, ())
    assert gpus.describe(whole.uuid).partitions == (partition,)

    rig.machine.partition("1", [])
    described = gpus.describe(whole.uuid)
    assert (described.partitions, described) == ((), gpus.survey().cards[1])


@needs_isolation
def test_describing_attaches_a_card_only_once_it_is_no_longer_let_go_of(build):
    rig = build("t4:2")
    gpus, _, card = opened(rig)
    epoch = gpus.survey().driver.epoch

    gpus.let_go([card.uuid])
    assert gpus.describe(card.uuid) == card
    rig.machine.reset("1", PATIENCE)

    gpus.let_go([])
    assert gpus.describe(card.uuid) == card
    rig.machine.xid("1", 31)
    assert heard(gpus, 1) == [Xid(card.uuid, 31)]
    with pytest.raises(Refusal, match="In use by another client"):
        rig.machine.reset("1")
    assert gpus.survey().driver.epoch != epoch


@needs_isolation
def test_describing_a_card_asks_no_other_and_waits_for_no_survey(build):
    rig = build("t4:2")
    gpus, _, card = opened(rig)
    rig.machine.fail("0", "compute-mode", "hang", times=2)

    assert gpus.describe(card.uuid) == card
    assert rig.machine.card("0").faults[0].times == 2

    with ThreadPoolExecutor() as threads:
        survey = threads.submit(gpus.survey)
        wait_for(lambda: rig.machine.card("0").faults[0].times == 1, "the survey to hang", interval=0.01)
        assert gpus.describe(card.uuid) == card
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
