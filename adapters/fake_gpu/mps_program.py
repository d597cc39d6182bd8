"""Provides the stand-in `nvidia-cuda-mps-control` of a simulated machine whose state is on disk."""

import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from adapters.fake_gpu.machine import SimulatedMachine
from adapters.fake_gpu.mps import MpsFault
from core.errors import Code, Unreachable
from core.model.container_edits import ContainerEdits, Mount

KILL = "rehearse_crash"
"""This command crashes the daemon, for a caller that cannot see its process. The real daemon lacks it."""

_SCRIPT = Path(__file__).with_name("mps-control.sh")
_FAULT_FILE = "mps-fault"


class SimulatedMps:
    """Implements `ControlProgram` with mps-control.sh."""

    def __init__(self, machine: SimulatedMachine, directory: Path) -> None:
        """Take the directory that holds the machine's state, which has the same path on the host."""
        self._machine = machine
        self._directory = directory

    def epoch(self) -> str:
        return f"simulated {self._machine.state().driver_loads}"

    def driver_version(self) -> str:
        return self._machine.state().driver_version

    def require_installed(self) -> None:
        """Do nothing, since the stand-in comes with gpudra."""

    def command(self, shm: Path) -> Sequence[str]:
        """Return the command that runs the stand-in. It shares no memory, so it needs no privilege."""
        return (
            "env",
            f"GPUDRA_PYTHON={sys.executable}",
            f"GPUDRA_MACHINE={self._directory}",
            "sh",
            str(_SCRIPT),
        )

    def client_edits(self) -> ContainerEdits:
        copy, script = self._directory / "for-containers/nvidia-cuda-mps-control", _SCRIPT.read_bytes()
        with _as_disk_failure(copy):
            if not copy.exists() or copy.read_bytes() != script:
                _replace(copy, script, 0o755)
        return ContainerEdits(mounts=(Mount("/usr/bin/nvidia-cuda-mps-control", str(copy)),))

    def set_fault(self, fault: MpsFault) -> None:
        """Set the fault of the daemons that start from here on."""
        with _as_disk_failure(path := self._directory / _FAULT_FILE):
            _replace(path, fault.encode(), 0o644)


def read_fault(directory: Path) -> MpsFault:
    with suppress(OSError, ValueError):
        return MpsFault((directory / _FAULT_FILE).read_text())
    return MpsFault.NONE


def _replace(path: Path, content: bytes, mode: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
        draft.write(content)
    Path(draft.name).chmod(mode)
    Path(draft.name).replace(path)


@contextmanager
def _as_disk_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"{path} cannot be written: {error.strerror}"
        raise Unreachable(
            Code.DISK_FAILED, cause, "Check the directory's permissions and free space"
        ) from error
