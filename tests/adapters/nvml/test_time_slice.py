"""Running nvidia-smi, and understanding how it ends."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from adapters.nvml.backend import NvmlBackend
from adapters.nvml.errors import Deadlines
from core.errors import DriverUnavailable, GpuCallFailed, GpuLost, NotSupported
from core.model.gpu import TimeSlice
from tests.support.cluster.waiting import wait_for
from tests.support.nvml.standin import CRASH, HANG, Host

ENDINGS = [
    (2, NotSupported, "status 2: Some reason"),
    (3, NotSupported, "status 3"),
    (4, GpuCallFailed, "as root"),
    (6, GpuLost, "status 6"),
    (8, GpuCallFailed, "power cables"),
    (9, DriverUnavailable, "status 9"),
    (10, GpuCallFailed, "interrupt"),
    (12, DriverUnavailable, "status 12"),
    (13, NotSupported, "status 13"),
    (14, GpuCallFailed, "infoROM"),
    (15, GpuLost, "Xid"),
    (18, DriverUnavailable, "reload the kernel module"),
    (255, GpuCallFailed, "status 255"),
    (CRASH, GpuCallFailed, "signal 11"),
]


@pytest.fixture(scope="module")
def shared(tmp_path_factory: pytest.TempPathFactory) -> Iterator[tuple[Host, NvmlBackend, str]]:
    with Host(tmp_path_factory.mktemp("smi"), "t4") as host:
        gpus = host.gpus()
        yield host, gpus, gpus.discover().gpus[0].uuid


@pytest.mark.parametrize(("status", "kind", "words"), ENDINGS)
def test_each_ending_has_its_own_meaning(
    shared: tuple[Host, NvmlBackend, str], status: int, kind: type[Exception], words: str
) -> None:
    host, gpus, uuid = shared
    host.driver.fail("nvidia-smi", status, stores=b"Some reason.\nMore\n\0")

    with pytest.raises(kind, match=words):
        gpus.set_time_slice(uuid, TimeSlice.SHORT)
    with pytest.raises(kind, match=words):
        gpus.time_slice(uuid)


def test_a_listing_without_a_time_slice_is_not_guessed_at(shared: tuple[Host, NvmlBackend, str]) -> None:
    host, gpus, uuid = shared
    host.driver.fail("nvidia-smi", 0, stores=b"|   0   Timeslice       N/A  |\n\xff\0")

    with pytest.raises(NotSupported, match="lists no time slice"):
        gpus.time_slice(uuid)


def test_a_hung_nvidia_smi_is_ended_at_its_deadline(host: Host) -> None:
    gpus = host.gpus(deadlines=Deadlines(program_seconds=0.5))
    host.driver.fail("nvidia-smi", HANG)

    with pytest.raises(GpuCallFailed, match=r"nvidia-smi did not finish within 0\.5 s"):
        gpus.set_time_slice(gpus.discover().gpus[0].uuid, TimeSlice.LONG)

    process = Path(f"/proc/{host.driver.calls[-1].pid}")
    wait_for(lambda: not process.exists(), "nvidia-smi to be gone", timeout=10, interval=0.01)


def test_an_unusable_nvidia_smi_costs_only_the_time_slice(host: Host) -> None:
    gpus, program = host.gpus(), host.root / "usr/bin/nvidia-smi"
    (gpu,) = gpus.discover().gpus

    program.chmod(0o644)
    with pytest.raises(GpuCallFailed, match="cannot be run: Permission denied"):
        gpus.time_slice(gpu.uuid)
    program.unlink()
    with pytest.raises(GpuCallFailed, match="no nvidia-smi under /"):
        gpus.time_slice(gpu.uuid)

    assert gpus.discover().gpus == (gpu,)


def test_the_library_is_preloaded_for_nvidia_smi_alone(host: Host) -> None:
    gpus, environment = host.gpus(), dict(os.environ)

    assert gpus.time_slice(gpus.discover().gpus[0].uuid) is TimeSlice.DEFAULT

    assert os.environ == environment
    assert str(host.root) not in Path("/proc/self/maps").read_text()
