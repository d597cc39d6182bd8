"""One node's MPS, on each implementation. A live one has its supervisor on a thread."""

import json
import os
import signal
import subprocess
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from adapters.fake_gpu.mps_program import KILL, SimulatedMps
from adapters.mps.daemons import OwnPod, SupervisedDaemons
from adapters.mps.process import ControlClient
from adapters.mps.protocol import ControlDir, DriverLocation
from adapters.mps.supervisor import MpsSupervisor
from adapters.nvml.mps_program import DriverMps
from core.model.mps import MpsDaemon, MpsFailed
from gpudra.backends import memory_mps_daemons, new_machine
from tests.support.cluster.waiting import wait_for
from tests.support.nvidia import packages
from tests.support.nvml import standin
from tests.support.nvml.standin import Host
from tests.support.nvml.standin.roots import add_device_node, put

GPUS = "t4:2,p4,h100@mig=3g.40gb"
GIB = 1024**3
DRIVER_550 = "550.163.01"


def until(condition, what):
    return wait_for(condition, what, timeout=30, interval=0.02)


class _Rig:
    def use_driver_550(self):
        self.machine.load_driver(DRIVER_550)

    def daemon(self, name="claim", on=(0,), **values):
        return MpsDaemon(name, tuple(map(self.uuid, on)), **values)

    def answers(self, name):
        with suppress(KeyError, MpsFailed):
            return bool(self.ask(name, "get_default_active_thread_percentage"))
        return False

    def uuid(self, index):
        gpu = self.machine.state().gpus[index]
        return gpu.mig_instances[0].uuid if gpu.mig_instances else gpu.hardware.uuid


class MemoryRig(_Rig):
    def __init__(self):
        self.machine = new_machine(GPUS, "node-1", lambda: "boot")
        self._daemons = memory_mps_daemons(self.machine)
        self.kill, self.reboot = self._daemons.kill, self.machine.reboot

    def open(self):
        return self._daemons

    def ask(self, name, command):
        return self._daemons.running()[name].answer(command)

    def set_fault(self, fault):
        self._daemons.fault = fault

    def upgrade_driver(self):
        self.machine.load_driver("590.1")


class LiveRig(_Rig):
    """On simulated GPUs."""

    site = None

    def __init__(self, directory, cleanup, layout="host"):
        self.host = Host(directory, GPUS, layout)
        self.machine, self.boot_id = self.host.machine, "first"
        self.program = self.simulated = SimulatedMps(self.machine, directory / "machine")
        self.set_fault = self.simulated.set_fault
        # Too long for a socket's path.
        self.control_dir = ControlDir(directory / ("kubelet" * 15) / "mps", shm_root=directory)
        self._cleanup = cleanup

    def supervise(self):
        """Returns what ends the supervisor."""
        supervisor = MpsSupervisor(self.control_dir, lambda site: self.program, lambda: self.boot_id)
        thread = threading.Thread(target=supervisor.run)
        thread.start()

        def end():
            supervisor.stop()
            thread.join()

        self._cleanup.callback(end)
        return end

    def open(self, supervision=None, **options):
        parts = self.control_dir, self.site, self.program, supervision or OwnPod(10), lambda: self.boot_id
        return SupervisedDaemons(*parts, **options)

    def ask(self, name, command):
        slot = self.control_dir.files_of(name)
        return ControlClient(self.simulated.command(slot.shm), slot).ask(command)

    def answers(self, name):
        """A question that meets a daemon on its way out waits for seconds."""
        return self.control_dir.files_of(name).is_supervised() or super().answers(name)

    def pid(self, name):
        return int((self.control_dir.files_of(name).pipe / "nvidia-cuda-mps-control.pid").read_text())

    def kill(self, name):
        pid = self.pid(name)
        self.ask(name, KILL)
        until(lambda: not is_running(pid), "the daemon to die")

    def reboot(self):
        self.boot_id = "second"

    def upgrade_driver(self):
        self.machine.load_driver("590.1")


class DriverRig(LiveRig):
    """On a made-up driver root, which has no shell."""

    def __init__(self, directory, cleanup, layout="host"):
        if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
            pytest.skip("a daemon of real GPUs needs the privilege to mount")
        super().__init__(directory, cleanup, layout)
        host = cleanup.enter_context(self.host)
        self.programs = host.root / host.layout.programs
        put(self.programs / "nvidia-cuda-mps-control", self._control_program(), executable=True)
        put(self.programs / "nvidia-cuda-mps-server", b"#!/bin/sh\n", executable=True)
        (host.dev / "shm").mkdir()
        add_device_node(host.dev / "null")
        self.site = DriverLocation(str(host.root), str(host.top))
        self.program = DriverMps(host.root, host.top, host.sys, stage=directory.parent / "stage")

    def upgrade_driver(self):
        self._install("590.1")

    def use_driver_550(self):
        self._install(DRIVER_550)

    def _install(self, version):
        self.host.change(lambda state: replace(state, driver_version=version))
        self.host.install(version)

    def _control_program(self):
        source = Path(standin.__file__).with_name("nvidia-cuda-mps-control.c")
        command = ",".join(map(json.dumps, self.simulated.command(Path())))
        argv = [
            "cc",
            source,
            f"-DSIMULATED={command}",
            "-o",
            output := self.control_dir.shm.parent / "control",
            "-ldl",
        ]
        subprocess.run(argv, check=True)
        return output.read_bytes()


class NvidiaRig(LiveRig):
    """On NVIDIA's own program of driver 550. It has no GPU, so it can start no server."""

    def __init__(self, directory, cleanup):
        packages.require_nvidia_programs()
        super().__init__(directory, cleanup)
        # The program gets this as its /dev, so that it cannot make nodes in the machine's.
        top = directory / "private"
        (top / "dev/shm").mkdir(parents=True)
        for name in "null", "nvidiactl":
            add_device_node(top / "dev" / name)
        self.module = directory / "sys/module/nvidia"
        put(self.module / "version", packages.driver_version().encode())
        self.site = DriverLocation(str(packages.driver_root()), str(top))
        self.program = DriverMps(
            packages.driver_root(), top, directory / "sys", stage=directory.parent / "stage"
        )

    def ask(self, name, command):
        slot = self.control_dir.files_of(name)
        return ControlClient(self.program.command(slot.shm), slot).ask(command)

    def answers(self, name):
        return (
            self.control_dir.files_of(name).is_supervised()
            or (self.control_dir.files_of(name).pipe / "control").exists()
        )

    def kill(self, name):
        os.kill(pid := self.pid(name), signal.SIGKILL)
        until(lambda: not is_running(pid), "the daemon to die")

    def use_driver_550(self):
        assert packages.driver_version().startswith("550.")

    def upgrade_driver(self):
        put(self.module / "version", b"590.1")


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
