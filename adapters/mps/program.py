"""What differs between real cards and simulated ones."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from core.edits import ContainerEdits


class Program(Protocol):
    """A driver's `nvidia-cuda-mps-control`."""

    def epoch(self) -> str:
        """Changes when the driver goes or is replaced. It is the same in every process of the node."""

    def driver_version(self) -> str:
        """Return the version of the driver that is loaded, which may be empty if none is."""

    def require_installed(self) -> None:
        """Raises MpsFailed."""

    def command(self, shm: Path) -> Sequence[str]:
        """Runs it with `shm` as its /dev/shm, given arguments and CUDA's variables. Raises GpudraError."""

    def client_edits(self) -> ContainerEdits:
        """What a container needs in order to run it, beyond the driver's own edits."""
