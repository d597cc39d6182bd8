"""A host of three GPUs, and ways to see which process holds which."""

from adapters.fake_gpu.models import MODELS
from adapters.fake_gpu.spec import GpuSpec
from adapters.nvml.backend import NvmlBackend
from adapters.nvml.errors import Deadlines
from core.model.gpu import TimeSlice

from .short_deadlines import surveyed_gpus
from .standin import Host

IMPATIENT = Deadlines(gpu_seconds=1)
EAGER = Deadlines(retry_seconds=0.01)


THREE_GPUS = [GpuSpec(MODELS["t4"], persistence_mode=False)] * 3
"""Without persistence mode, so that a GPU left without a client for a moment forgets its settings."""


def uuid(host: Host, index: int) -> str:
    return host.machine.state().gpus[index].hardware.uuid


def tuned(host: Host, deadlines: Deadlines) -> NvmlBackend:
    gpus = surveyed_gpus(host, deadlines)
    gpus.set_time_slice(uuid(host, 2), TimeSlice.LONG)
    return gpus


def still_tuned(host: Host) -> bool:
    host.driver.clients()
    return host.machine.time_slice("2") is TimeSlice.LONG


def processes(host: Host) -> set[int]:
    return {call.pid for call in host.driver.calls if call.name == "InitWithFlags"}


def held(host: Host) -> list[set[int]]:
    """For each process that has a GPU open, the GPUs."""
    return sorted(filter(None, host.driver.clients().values()), key=min)


def holder_of(host: Host, index: int) -> int:
    (pid,) = (pid for pid, gpus in host.driver.clients().items() if index in gpus)
    return pid
