"""A whole made-up host: simulated GPUs, their driver, and its files."""

import itertools
import os
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import pytest

from adapters.fake_gpu.container_edits import capability_minor
from adapters.fake_gpu.machine import SimulatedMachine
from adapters.fake_gpu.spec import GpuSpec, lay_out, parse_spec
from adapters.fake_gpu.state import MachineState
from adapters.fake_gpu.store import DiskStore, Store
from adapters.nvml.backend import NvmlBackend

from .driver import Driver
from .kernel_files import write_kernel_files
from .roots import LAYOUTS, add_device_node, install_driver

NODE_NAME = "node-1"

needs_isolation = pytest.mark.skipif(
    subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode != 0,
    reason="hiding a GPU from NVML needs a mount namespace, and so root",
)


class Host:
    """`top` is the host's `/`, and `root` the driver root within it. A `store` in memory is quicker."""

    def __init__(
        self, directory: Path, gpus: str | Sequence[GpuSpec], layout: str = "host", store: Store | None = None
    ) -> None:
        self.layout = LAYOUTS[layout]
        self.top, self.sys, self.proc = directory / "host", directory / "sys", directory / "proc"
        self.root = self.top / self.layout.host_path.lstrip("/")
        self.dev = (self.root if self.layout.own_dev else self.top) / "dev"
        self.flags = [f"--nvidia-driver-root={self.root}", f"--container-driver-root={self.root}"]
        self._store = store or DiskStore(directory / "machine")
        self.machine = SimulatedMachine(self._store, boot_id=lambda: "boot")
        self.machine.install(lay_out(parse_spec(gpus) if isinstance(gpus, str) else gpus, NODE_NAME))

    def __enter__(self) -> Self:
        self._cleanup = ExitStack()
        self.driver = Driver(self.machine, self._store.revision, self.proc / "driver/nvidia/params")
        self._cleanup.callback(self.driver.stop)
        self.install(self.machine.state().driver_version)
        self.change(lambda state: state)
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def gpus(self, **options: Any) -> NvmlBackend:
        """An adapter that sees this host as the agent's container would. It is closed with the host."""
        paths = {
            "host_driver_root": Path(self.layout.host_path),
            "container_driver_root": self.root,
            "host_root": self.top,
            "sys_root": self.sys,
            "proc_root": self.proc,
        }
        gpus = NvmlBackend(**paths | options)
        self._cleanup.callback(gpus.close)
        return gpus

    @property
    def wrapper(self) -> list[str]:
        """A command that is run through this finds the kernel module in /proc, as on a real host."""
        script = 'mount -t tmpfs none /proc/driver && ln -s "$0"/driver/* /proc/driver && exec "$@"'
        return ["unshare", "--mount", "sh", "-c", script, str(self.proc)]

    def install(self, version: str, *, old: bool = False) -> None:
        """Only the files: the kernel keeps its module until `machine.load_driver`."""
        install_driver(self.root, self.layout, version, self.driver.socket, old=old)

    def change(self, change: Callable[[MachineState], MachineState]) -> None:
        """Alter the hardware, and bring /sys, /proc and /dev up to date."""
        state = change(self.machine.state())
        with self._store.locked():
            self._store.save(state)
        write_kernel_files(self.sys, self.proc, state)
        for name in ("ctl", "-uvm", "-uvm-tools", *(gpu.hardware.minor for gpu in state.gpus)):
            add_device_node(self.dev / f"nvidia{name}")
        for gpu in state.gpus:
            for mig, compute_id in itertools.product(gpu.mig_instances, (None, 0)):
                minor = capability_minor(gpu.hardware.minor, mig.id, compute_id)
                add_device_node(self.dev / f"nvidia-caps/nvidia-cap{minor}")

    def age(self) -> None:
        """The adapter remembers nothing about directories that have only just changed."""
        an_hour_ago = time.time() - 3600
        for directory, _, _ in os.walk(self.top):
            os.utime(directory, (an_hour_ago, an_hour_ago))

    def local(self, host_path: str) -> Path:
        return self.top / host_path.lstrip("/")
