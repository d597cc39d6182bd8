"""What is sent to an agent's pod, run here by the real command on simulated GPUs in a directory."""

import os
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

from adapters.disk.host import read_boot_id
from gpudra.backends import new_machine
from gpudra.scenarios.live_world import LiveHost
from gpudra.settings import simulation_directory
from tests.support.cluster.commands import run
from tests.support.real_namespace import GPUDRA

AGENT = {"metadata": {"namespace": "gpudra", "name": "agent"}, "spec": {"nodeName": "a"}}


def test_disturbed_gpus_are_put_back_as_they_were(tmp_path, monkeypatch):
    machine = new_machine("t4:2", "a", read_boot_id, simulation_directory(tmp_path))
    machine.lose("0")
    before = machine.state()
    env = {"PATH": f"{Path(GPUDRA).parent}:{os.defpath}", "KUBELET_PLUGINS_DIRECTORY_PATH": str(tmp_path)}
    monkeypatch.setattr(
        "gpudra.scenarios.live_world.exec_in_pod", lambda *call: run(call[-1], env=env).stdout
    )
    host = LiveHost("a", True, SimpleNamespace(find=lambda *_, **__: [AGENT]), None)

    host.machine.load_driver("590.44.01")
    host.machine.fail("1", "memory", "not-supported", 2)
    host.machine.xid("1", 79)
    state = machine.state()
    assert (state.driver_version, [gpu.lost for gpu in state.gpus]) == ("590.44.01", [False, True])
    host.restore()
    history = {"driver_loads": before.driver_loads + 3, "xids": state.xids, "xid_count": 1}
    assert machine.state() == replace(before, **history)
