"""The time slice, which NVML has no call for, through `nvidia-smi compute-policy`."""

import re

from adapters.nvml.device import Device
from adapters.nvml.errors import from_nvidia_smi
from adapters.nvml.installation import InstalledDriver
from adapters.nvml.programs import Outcome, find_program
from adapters.nvml.root import Root
from adapters.nvml.supervisor import Supervisor
from core.cards import TimeSlice
from core.problems import GpuCallFailed, NotSupported

_ROW = re.compile(rf"Timeslice\s+({'|'.join(value.value for value in TimeSlice)})\b", re.IGNORECASE)


class TimeSlices:
    def __init__(self, root: Root, driver: InstalledDriver, supervisor: Supervisor, seconds: float) -> None:
        self._supervisor = supervisor
        self._root = root
        self._driver = driver
        self._seconds = seconds

    def read(self, uuid: str) -> TimeSlice:
        if row := _ROW.search(self._compute_policy(uuid, "-l")):
            return TimeSlice(row[1].capitalize())
        raise NotSupported(f"nvidia-smi lists no time slice for {uuid}")

    def write(self, uuid: str, value: TimeSlice) -> None:
        self._compute_policy(uuid, "--set-timeslice", str(list(TimeSlice).index(value)))

    def _compute_policy(self, uuid: str, *args: str) -> str:
        def run(device: Device) -> Outcome:
            # It is for NVML to say that a card is lost, and not for an exit status.
            device.ask("nvmlDeviceGetComputeMode")
            argv = (self._program(), "compute-policy", "-i", uuid, *args)
            return device.run(argv, self._driver.library().local, self._seconds)

        outcome = self._supervisor.on_card(uuid, run)
        if outcome.status:
            raise from_nvidia_smi(outcome.status, f"nvidia-smi {outcome}")
        return outcome.output

    def _program(self) -> str:
        if program := find_program(self._root, "nvidia-smi"):
            return str(program.local)
        raise GpuCallFailed(
            f"There is no nvidia-smi under {self._root.host}, and nothing else can reach the time slice",
            "Install the driver's utilities",
        )
