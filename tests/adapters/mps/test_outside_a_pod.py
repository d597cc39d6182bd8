"""The real wiring: an agent that starts its own supervisor, and the commands that disturb its daemons."""

import json
import os
import signal
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from adapters.disk.host import read_boot_id
from core.errors import BadInput
from core.model.mps import MpsDaemon, MpsFailed
from gpudra.backends import control_dir, new_machine, real_mps_daemons, simulated_mps_daemons
from gpudra.cli import app
from gpudra.settings import DriverPaths, simulation_directory
from tests.support.mps.back_ends import GIB, is_running, parent_of, until

AN_AGENT = """
import pathlib, sys
from core.model.mps import MpsDaemon
from gpudra import backends
uuid = sys.argv[2]
daemon = MpsDaemon("a", (uuid,), 40, ((uuid, 2 << 30),), True)
backends.simulated_mps_daemons(pathlib.Path(sys.argv[1])).start(daemon)
"""


@pytest.fixture
def state(tmp_path):
    return tmp_path / "gpu.nvidia.com"


@pytest.fixture
def uuid(tmp_path, state):
    machine = new_machine("t4", "node-1", read_boot_id, simulation_directory(tmp_path))
    yield machine.state().gpus[0].hardware.uuid
    simulated_mps_daemons(state).stop("a")


@pytest.fixture
def fake_gpu(tmp_path):
    flag = f"--kubelet-plugins-directory-path={tmp_path}"
    return lambda *args: CliRunner().invoke(app, ["fake-gpu", *args, flag], catch_exceptions=False).stdout


def test_daemons_outlive_the_agent_and_a_killed_supervisor_is_replaced(tmp_path, state, uuid, fake_gpu):
    subprocess.run([sys.executable, "-c", AN_AGENT, state, uuid], check=True, timeout=60)
    port, slot = simulated_mps_daemons(state), control_dir(tmp_path).files_of("a")
    pid_file = slot.pipe / "nvidia-cuda-mps-control.pid"
    assert port.daemons() == {"a": None}
    assert fake_gpu("mps", "show").split()[-6:] == ["a", "any", "40%", "2G", "running", uuid]

    os.kill(parent_of(pid := int(pid_file.read_text())), signal.SIGKILL)
    until(lambda: not is_running(pid), "the daemon to go with its supervisor")
    # The daemon dies with one thread of the supervisor, whose "ready" stands until the last has ended.
    until(lambda: not slot.is_supervised(), "the supervisor to end")
    until(lambda: port.daemons() == {"a": None}, "the agent to start another supervisor")
    supervisor = parent_of(int(pid_file.read_text()))
    (shown,) = json.loads(fake_gpu("mps", "show", "-o", "json"))["daemons"]
    assert (shown["threadPercentage"], shown["memoryLimits"]) == (40, {uuid: "2G"})

    fake_gpu("mps", "fault", "exits")
    fake_gpu("mps", "kill", "a")
    until(lambda: "being rehearsed" in fake_gpu("mps", "show", "-o", "json"), "the daemon to stay down")
    port.stop("a")
    until(lambda: not is_running(supervisor), "the idle supervisor to end")
    assert not control_dir(tmp_path).shm.exists()


def test_bad_arguments_are_named(uuid, fake_gpu):
    with pytest.raises(BadInput, match="no MPS daemon 'b'"):
        fake_gpu("mps", "kill", "b")
    with pytest.raises(BadInput, match="Give one of none, exits"):
        fake_gpu("mps", "fault", "melts")


def test_an_agent_that_never_sees_mps_writes_nothing_and_the_chart_can_switch_it_off(state, monkeypatch):
    monkeypatch.setenv("GPUDRA_MPS_SUPERVISOR", "off")
    port = real_mps_daemons(state, DriverPaths(state / "no-driver"))
    assert port.daemons() == {}
    port.stop("a")
    assert not state.exists()
    with pytest.raises(MpsFailed, match="switched off"):
        port.start(MpsDaemon("a", ("GPU-1",), memory_limits=(("GPU-1", GIB),)))
