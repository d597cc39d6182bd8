"""Which driver is installed now, as far as files can tell."""

from dataclasses import dataclass
from pathlib import Path

from adapters.nvml.files import stamp_of
from adapters.nvml.kernel import Kernel
from adapters.nvml.libraries import find_nvml, library_missing
from adapters.nvml.root import File, Root, Search
from core.problems import DriverUnavailable


@dataclass(frozen=True)
class Installation:
    """A process that loaded NVML under one of these is out of date under any other."""

    library: Path
    library_stamp: tuple[int, ...] | None
    """Its device, inode and time of writing. A new label or link does not make it another library."""
    module: tuple[str, int | None]
    bus_ids: tuple[str, ...]
    """The cards that the module drives. Some imitations of NVML have cards and no module."""

    def same_driver(self, other: "Installation") -> bool:
        return (self.library_stamp, self.module) == (other.library_stamp, other.module)


class InstalledDriver:
    def __init__(self, root: Root, kernel: Kernel) -> None:
        self._root = root
        self._kernel = kernel
        self._nvml: Search[str | None, File | None] = Search(root, find_nvml)

    def library(self) -> File:
        """Of several, the one that has the kernel module's version."""
        if library := self._nvml.result(self._kernel.module()[0] or None):
            return library
        raise DriverUnavailable(*library_missing(self._root))

    def inspect(self) -> Installation:
        library = self.library().local
        stamp = stamp_of(library)
        identity = stamp and (stamp.device, stamp.inode, stamp.modified_ns)
        return Installation(library, identity, self._kernel.module(), self._kernel.bus_ids())
