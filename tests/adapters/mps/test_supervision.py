"""The agent and the supervisor, when one of them or a daemon misbehaves."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import pytest

from adapters.fake_gpu.mps import ControlDaemon, MpsFault
from adapters.mps import process
from adapters.mps.daemons import Detached, OwnPod, SwitchedOff
from adapters.mps.protocol import DriverLocation
from core.model.mps import MpsFailed, apply_limits
from tests.support.mps.back_ends import GIB, is_running, until


def script(rig, text):
    """Stands in for the daemon and its client alike."""
    rig.program.command = lambda shm: ("sh", "-c", text, "control")


@pytest.mark.parametrize(
    ("supervision", "cause"),
    [
        (lambda control_dir: OwnPod(0.1), "No MPS supervisor is running on this node"),
        (lambda control_dir: SwitchedOff(), "mpsSupervisor.enabled=false"),
        (
            lambda control_dir: Detached(control_dir, ["sh", "-c", "echo broken; exit 4"]),
            "exited with status 4: broken",
        ),
    ],
)
def test_a_missing_supervisor_is_named(rig, supervision, cause):
    port = rig.open(supervision(rig.control_dir))
    with pytest.raises(MpsFailed, match=cause):
        port.start(rig.daemon())
    until(lambda: cause in port.daemons()["claim"].cause, "the survey to say so too")
    port.stop("claim")
    assert rig.control_dir.all_files() == []


def test_a_new_supervisor_brings_daemons_back_in_the_directories_that_clients_have(rig):
    end, port = rig.supervise(), rig.open(OwnPod(1))
    edits = port.start(rig.daemon(thread_percentage=20))
    pipe, shm = (Path(mount.host_path) for mount in edits.mounts[:2])
    (shm / "of-a-client").touch()
    mounted, pid = os.open(pipe, os.O_RDONLY), rig.pid("claim")
    rig.supervise()
    end()
    assert not is_running(pid)
    until(lambda: port.daemons() == {"claim": None}, "the second supervisor to take over")
    assert rig.ask("claim", "get_default_active_thread_percentage") == "20.0"
    assert os.fstat(mounted).st_ino == pipe.stat().st_ino
    assert (shm / "of-a-client").exists()
    os.close(mounted)
    port.stop("claim")
    assert not pipe.parent.exists()
    assert not shm.exists()


def test_a_daemon_that_keeps_exiting_is_tried_ever_less_often(rig, tmp_path):
    script(rig, f'[ $# = 0 ] || date +%s.%N >>{tmp_path}/starts; echo "no luck"; exit 1')
    rig.supervise()
    with pytest.raises(MpsFailed, match="status 1: no luck"):
        rig.open().start(rig.daemon())
    starts = until(
        lambda: len(lines := (tmp_path / "starts").read_text().split()) > 4 and lines, "five starts"
    )
    pauses = [float(later) - float(earlier) for earlier, later in pairwise(starts[:5])]
    assert all(pause >= least for pause, least in zip(pauses, (0.1, 0.2, 0.4, 0.8), strict=True))


def test_a_daemon_that_never_answers_misses_its_deadline_and_delays_no_other(rig, tmp_path):
    stuck = rig.control_dir.files_of("stuck").pipe
    script(
        rig,
        f'[ $# = 0 ] && exec test "$CUDA_MPS_PIPE_DIRECTORY" != {stuck} -a "$(cat)" != quit; exec sleep 60',
    )
    rig.supervise()
    port = rig.open()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit((starter := rig.open(deadline_seconds=1)).start, rig.daemon("stuck"))
        until(stuck.exists, "the first daemon to be started")
        assert starter.daemons() == {"stuck": None} or waiting.done()
        port.start(rig.daemon("other"))
        assert port.daemons()["stuck"].cause == "The MPS daemon is starting"
        with pytest.raises(MpsFailed, match="did not start within 1 s"):
            waiting.result()
    port.stop("stuck")
    assert port.daemons() == {"other": None}


def test_a_server_does_not_outlive_its_dead_daemon(rig, tmp_path):
    script(rig, f'[ $# = 0 ] && exec test "$(cat)" != quit; sleep 60 & echo $$ $! >>{tmp_path}/pids; wait')
    rig.supervise()
    rig.open().start(rig.daemon())
    daemon, server = map(int, until(lambda: (tmp_path / "pids").read_text().split(), "the server"))
    os.kill(daemon, signal.SIGKILL)
    until(lambda: not is_running(server), "the server to be ended")


def test_a_daemon_that_hangs_is_replaced_with_its_limits(rig, monkeypatch, caplog):
    rig.supervise()
    (port := rig.open()).start(rig.daemon(thread_percentage=20))
    os.kill(hung := rig.pid("claim"), signal.SIGSTOP)
    with monkeypatch.context() as impatient:
        impatient.setattr(process, "_PROBE_SECONDS", 0)
        impatient.setattr(process, "_ANSWER_SECONDS", 0.2)
        until(lambda: "4 times in a row, and was ended as hung" in caplog.text, "the verdict")
    until(lambda: rig.pid("claim") != hung and port.daemons() == {"claim": None}, "a new daemon")
    assert not is_running(hung)
    assert rig.ask("claim", "get_default_active_thread_percentage") == "20.0"


def test_a_daemon_that_answers_only_one_question_in_four_is_left_alone(rig, tmp_path, monkeypatch):
    monkeypatch.setattr(process, "_PROBE_SECONDS", 0)
    asked, starts = tmp_path / "asked", tmp_path / "starts"
    client = f"echo >>{asked}; exit $((($(wc -l <{asked}) - 1) % 4))"
    script(rig, f"[ $# = 0 ] && {{ {client}; }}; echo >>{starts}; exec sleep 60")
    rig.supervise()
    rig.open().start(rig.daemon())
    until(lambda: len(asked.read_text()) > 8, "six missed questions")
    assert len(starts.read_text()) == 1


def test_a_request_of_a_newer_format_is_refused_with_the_remedy(rig):
    with pytest.raises(MpsFailed):
        rig.open(SwitchedOff()).start(rig.daemon())
    file = rig.control_dir.files_of("claim").directory / "request.json"
    request = json.loads(file.read_text())
    request["order"] |= {"version": 2, "novelty": True}
    file.write_text(json.dumps(request))
    rig.supervise()
    until(lambda: "too old for this agent" in rig.open().daemons()["claim"].cause, "the refusal")


def test_an_agent_clears_away_what_another_boot_or_a_power_cut_left(rig):
    for name in "old", "torn":
        with pytest.raises(MpsFailed):
            rig.open(SwitchedOff()).start(rig.daemon(name))
    (rig.control_dir.files_of("torn").directory / "request.json").write_text('{"order": ')
    assert list(rig.open().daemons()) == ["old"]
    rig.reboot()
    assert rig.open().daemons() == {}
    assert rig.control_dir.all_files() == []


def test_a_link_in_the_place_of_the_shared_memory_is_not_followed(rig, tmp_path):
    (precious := tmp_path / "elsewhere" / rig.control_dir.files_of("claim").key).mkdir(parents=True)
    rig.control_dir.shm.symlink_to(precious.parent)
    rig.supervise()
    port = rig.open()
    with pytest.raises(MpsFailed, match="belongs to another user"):
        port.start(rig.daemon())
    port.stop("claim")
    assert precious.exists()


def test_limits_that_came_after_a_server_or_were_ignored_do_not_count(rig):
    def control(fault):
        return ControlDaemon(rig.machine.state(), [rig.uuid(0)], False, fault)

    (early := control(MpsFault.NONE)).answer("start_server -uid 0")
    with pytest.raises(MpsFailed, match="before its limits were set"):
        apply_limits(rig.daemon(memory_limits=((rig.uuid(0), GIB),)), early.answer)
    with pytest.raises(MpsFailed, match=r"thread limit of 10%, but reads back '100\.0'"):
        apply_limits(rig.daemon(thread_percentage=10), control(MpsFault.IGNORES_LIMITS).answer)


def test_a_search_path_reaches_the_supervisor_and_a_new_one_leaves_a_running_daemon_alone(rig):
    rig.supervise()
    rig.site = DriverLocation("/driver", "/", ("/opt/nvidia",))
    rig.open().start(rig.daemon())
    assert rig.control_dir.files_of("claim").request().spec.driver_location == rig.site
    pid, rig.site = rig.pid("claim"), DriverLocation("/driver", "/")
    rig.open().start(rig.daemon())
    assert rig.pid("claim") == pid
