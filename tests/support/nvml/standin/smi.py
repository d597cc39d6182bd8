"""What nvidia-smi does on simulated GPUs."""

from adapters.fake_gpu.driver import UNSUPPORTED_STATUS, time_slice_refusal
from adapters.fake_gpu.machine import SimulatedMachine
from core.errors import DriverUnavailable, GpuLost, NotSupported
from core.model.gpu import TimeSlice

_LISTING = """\
+-------------------------------------+
| GPU compute policies:               |
| GPU     Name           Value        |
|=====================================|
| {index:3}   Timeslice       {value:14}|
+-------------------------------------+
"""


def nvidia_smi(machine: SimulatedMachine, args: list[str]) -> tuple[int, str]:
    """The exit status and the output."""
    try:
        return _compute_policy(machine, args)
    except DriverUnavailable:
        return 9, "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.\n"
    except GpuLost:
        known = any(gpu.hardware.uuid in args for gpu in machine.state().gpus)
        return (255, "Problem with GPU: GPU is lost.\n") if known else (6, "No devices were found\n")


def _compute_policy(machine: SimulatedMachine, args: list[str]) -> tuple[int, str]:
    match args:
        case ["compute-policy", "-i", gpu, "-l"]:
            try:
                return 0, _LISTING.format(index=_index(machine, gpu), value=machine.time_slice(gpu).value)
            except NotSupported:
                return UNSUPPORTED_STATUS, "Failed to list compute policies : Not Supported\n"
        case ["compute-policy", "-i", gpu, "--set-timeslice", "0" | "1" | "2" | "3" as level]:
            value = list(TimeSlice)[int(level)]
            try:
                machine.set_time_slice(gpu, value)
            except NotSupported:
                return UNSUPPORTED_STATUS, time_slice_refusal(_index(machine, gpu), value) + "\n"
            # The real text is not known, so this one would mislead anything that read it.
            return 0, "Failed? Not Supported? Only the exit status tells.\n"
    return 2, "Invalid combination of input arguments.\n"


def _index(machine: SimulatedMachine, gpu: str) -> int:
    return machine.gpu(gpu).hardware.index
