"""Making the device nodes that a freshly booted node lacks."""

import os
import shutil
from pathlib import Path

import pytest

from .conftest import MakeHost
from .standin import Host, compiled
from .standin.kernel_files import UVM_MAJOR
from .standin.roots import put

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can make device nodes")

MODPROBE = r"""
#include <stdio.h>
int main(int argc, char **argv) {
    return argc != 4 || fputs("195 nvidia-frontend\n234 nvidia-uvm\n", fopen("/proc/devices", "w")) < 0;
}
"""


@pytest.fixture
def host(make_host: MakeHost) -> Host:
    host = make_host("t4", "operator")
    shutil.rmtree(host.dev)
    (host.dev / "char").mkdir(parents=True)
    return host


def numbers(node: Path) -> tuple[int, int]:
    return os.major(node.stat().st_rdev), os.minor(node.stat().st_rdev)


def test_by_default_a_survey_makes_nothing(host: Host) -> None:
    host.gpus().survey()

    assert not list(host.dev.glob("nvidia*"))


@needs_root
def test_missing_nodes_are_made_as_the_kernel_module_says(host: Host) -> None:
    put(host.proc / "driver/nvidia/params", b"ModifyDeviceFiles: 1\nDeviceFileGID: 44\nDeviceFileMode: 432\n")

    host.gpus(create_device_nodes=True).survey()

    assert {node.name: numbers(node) for node in host.dev.glob("nvidia*")} == {
        "nvidiactl": (195, 255),
        "nvidia0": (195, 0),
        "nvidia-uvm": (UVM_MAJOR, 0),
        "nvidia-uvm-tools": (UVM_MAJOR, 1),
    }
    status = (host.dev / "char/195:0").stat()
    assert (status.st_gid, status.st_mode & 0o777) == (44, 0o660)


@needs_root
def test_nvidia_uvm_is_loaded_from_inside_the_driver_root(
    host: Host, caplog: pytest.LogCaptureFixture
) -> None:
    put(host.root / "proc/devices", b"195 nvidia-frontend\n")
    gpus = host.gpus(create_device_nodes=True, proc_root=host.root / "proc")
    gpus.survey()
    assert "nvidia-uvm is not loaded" in caplog.text

    put(host.root / "usr/bin/nvidia-modprobe", compiled.static_program(MODPROBE), executable=True)
    gpus.survey()

    assert numbers(host.dev / "nvidia-uvm") == (234, 0)


def test_an_administrator_who_manages_the_nodes_is_obeyed_and_told_once(
    host: Host, caplog: pytest.LogCaptureFixture
) -> None:
    put(host.proc / "driver/nvidia/params", b"ModifyDeviceFiles: 0\n")
    gpus = host.gpus(create_device_nodes=True)

    assert gpus.survey() == gpus.survey()

    assert not list(host.dev.glob("nvidia*"))
    assert caplog.text.count("ModifyDeviceFiles=0") == 1


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="this machine has nodes of its own")
def test_no_node_is_made_in_a_dev_that_may_not_be_the_hosts(
    make_host: MakeHost, caplog: pytest.LogCaptureFixture, monkeypatch: pytest.MonkeyPatch
) -> None:
    gpus = make_host("t4", "gke").gpus(create_device_nodes=True, host_root=None)
    monkeypatch.delattr(os, "mknod")

    gpus.survey()

    assert "the host's cannot be reached" in caplog.text
