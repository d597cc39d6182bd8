"""The cards' device nodes: which ones a container gets, and making those that nobody has made yet."""

import logging
import os
import stat
from collections.abc import Iterable
from pathlib import Path

from adapters.nvml.kernel import Kernel
from adapters.nvml.programs import find_program, run
from adapters.nvml.root import OWN_ROOT, Root
from core.cards import Card
from core.edits import DeviceNode
from core.problems import Code, GpuCallFailed, Unreachable

CAPABILITIES = "nvidia-caps"
"""The folder of the nodes that open partitions, and the name of their major number."""

_CAPABILITY_PARAMETERS = {"DeviceFileMode": 0o444}
_CONTROL_MINOR = 255
_UVM_MINORS = {"nvidia-uvm": 0, "nvidia-uvm-tools": 1}

_log = logging.getLogger(__name__)


class DeviceNodes:
    def __init__(self, driver: Root, host: Root | None) -> None:
        self._driver = driver
        self._host = host or OWN_ROOT

    def root(self) -> Root:
        """A driver in a container keeps its nodes in its own /dev."""
        if _has(self._driver, "nvidiactl"):
            return self._driver
        return self._driver if _has(self._driver, "") and not _has(self._host, "nvidiactl") else self._host

    def find(self, essential: Iterable[str], optional: Iterable[str]) -> tuple[DeviceNode, ...]:
        root, names = self.root(), list(essential)
        for name in names:
            if not _has(root, name):
                raise Unreachable(
                    Code.DRIVER_FILES_MISSING,
                    f"The device node {root.host / 'dev' / name} does not exist",
                    "Run `nvidia-smi` and `nvidia-modprobe -u -c 0` where the driver is installed",
                )
        names += [name for name in optional if _has(root, name)]
        on_host = str(root.host).rstrip("/")
        return tuple(DeviceNode(f"/dev/{name}", f"{on_host}/dev/{name}") for name in names)


class NodeMaker:
    """Nothing loads nvidia-uvm or makes its nodes until the host first runs CUDA, which it may never do."""

    def __init__(self, nodes: DeviceNodes, driver: Root, kernel: Kernel, seconds: float) -> None:
        self._nodes = nodes
        self._driver = driver
        self._kernel = kernel
        self._seconds = seconds
        self._complaint = ""

    def make_missing(self, cards: Iterable[Card]) -> None:
        """Never fails: a node that is still missing fails the claims that need it."""
        minors = {"nvidiactl": _CONTROL_MINOR, **{f"nvidia{card.minor}": card.minor for card in cards}}
        self.provide(minors | _UVM_MINORS)

    def provide(self, minors: dict[str, int]) -> None:
        """By their names under /dev. Never fails."""
        root = self._nodes.root()
        missing = {name: minor for name, minor in minors.items() if not _has(root, name)}
        try:
            if missing:
                self._make(root, missing)
        except OSError as error:
            self._complain(str(error))
        except GpuCallFailed as error:
            self._complain(error.problem.cause)

    def _make(self, root: Root, missing: dict[str, int]) -> None:
        if root is OWN_ROOT:
            raise GpuCallFailed("the driver root has no /dev, and the host's cannot be reached from here")
        parameters = self._kernel.parameters()
        if not parameters.get("ModifyDeviceFiles", 1):
            raise GpuCallFailed("the kernel module was loaded with NVreg_ModifyDeviceFiles=0")
        for name, minor in missing.items():
            major = self._major_of(name)
            if not _has(root, name):
                own = _CAPABILITY_PARAMETERS if name.startswith(CAPABILITIES) else parameters
                _make_node(root.local / "dev", name, os.makedev(major, minor), own)
                _log.info("Made the device node %s", root.host / "dev" / name)

    def _major_of(self, name: str) -> int:
        if name.startswith(CAPABILITIES):
            return self._major(CAPABILITIES)
        return self._uvm_major() if name in _UVM_MINORS else self._major("nvidia-frontend", "nvidia")

    def _uvm_major(self) -> int:
        if "nvidia-uvm" not in self._kernel.majors():
            self._load_uvm()
        return self._major("nvidia-uvm")

    def _major(self, *names: str) -> int:
        majors = self._kernel.majors()
        if major := next(filter(None, map(majors.get, names)), None):
            return major
        raise GpuCallFailed(f"the kernel module {names[-1]} is not loaded")

    def _load_uvm(self) -> None:
        """The kernel's modules are under the driver root, so that is where the program has to run."""
        if program := find_program(self._driver, "nvidia-modprobe"):
            enter = () if self._driver.local == Path("/") else ("chroot", str(self._driver.local))
            outcome = run((*enter, str(program.path), "-u", "-c", "0"), self._seconds)
            if outcome.status:
                raise GpuCallFailed(f"nvidia-modprobe {outcome}")

    def _complain(self, complaint: str) -> None:
        if complaint != self._complaint:
            _log.warning("Missing device nodes cannot be made: %s", complaint)
        self._complaint = complaint


def _has(root: Root, name: str) -> bool:
    return os.access(f"{root.local}/dev/{name}", os.F_OK)


def _make_node(dev: Path, name: str, number: int, parameters: dict[str, int]) -> None:
    """With the owner and mode that the administrator gave the kernel module."""
    (path := dev / name).parent.mkdir(exist_ok=True)
    os.mknod(path, stat.S_IFCHR, number)
    path.chmod(parameters.get("DeviceFileMode", 0o666))
    os.chown(path, parameters.get("DeviceFileUID", 0), parameters.get("DeviceFileGID", 0))
    # Some releases of runc and systemd look devices up here, and drop those they miss on a reload.
    by_number = dev / "char" / f"{os.major(number)}:{os.minor(number)}"
    if by_number.parent.is_dir() and not by_number.is_symlink():
        by_number.symlink_to(f"../{name}")
