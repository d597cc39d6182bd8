"""The child process: hangs, crashes, driver changes, and cards that come and go."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from adapters.fake_gpu.layout import CardSpec
from adapters.fake_gpu.models import MODELS
from adapters.fake_gpu.state import SimulatedCard
from adapters.nvml.child import Child
from adapters.nvml.deadlines import Deadlines
from adapters.nvml.gpus import NvmlGpus
from core.cards import ComputeMode, TimeSlice
from core.problems import Code, DriverUnavailable, GpuCallFailed
from tests.harness.waiting import wait_for

from .conftest import MakeHost
from .standin import CRASH, HANG, Host, Status

IMPATIENT = Deadlines(attach_seconds=1, card_seconds=1)
EAGER = Deadlines(retry_seconds=0.01)


@pytest.fixture
def host(make_host: MakeHost) -> Host:
    """Without persistence mode, so that a card left without a client for a moment forgets its settings."""
    return make_host([CardSpec(MODELS["t4"], persistence_mode=False)] * 3)


def uuid(host: Host, index: int) -> str:
    return host.machine.state().cards[index].hardware.uuid


def tuned(host: Host, deadlines: Deadlines) -> NvmlGpus:
    gpus = host.gpus(deadlines=deadlines)
    gpus.set_time_slice(uuid(host, 2), TimeSlice.LONG)
    return gpus


def still_tuned(host: Host) -> bool:
    host.driver.clients()
    return host.machine.time_slice("2") is TimeSlice.LONG


def processes(host: Host) -> set[int]:
    return {call.pid for call in host.driver.calls if call.name == "InitWithFlags"}


def test_a_hung_card_is_waited_for_once_and_let_go_while_the_others_stay_attached(host: Host) -> None:
    gpus = tuned(host, IMPATIENT)
    before = gpus.survey()
    host.driver.fail("*", HANG, card=1)

    surveys = [gpus.survey() for _ in range(3)]

    for survey in surveys:
        assert [(card.uuid, card.problem.code) for card in survey.faulty] == [
            (uuid(host, 1), Code.GPU_CALL_FAILED)
        ]
        assert (survey.driver, survey.cards) == (before.driver, before.cards[::2])
    host.driver.calls.clear()
    with pytest.raises(GpuCallFailed, match=r"GPU 1 did not answer .* in time"):
        gpus.set_time_slice(uuid(host, 1), TimeSlice.SHORT)
    assert not host.driver.calls
    assert list(host.driver.clients().values()) == [{0, 2}]
    assert still_tuned(host)


def test_a_card_that_hangs_from_the_start_does_not_hide_those_after_it(host: Host) -> None:
    host.driver.fail("*", HANG, card=0)

    survey = host.gpus(deadlines=IMPATIENT).survey()

    assert [(card.index, card.uuid) for card in survey.faulty] == [(0, None)]
    assert [card.index for card in survey.cards] == [1, 2]


def test_other_cards_answer_while_one_call_and_a_survey_hang(host: Host) -> None:
    gpus = tuned(host, replace(IMPATIENT, card_seconds=2))
    host.driver.fail("*", HANG, card=0)
    host.driver.calls.clear()

    with ThreadPoolExecutor() as threads:
        usage = threads.submit(gpus.usage, uuid(host, 0))
        wait_for(lambda: host.driver.calls, "the call to hang", interval=0.01)
        survey = threads.submit(gpus.survey)
        wait_for(lambda: host.driver.calls[-1].name == "GetComputeMode", "the survey to hang", interval=0.01)

        assert gpus.time_slice(uuid(host, 2)) is TimeSlice.LONG
        assert not usage.done()
    assert isinstance(usage.exception(), GpuCallFailed)
    assert [card.index for card in survey.result().faulty] == [0]


def test_a_call_stuck_behind_a_hung_one_is_repeated_and_not_blamed(host: Host) -> None:
    gpus = tuned(host, IMPATIENT)
    host.driver.fail("*", HANG)
    host.driver.calls.clear()

    with ThreadPoolExecutor() as threads:
        guilty = threads.submit(gpus.compute_mode, uuid(host, 0))
        wait_for(lambda: len(host.driver.calls) == 1, "the first call to hang", interval=0.01)
        innocent = threads.submit(gpus.compute_mode, uuid(host, 1))
        wait_for(lambda: len(host.driver.calls) == 2, "the second call to hang", interval=0.01)
        host.driver.mend()

    assert isinstance(guilty.exception(), GpuCallFailed)
    assert innocent.result() is ComputeMode.DEFAULT
    assert [card.index for card in gpus.survey().faulty] == [0]


def test_a_faulty_card_is_tried_again_aside_and_returns_in_a_new_epoch(host: Host) -> None:
    gpus = tuned(host, EAGER)
    host.driver.fail("GetComputeMode", Status.GPU_IS_LOST, card=0)
    before, holder, started = gpus.survey(), host.driver.clients(), processes(host)

    wait_for(lambda: gpus.survey() == before and processes(host) > started, "a retry", interval=0.01)
    assert host.driver.clients() == holder

    host.driver.mend()
    wait_for(lambda: not gpus.survey().faulty, "the card to return", interval=0.01)
    assert gpus.survey().driver.epoch != before.driver.epoch
    assert list(host.driver.clients().values()) == [{0, 1, 2}]
    assert still_tuned(host)


def test_nothing_is_sent_to_join_a_process_that_is_stuck_in_the_kernel(
    host: Host, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(Child, "exited", False)
    gpus = host.gpus(deadlines=replace(IMPATIENT, retry_seconds=0.001))
    host.driver.fail("*", HANG, card=0)
    assert gpus.survey().faulty
    host.driver.mend()
    assert gpus.survey().faulty

    gpus.close()
    host.driver.fail("InitWithFlags", CRASH)
    for cause in "signal 9", "still stuck":
        with pytest.raises(DriverUnavailable, match=cause):
            gpus.survey()

    monkeypatch.undo()
    host.driver.mend()
    assert len(gpus.survey().cards) == 3


def test_the_old_process_stays_on_if_no_new_one_can_start(host: Host) -> None:
    gpus = tuned(host, Deadlines())
    host.machine.lose("0")
    host.driver.fail("InitWithFlags", Status.UNKNOWN)

    surveys = [gpus.survey() for _ in range(3)]

    assert [[card.index for card in survey.cards] for survey in surveys] == [[1, 2]] * 3
    assert len(processes(host)) == 2
    assert still_tuned(host)


def test_a_killed_child_is_replaced_in_a_new_epoch_and_no_card_is_blamed(host: Host) -> None:
    gpus = tuned(host, Deadlines())
    before = gpus.survey()
    (child,) = host.driver.clients()

    os.kill(child, signal.SIGKILL)

    assert gpus.compute_mode(uuid(host, 0)) is ComputeMode.DEFAULT
    after = gpus.survey()
    assert after.cards == before.cards
    assert after.driver.epoch != before.driver.epoch


def test_a_card_that_crashes_the_library_costs_only_itself(host: Host) -> None:
    gpus = host.gpus()
    gpus.survey()
    host.driver.fail("GetComputeMode", CRASH, card=1)

    survey = gpus.survey()

    assert [card.index for card in survey.cards] == [0, 2]
    assert "was ended by signal 9" in survey.faulty[0].problem.cause


@pytest.mark.parametrize(
    ("fault", "cause"), [(HANG, "in time"), (CRASH, "signal 9"), (Status.NO_PERMISSION, "Permissions")]
)
def test_nvml_that_will_not_start_is_an_unavailable_driver_until_it_does(
    host: Host, fault: int, cause: str
) -> None:
    gpus = host.gpus(deadlines=Deadlines(start_seconds=2 if fault == HANG else 60))
    host.driver.fail("InitWithFlags", fault)

    with pytest.raises(DriverUnavailable, match=cause):
        gpus.survey()

    host.driver.mend()
    assert len(gpus.survey().cards) == 3


def test_an_upgrade_is_followed_from_files_to_module(host: Host) -> None:
    gpus = host.gpus()
    host.age()
    before = gpus.survey()

    host.install("590.44.01")
    with pytest.raises(DriverUnavailable, match="reload the kernel module"):
        gpus.survey()
    assert not host.driver.clients(), "a client would keep the old module from being unloaded"

    host.machine.load_driver("590.44.01")
    host.change(lambda state: state)
    after = gpus.survey()
    assert (after.driver.version, after.cards) == ("590.44.01", before.cards)
    assert after.driver.epoch != before.driver.epoch


def test_reinstalling_the_library_replaces_the_child_without_letting_go(host: Host) -> None:
    gpus = tuned(host, Deadlines())
    (before,) = host.driver.clients()

    host.install("580.95.05")
    gpus.survey()

    (after,) = host.driver.clients()
    assert after != before
    assert still_tuned(host)


def test_waiting_for_the_driver_and_then_for_cards_takes_one_process(host: Host) -> None:
    cards = host.machine.state().cards
    host.change(lambda state: replace(state, cards=(), driver_loaded=False))
    gpus = host.gpus(proc_root=host.proc / "hidden")
    for _ in range(2):
        with pytest.raises(DriverUnavailable):
            gpus.survey()

    host.machine.load_driver()
    assert gpus.survey().cards == gpus.survey().cards == ()
    host.change(lambda state: replace(state, cards=cards))

    assert len(gpus.survey().cards) == 3
    assert len(processes(host)) == 1


def test_a_card_plugged_in_later_joins_the_others(host: Host) -> None:
    gpus = tuned(host, Deadlines())
    last = host.machine.state().cards[-1].hardware
    new = replace(last, index=3, minor=3, uuid="GPU-new", pci_bus_id="0000:77:00.0")

    host.change(lambda state: replace(state, cards=(*state.cards, SimulatedCard.installed(new))))

    assert gpus.survey().cards[3].uuid == "GPU-new"
    assert still_tuned(host)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["/nonexistent"], "cannot be started"),
        (["sh", "-c", "read request; exit 7"], "exited with status 7"),
        (["sh", "-c", "read request; echo nonsense; read more"], "did not answer"),
    ],
)
def test_a_broken_child_is_an_unavailable_driver(host: Host, command: list[str], cause: str) -> None:
    with pytest.raises(DriverUnavailable, match=cause):
        host.gpus(child_command=command).survey()


def test_a_missing_or_unloadable_library_is_named(host: Host, tmp_path: Path) -> None:
    with pytest.raises(DriverUnavailable, match=r"no libnvidia-ml\.so\.1 under / \(mounted at .*empty\)"):
        host.gpus(container_driver_root=tmp_path / "empty").survey()

    (host.root / host.layout.libraries / "libnvidia-ml.so.580.95.05").write_bytes(b"\x7fELF\x02\x01")
    with pytest.raises(DriverUnavailable, match="file too short"):
        host.gpus().survey()


AGENT = """
import pathlib, sys
from adapters.nvml.gpus import NvmlGpus
root = pathlib.Path(sys.argv[1])
gpus = NvmlGpus(host_driver_root=root, container_driver_root=root)
uuid = gpus.survey().cards[0].uuid
print("pynvml" in sys.modules, flush=True)
gpus.usage(uuid)
"""


def test_the_agent_never_imports_pynvml_and_even_a_hung_child_dies_with_it(host: Host) -> None:
    host.driver.fail("GetUtilizationRates", HANG)
    with subprocess.Popen([sys.executable, "-c", AGENT, host.root], stdout=subprocess.PIPE) as agent:
        assert agent.stdout.readline() == b"False\n"
        wait_for(lambda: host.driver.calls[-1].name == "GetUtilizationRates", "the hang", interval=0.01)
        assert host.driver.clients()
        agent.kill()

    wait_for(lambda: not host.driver.clients(), "the child to exit", timeout=10, interval=0.01)
