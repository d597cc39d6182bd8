"""Finds the driver's own MPS control program, wherever its installer put it."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from adapters.nvml.host.files import text_of
from adapters.nvml.host.kernel import Kernel
from adapters.nvml.host.libraries import find_libraries
from adapters.nvml.host.root import Root, find_program
from core.errors import DriverUnavailable
from core.model.container_edits import ContainerEdits
from core.model.mps import MpsFailed

_IN_MOUNT_NAMESPACE = (sys.executable, "-I", "-S", str(Path(__file__).with_name("mps_mount_namespace.py")))
_PROGRAMS = ("nvidia-cuda-mps-control", "nvidia-cuda-mps-server")


class DriverMps:
    """Implements `ControlProgram` with the real nvidia-cuda-mps-control, in a mount namespace."""

    def __init__(
        self,
        driver_root: Path,
        host_root: Path,
        sys_root: Path = Path("/sys"),
        stage: Path = Path("/run/gpudra-mps"),
        search_path: Sequence[str] = (),
    ) -> None:
        """The roots are paths as this process sees them. `stage` is only a mount point, and stays empty."""
        self._root = Root(driver_root, driver_root, tuple(search_path))
        self._host_root = host_root
        self._kernel = Kernel(sys_root, Path("/proc"))
        self._stage = stage

    def epoch(self) -> str:
        return self.driver_version()

    def driver_version(self) -> str:
        """Return the module's version, or "" while it is being unloaded, so that no server starts on it."""
        is_going = text_of(self._kernel.sys_root / "module/nvidia/initstate") == "going"
        return "" if is_going else self._kernel.module()[0]

    def require_installed(self) -> None:
        for name in _PROGRAMS:
            self._program(name)

    def command(self, shm: Path) -> Sequence[str]:
        if not (version := self.driver_version()):
            raise DriverUnavailable("MPS cannot start, because the nvidia kernel module is not loaded")
        links = {f"bin/{name}": self._program(name) for name in _PROGRAMS}
        # Only NVIDIA's own libraries: the whole of their directory would bring the host's libc too.
        for library in find_libraries(self._root, version):
            names = (name for name in (library.name, library.soname, *library.aliases) if "/" not in name)
            links |= {f"lib/{name}": str(library.file.local) for name in names}
        plan = {"stage": str(self._stage), "shm": str(shm), "dev": self._devices(), "links": links}
        return (*_IN_MOUNT_NAMESPACE, json.dumps(plan))

    def client_edits(self) -> ContainerEdits:
        """Return no edits, since every container has the program already."""
        return ContainerEdits()

    def _program(self, name: str) -> str:
        if program := find_program(self._root, name):
            return str(program.local)
        raise MpsFailed(
            f"There is no {name} under {self._root.local}",
            "Install the driver's compute utilities (on Debian, the package nvidia-cuda-mps)",
        )

    def _devices(self) -> str | None:
        """Return an up-to-date /dev. A container's own lacks the nodes made since it started."""
        directories = (root / "dev" for root in (self._root.local, self._host_root))
        return next(
            (str(dev) for dev in directories if (dev / "nvidiactl").exists() and (dev / "shm").is_dir()), None
        )
