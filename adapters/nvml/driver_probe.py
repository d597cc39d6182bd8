"""Asks whether the driver works, in a process that sees no card and so cannot be held up by one."""

import threading
import time
from dataclasses import dataclass
from typing import Any

from adapters.nvml.child import Child
from adapters.nvml.deadlines import Deadlines
from adapters.nvml.errors import Interrupted, VersionMismatch
from adapters.nvml.installation import Installation
from adapters.nvml.kernel import Kernel
from adapters.nvml.launcher import Launcher
from adapters.nvml.session import start_nvml
from core.problems import DriverUnavailable, GpudraError


@dataclass(frozen=True)
class DriverFacts:
    version: str | None
    cuda_version: tuple[int, int] | None
    unlisted_cards: int
    """How many NVML finds, if the kernel lists none."""
    why_not_isolated: str | None


class DriverProbe:
    """For any thread."""

    def __init__(self, launcher: Launcher, kernel: Kernel, deadlines: Deadlines) -> None:
        self._launcher = launcher
        self._kernel = kernel
        self._deadlines = deadlines
        self._lock = threading.Lock()
        self._child: Child | None = None
        self._installation: Installation | None = None
        self._started_at = 0.0
        self._why_not_isolated: str | None = None

    def ask(self, installation: Installation) -> DriverFacts:
        """Raises DriverUnavailable."""
        with self._lock:
            try:
                child = self._child_for(installation)
                facts = self._ask(child, installation)
            except GpudraError as error:
                if isinstance(error, Interrupted) and self._child:
                    self._child.end()
                raise _unavailable(error, installation) from error
            if installation.bus_ids or facts.unlisted_cards:
                child.end()
            return facts

    def _child_for(self, installation: Installation) -> Child:
        """A node can wait days for its driver or its cards, and asking again costs less than a process."""
        if last := self._child:
            if last.alive and self._installation == installation and not self._has_stale_dev():
                return last
            last.end()
            if not last.exited:
                raise DriverUnavailable("The last attempt to start NVML is still stuck in the kernel")
        self._child = child = self._launcher.start()
        self._installation, self._started_at = installation, time.monotonic()
        self._why_not_isolated = "/proc/driver/nvidia/gpus lists no card"
        if installation.bus_ids:
            self._why_not_isolated = self._call(child, "isolate", None, str(self._kernel.parameters_file))
        return child

    def _has_stale_dev(self) -> bool:
        """An isolated process has a copy of /dev, which lacks any node that has been made since."""
        age_seconds = time.monotonic() - self._started_at
        return not self._why_not_isolated and age_seconds > self._deadlines.retry_seconds

    def _ask(self, child: Child, installation: Installation) -> DriverFacts:
        start_nvml(child, installation, "NVML", self._deadlines.start_seconds)
        version = self._optional(child, "nvmlSystemGetDriverVersion")
        cuda = self._optional(child, "nvmlSystemGetCudaDriverVersion")
        count = 0 if installation.bus_ids else self._call(child, "nvmlDeviceGetCount")
        self._optional(child, "nvmlShutdown")  # It counts the cards only when it starts.
        cuda_version = (cuda // 1000, cuda % 1000 // 10) if cuda else None
        return DriverFacts(version or None, cuda_version, count, self._why_not_isolated)

    def _call(self, child: Child, function: str, *args: object) -> Any:
        return child.call(function, *args, about="NVML", seconds=self._deadlines.start_seconds)

    def _optional(self, child: Child, function: str) -> Any:
        try:
            return self._call(child, function)
        except Interrupted:
            raise
        except GpudraError:
            return None


def _unavailable(error: GpudraError, installation: Installation) -> DriverUnavailable:
    if isinstance(error, VersionMismatch):
        module = installation.module[0] or "of another version"
        return VersionMismatch(
            f"The driver has {installation.library.name}, but its kernel module is {module}"
        )
    if isinstance(error, DriverUnavailable):
        return DriverUnavailable(error.problem.cause, error.problem.remedy)
    return DriverUnavailable(error.problem.cause)
