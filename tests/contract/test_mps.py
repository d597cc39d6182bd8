"""What every implementation of the MPS port does. Few tests, since each start is a new process."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import pytest

from adapters.fake_gpu.mps import MpsFault
from core.errors import Code, Unreachable
from tests.support.mps.back_ends import GIB, DriverRig, LiveRig, MemoryRig, NvidiaRig, until

THREADS, MEMORY = "get_default_active_thread_percentage", "get_default_device_pinned_mem_limit"
SIMULATED = ["memory", "fake_gpu", "nvml"]
# NVIDIA's program takes no rehearsed fault, and its server needs a GPU.
simulated_only = pytest.mark.parametrize("rig", SIMULATED, indirect=True)


@pytest.fixture(params=[*SIMULATED, pytest.param("nvidia", marks=pytest.mark.nvidia)])
def rig(request, tmp_path):
    with ExitStack() as cleanup:
        if request.param == "memory":
            yield MemoryRig()
        else:
            kind = {"fake_gpu": LiveRig, "nvml": DriverRig, "nvidia": NvidiaRig}[request.param]
            live = kind(tmp_path, cleanup)
            live.supervise()
            yield live


def why_refused(port, daemon):
    with pytest.raises(Unreachable) as refused:
        port.start(daemon)
    assert refused.value.problem.code is Code.MPS_FAILED
    return refused.value.problem.cause


def test_a_daemon_outlives_its_agent_and_runs_until_it_is_stopped(rig):
    name = "../a b/$(c)\n" + "é" * 300
    first, daemon = rig.open(), rig.daemon(name, on=(3,))
    assert first.daemons() == {}
    edits = first.start(daemon)
    assert edits.env == ("CUDA_MPS_PIPE_DIRECTORY=/tmp/nvidia-mps",)
    writable = {mount.path for mount in edits.mounts if "rw" in mount.options}
    assert writable == {"/tmp/nvidia-mps", "/dev/shm"}
    rig.ask(name, "set_default_active_thread_percentage 77")
    first.close()

    second = rig.open()
    assert second.daemons() == {name: None}
    assert second.start(daemon) == edits
    assert rig.ask(name, THREADS) == "77.0", "a repeat must leave the daemon running"
    second.stop(name)
    second.stop(name)
    assert second.daemons() == {}
    assert not rig.answers(name)


def test_limits_land_on_the_right_gpu_of_a_daemon_that_ignores_uuids_and_return_when_it_dies(rig):
    rig.use_driver_550()
    port, limits = rig.open(), ((rig.uuid(0), 4 * GIB + GIB // 2),)
    port.start(rig.daemon(on=(1, 0), thread_percentage=30, memory_limits=limits))

    def held():
        return [rig.ask("claim", ask) for ask in (THREADS, f"{MEMORY} 0", f"{MEMORY} 1")]

    assert held() == ["30.0", "", "4G"]
    rig.kill("claim")
    until(lambda: held() == ["30.0", "", "4G"] and port.daemons() == {"claim": None}, "the limits to return")


def test_other_values_replace_a_daemon_behind_the_same_directories(rig):
    port = rig.open()
    edits = port.start(daemon := rig.daemon(thread_percentage=50))
    assert port.start(replace(daemon, thread_percentage=None, multi_user=True)) == edits
    assert rig.ask("claim", THREADS) == "100.0"


@simulated_only
def test_a_daemon_serves_one_user_at_a_time_unless_it_is_for_several(rig):
    port = rig.open()
    port.start(daemon := rig.daemon())
    assert rig.ask("claim", "start_server -uid 1000") == ""
    assert "belongs to user 1000" in rig.ask("claim", "start_server -uid 2000")
    port.start(replace(daemon, multi_user=True))
    assert [rig.ask("claim", f"start_server -uid {uid}") for uid in (1000, 2000)] == ["", ""]


def test_on_driver_550_a_daemon_for_several_users_starts_and_answers_as_nvidias_does(rig):
    rig.use_driver_550()
    rig.open().start(rig.daemon(on=(0, 1), thread_percentage=33, multi_user=True))
    set_threads, set_memory = (command.replace("get", "set") for command in (THREADS, MEMORY))
    conversation = [
        ("get_server_list", ""),
        (f"{set_threads} 101", "33.0"),
        (f"{MEMORY} 0", ""),
        (f"{set_memory} 0 1023M", ""),
        (f"{MEMORY} {rig.uuid(1)}", "1023M"),
        (f"{set_memory} {rig.uuid(1)} 5G", ""),
        (f"{MEMORY} 0", ""),
        (f"{MEMORY} 1", ""),
        ("get_client_list 5", "Server 5 not found"),
        ("get_weather today", 'Unknown command "get_weather"'),
    ]
    assert [(command, rig.ask("claim", command)) for command, _ in conversation] == conversation


@simulated_only
def test_a_limit_that_does_not_read_back_fails_the_start(rig):
    rig.set_fault(MpsFault.IGNORES_LIMITS)
    cause = why_refused(rig.open(), rig.daemon(on=(2,), memory_limits=((rig.uuid(2), GIB),)))
    assert f"a memory limit of 1024 MiB on {rig.uuid(2)}, but reads back '0M'" in cause


@simulated_only
def test_a_daemon_that_exits_at_once_gives_its_own_error_until_it_is_mended(rig):
    port = rig.open()
    rig.set_fault(MpsFault.EXITS)
    cause = why_refused(port, rig.daemon())
    assert cause == "The MPS daemon exited with status 1: Failed to start: this fault is being rehearsed"
    assert port.daemons()["claim"].cause == cause
    rig.set_fault(MpsFault.NONE)
    until(lambda: port.daemons() == {"claim": None}, "the daemon to be started again")


@pytest.mark.parametrize("rig", ["fake_gpu"], indirect=True)
def test_while_one_daemon_hangs_in_its_start_another_is_started_listed_and_stopped(rig):
    port = rig.open()
    rig.set_fault(MpsFault.HANGS)
    # The fault would befall every daemon, so the other is a script.
    simulated, hung = rig.program.command, rig.control_dir.files_of("hung")
    script = '[ $# = 0 ] && exec test "$(cat)" != quit; exec sleep 60'
    rig.program.command = lambda shm: simulated(shm) if shm == hung.shm else ("sh", "-c", script, "control")

    with ThreadPoolExecutor() as threads:
        start = threads.submit(port.start, rig.daemon("hung"))
        until(hung.output.exists, "the first daemon to be started")
        port.require_available()
        port.start(rig.daemon("other", on=(1,)))
        assert port.daemons() == {"hung": None, "other": None}
        port.stop("other")
        assert not start.done()
        rig.set_fault(MpsFault.NONE)
    assert start.result()


@pytest.mark.parametrize("rig", ["memory"], indirect=True)
def test_in_memory_a_daemon_that_hangs_misses_its_deadline_at_once(rig):
    port = rig.open()
    rig.set_fault(MpsFault.HANGS)
    assert "did not answer" in why_refused(port, rig.daemon())
    rig.set_fault(MpsFault.NONE)
    assert port.daemons() == {"claim": None}


@pytest.mark.parametrize("event", ["reboot", "upgrade_driver"])
def test_no_daemon_outlives(rig, event):
    port = rig.open()
    port.start(rig.daemon())
    getattr(rig, event)()
    assert port.daemons() == {}
    until(lambda: not rig.answers("claim"), "the daemon to end")
