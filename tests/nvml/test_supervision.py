"""The child processes: hangs, crashes, driver changes, and cards that come and go."""

import os
import shutil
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
from adapters.nvml import describe
from adapters.nvml.child import Child
from adapters.nvml.deadlines import Deadlines
from adapters.nvml.gpus import NvmlGpus
from core.cards import ComputeMode, TimeSlice
from core.problems import Code, DriverUnavailable, GpuCallFailed, GpuLost
from tests.harness.waiting import wait_for

from .conftest import MakeHost
from .standin import CRASH, HANG, Host, Status, compiled, needs_isolation
from .standin.roots import link, put

pytestmark = needs_isolation

IMPATIENT = Deadlines(card_seconds=1)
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


def held(host: Host) -> list[set[int]]:
    """For each process that has a card open, the cards."""
    return sorted(filter(None, host.driver.clients().values()), key=min)


def holder_of(host: Host, index: int) -> int:
    (pid,) = (pid for pid, cards in host.driver.clients().items() if index in cards)
    return pid


def test_each_card_has_a_process_that_sees_no_other_and_so_has_nvidia_smi(host: Host) -> None:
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


def test_a_card_that_is_let_go_of_is_closed_and_no_other_process_is_disturbed(host: Host) -> None:
    gpus = tuned(host, Deadlines())
    others = {pid: cards for pid, cards in host.driver.clients().items() if cards != {0}}

    gpus.let_go([uuid(host, 0)])

    assert host.driver.clients() == others
    gpus.survey()
    gpus.vitals(uuid(host, 0))
    assert host.driver.clients() == others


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
    assert held(host) == [{0}, {2}]
    assert still_tuned(host)


def test_a_card_that_hangs_in_open_is_reported_without_waiting_for_its_deadline_and_may_yet_open(
    host: Host,
) -> None:
    host.machine.fail("0", "open", "hang")
    gpus = host.gpus(deadlines=Deadlines(lag_seconds=1, start_seconds=3600))

    wait_for(lambda: len(gpus.survey().cards) == 2, "the sound cards", interval=0.01)

    (faulty,) = gpus.survey().faulty
    assert faulty.is_opening
    assert (faulty.index, faulty.uuid, faulty.problem.cause) == (
        0,
        uuid(host, 0),
        "GPU 0 at 0000:10:00.0 did not open in time",
    )
    host.machine.mend("0")
    wait_for(lambda: len(gpus.survey().cards) == 3, "the late card", interval=0.01)


def test_a_card_that_hangs_in_open_past_its_deadline_loses_its_process(host: Host) -> None:
    host.driver.fail("open", HANG, card=1)
    gpus = host.gpus(deadlines=Deadlines(start_seconds=4))

    survey = gpus.survey()

    assert [card.index for card in survey.cards] == [0, 2]
    assert survey.faulty[0].problem.cause == "GPU 1 at 0000:11:00.0 did not answer nvmlInitWithFlags in time"
    assert len(host.driver.clients()) == 2


def test_other_cards_answer_while_one_call_and_a_survey_hang(host: Host) -> None:
    gpus = tuned(host, replace(IMPATIENT, card_seconds=2))
    host.driver.fail("*", HANG, card=0)
    host.driver.calls.clear()

    with ThreadPoolExecutor() as threads:
        usage = threads.submit(gpus.usage, uuid(host, 0))
        wait_for(lambda: host.driver.calls, "the call to hang", interval=0.01)
        survey = threads.submit(gpus.survey)
        wait_for(
            lambda: len([it for it in host.driver.calls if it.card == 0]) == 2,
            "the survey to hang",
            interval=0.01,
        )

        assert gpus.time_slice(uuid(host, 2)) is TimeSlice.LONG
        assert not usage.done()
    assert isinstance(usage.exception(), GpuCallFailed)
    assert [card.index for card in survey.result().faulty] == [0]


def test_a_faulty_card_is_tried_again_aside_and_returns_in_a_new_epoch(host: Host) -> None:
    gpus = tuned(host, EAGER)
    host.driver.fail("GetComputeMode", Status.GPU_IS_LOST, card=0)
    before, holders, started = gpus.survey(), [holder_of(host, 1), holder_of(host, 2)], processes(host)

    wait_for(lambda: gpus.survey() == before and processes(host) > started, "a retry", interval=0.01)

    host.driver.mend()
    wait_for(lambda: not gpus.survey().faulty, "the card to return", interval=0.01)
    assert gpus.survey().driver.epoch != before.driver.epoch
    assert held(host) == [{0}, {1}, {2}]
    assert [holder_of(host, 1), holder_of(host, 2)] == holders


def test_a_faulty_card_that_is_to_be_undisturbed_is_not_tried(host: Host) -> None:
    gpus = tuned(host, Deadlines(retry_seconds=0))
    host.driver.fail("GetComputeMode", Status.GPU_IS_LOST, card=0)
    assert gpus.survey().faulty
    host.driver.mend()
    gpus.let_go([uuid(host, 0)], undisturbed=[uuid(host, 0)])
    wait_for(lambda: held(host) == [{1}, {2}], "the lost card to be closed", interval=0.05)

    assert all(gpus.survey().faulty for _ in range(20))
    assert len(processes(host)) == 4

    gpus.let_go([uuid(host, 0)])
    wait_for(lambda: not gpus.survey().faulty, "a retry", interval=0.01)
    assert held(host) == [{1}, {2}]


def test_an_answer_that_makes_no_sense_costs_one_card_and_leaves_no_process(
    host: Host, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(describe, "read_fabric", lambda device, _: None if device.index else {}["state"])

    survey = host.gpus().survey()

    assert "KeyError('state')" in survey.faulty[0].problem.cause
    assert held(host) == [{1}, {2}]


def test_a_probe_that_goes_on_failing_gets_a_fresh_view_of_dev_now_and_then(host: Host) -> None:
    host.machine.unload_driver()
    for retry_seconds, started in (3600, 1), (0, 2):
        host.driver.calls.clear()
        gpus = host.gpus(deadlines=Deadlines(retry_seconds=retry_seconds))
        for _ in range(2):
            with pytest.raises(DriverUnavailable):
                gpus.survey()
        assert len(processes(host)) == started


def test_nothing_is_sent_to_join_a_process_that_is_stuck_in_the_kernel(
    host: Host, monkeypatch: pytest.MonkeyPatch
) -> None:
    gpus = tuned(host, replace(IMPATIENT, retry_seconds=0))
    stuck = holder_of(host, 0)
    exited = Child.exited.fget
    monkeypatch.setattr(Child, "exited", property(lambda it: it._process.pid != stuck and exited(it)))
    host.driver.fail("*", HANG, card=0)
    assert gpus.survey().faulty
    host.driver.mend()

    assert all(gpus.survey().faulty for _ in range(20))
    assert len(processes(host)) == 4
    assert not gpus.pause(), "it may still have the driver open"

    monkeypatch.undo()
    assert gpus.pause()
    gpus.resume()
    assert len(gpus.survey().cards) == 3


def test_no_second_attempt_joins_a_start_that_is_stuck_in_the_kernel(
    host: Host, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(Child, "exited", False)
    gpus = host.gpus()
    host.driver.fail("InitWithFlags", CRASH)
    for cause in "signal 9", "still stuck":
        with pytest.raises(DriverUnavailable, match=cause):
            gpus.survey()

    monkeypatch.undo()
    host.driver.mend()
    assert len(gpus.survey().cards) == 3


def test_sound_cards_stay_on_though_no_new_process_can_start(host: Host) -> None:
    gpus = tuned(host, EAGER)
    host.driver.fail("InitWithFlags", Status.UNKNOWN)
    host.machine.lose("0")

    wait_for(lambda: gpus.survey() and len(processes(host)) > 5, "two retries", interval=0.01)

    assert [card.index for card in gpus.survey().cards] == [1, 2]
    assert still_tuned(host)


def test_a_pause_waits_for_no_survey_and_ends_a_process_that_hangs_in_open(host: Host) -> None:
    host.driver.fail("open", HANG)
    gpus = host.gpus(deadlines=Deadlines(start_seconds=3600))

    with ThreadPoolExecutor() as threads:
        survey = threads.submit(gpus.survey)
        wait_for(lambda: sum(call.name == "open" for call in host.driver.calls) == 3, "three hangs")
        assert gpus.pause()

    assert isinstance(survey.exception(), DriverUnavailable)
    assert not host.driver.clients()


def test_a_killed_child_is_replaced_in_a_new_epoch_and_no_card_is_blamed(host: Host) -> None:
    gpus = tuned(host, Deadlines())
    before = gpus.survey()

    os.kill(holder_of(host, 0), signal.SIGKILL)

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
    with pytest.raises(DriverUnavailable, match=r"so\.590\.44\.01, but its kernel module is 580.*reload the"):
        gpus.survey()
    assert not host.driver.clients(), "a client would keep the old module from being unloaded"

    host.machine.load_driver("590.44.01")
    host.change(lambda state: state)
    after = gpus.survey()
    assert (after.driver.version, after.cards) == ("590.44.01", before.cards)
    assert after.driver.epoch != before.driver.epoch


def test_reinstalling_the_library_replaces_the_child_without_letting_go(host: Host) -> None:
    gpus = tuned(host, Deadlines())
    before = holder_of(host, 2)

    host.install("580.95.05")
    gpus.survey()

    assert holder_of(host, 2) != before
    assert still_tuned(host)


def test_of_two_drivers_side_by_side_the_one_of_the_running_module_is_loaded(host: Host) -> None:
    put(host.root / "usr/lib64/libnvidia-ml.so.535.261.03", compiled.nvml())
    link(host.root / "usr/lib64/libnvidia-ml.so.1", "libnvidia-ml.so.535.261.03")

    assert host.gpus().survey().driver.version == "580.95.05"


def test_a_library_that_is_only_relabelled_disturbs_nothing(host: Host) -> None:
    gpus = host.gpus()
    before = gpus.survey()

    (host.root / host.layout.libraries / "libnvidia-ml.so.580.95.05").chmod(0o755)

    assert gpus.survey().driver == before.driver


def test_waiting_for_the_driver_and_then_for_cards_takes_one_process(host: Host) -> None:
    cards = host.machine.state().cards
    host.change(lambda state: replace(state, cards=(), driver_loaded=False))
    gpus = host.gpus(proc_root=host.proc / "hidden")
    for _ in range(2):
        with pytest.raises(DriverUnavailable):
            gpus.survey()

    host.machine.load_driver()
    assert gpus.survey().cards == gpus.survey().cards == ()
    assert len(processes(host)) == 1
    host.change(lambda state: replace(state, cards=cards))

    assert len(gpus.survey().cards) == 3


def test_a_card_plugged_in_later_joins_the_others(host: Host) -> None:
    gpus = tuned(host, Deadlines())
    last = host.machine.state().cards[-1].hardware
    new = replace(last, index=3, minor=3, uuid="GPU-new", pci_bus_id="0000:77:00.0")

    host.change(lambda state: replace(state, cards=(*state.cards, SimulatedCard.installed(new))))

    assert gpus.survey().cards[3].uuid == "GPU-new"
    assert still_tuned(host)


def test_a_card_that_leaves_the_kernels_list_is_reported_and_no_index_shifts(host: Host) -> None:
    gpus = host.gpus()
    gone, *others = gpus.survey().cards

    host.machine.lose("0")
    shutil.rmtree(host.proc / "driver/nvidia/gpus" / gone.pci_bus_id)

    for _ in range(2):
        survey = gpus.survey()
        assert (list(survey.cards), [card.last_seen for card in survey.faulty]) == (others, [gone])
        gpus.pause()
        gpus.resume()


def test_a_card_that_the_module_excludes_is_no_fault_and_is_never_opened(host: Host) -> None:
    with (host.proc / "driver/nvidia/gpus/0000:10:00.0/information").open("a") as information:
        information.write("GPU Excluded:\t Yes\n")

    survey = host.gpus().survey()

    assert [(card.index, card.minor) for card in survey.cards] == [(0, 1), (1, 2)]
    assert (survey.faulty, [it for it in survey.warnings if it.code is Code.GPU_HIDDEN]) == ((), [])
    assert not [call for call in host.driver.calls if call.card == 0]


def test_a_card_whose_node_is_kept_from_this_container_is_left_out_with_a_warning(host: Host) -> None:
    (host.proc / "driver/nvidia/params").write_text("ModifyDeviceFiles: 0\n")
    only_card_1 = 'mount -t tmpfs none /dev && mknod /dev/nvidia1 c 195 1 && exec "$@"'

    survey = host.gpus(wrapper=["unshare", "--mount", "sh", "-c", only_card_1, "-"]).survey()

    assert ([(card.index, card.minor) for card in survey.cards], survey.faulty) == ([(0, 1)], ())
    assert [it.cause for it in survey.warnings if it.code is Code.GPU_HIDDEN] == [
        f"The GPU at 0000:1{minor}:00.0 is left out, since gpudra may not open /dev/nvidia{minor}"
        for minor in (0, 2)
    ]


def test_without_the_privilege_to_hide_cards_all_are_served_and_a_warning_says_what_is_lost(
    host: Host,
) -> None:
    gpus = host.gpus(wrapper=["setpriv", "--bounding-set=-sys_admin"])

    survey = gpus.survey()

    assert [card.index for card in survey.cards] == [0, 1, 2]
    (warning,) = (it for it in survey.warnings if it.code is Code.GPUS_NOT_ISOLATED)
    assert "unshare: Operation not permitted" in warning.cause
    assert Code.GPUS_NOT_ISOLATED not in [it.code for it in host.gpus().survey().warnings]


def test_where_the_kernel_lists_no_cards_one_is_never_taken_for_another(host: Host) -> None:
    gpus = host.gpus(proc_root=host.proc / "hidden")
    first, *others = gpus.survey().cards
    gpus.let_go([first.uuid])
    host.machine.fail("0", "open")

    with pytest.raises(GpuLost, match="given its index to another card"):
        gpus.vitals(first.uuid)

    assert list(gpus.survey().cards) == others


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
