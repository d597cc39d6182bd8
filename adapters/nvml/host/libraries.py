"""Finds the driver's libraries, wherever its installer put them, and tells which driver is installed.

The two ELF fields that this needs are read by hand: pyelftools would add 2 MiB to the agent, and takes twenty
times as long for each library.
"""

import os
import platform
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import BinaryIO, NamedTuple

from adapters.nvml.host.files import stamp_of, text_of
from adapters.nvml.host.kernel import Kernel
from adapters.nvml.host.root import CachedSearch, HostFile, Root
from core.errors import CHECK_ROOT, Code, DriverUnavailable, Unreachable

NVML = "libnvidia-ml.so.1"
CUDA = "libcuda.so.1"
MULTIARCH = f"{platform.machine()}-linux-gnu"

_DIRECTORIES = (
    "/",
    *(
        f"{prefix}/{directory}"
        for prefix in ("/usr", "")
        for directory in ("lib64", f"lib/{MULTIARCH}", f"lib/{MULTIARCH}/nvidia/current")
    ),
    "/usr/local/glibc/usr/lib",  # Talos
    "/usr/local/glibc/lib",
    "/usr/local/lib",
    "/usr/lib",  # Arch
    f"/usr/lib/{MULTIARCH}/nvidia/tesla*",  # Debian
    "/usr/lib64/nvidia",  # Some RPM packages
    "/usr/lib/nvidia/tesla",  # Bottlerocket
    "/opt/nvidia/current/usr/lib64",  # Flatcar
    "/run/opengl-driver/lib",  # NixOS
    "/home/kubernetes/bin/nvidia/lib64",  # GKE
    "/var/lib/nvidia/lib64",  # Container-Optimized OS
)
_OPERATOR_ROOT = "/run/nvidia/driver"
_MAX_NAMED_FILES = 6
# These parts of the driver have version numbers of their own.
_VERSIONED_APART = ("libnvidia-egl-*.so.*.*", "libnvidia-nvvm70.so.*")
# Programs load these names although they are no library's SONAME, and the host may lack them.
_ALIASES = {
    CUDA: "libcuda.so",
    "libnvidia-opticalflow.so.1": "libnvidia-opticalflow.so",
    "libGLX_nvidia.so.0": "libGLX_indirect.so.0",
    "libnvidia-allocator.so.1": "gbm/nvidia-drm_gbm.so",
    "libvdpau_nvidia.so.1": "vdpau/libvdpau_nvidia.so.1",
}

# Only ELF files that are 64-bit and little-endian are read, as on every machine that the driver runs on.
_MAGIC = b"\x7fELF\x02\x01"
_HEADER = struct.Struct("<32xQ16xH")  # Where the segments are listed, and how many there are.
_SEGMENT = struct.Struct("<I4xQQ8xQ16x")
_ENTRY = struct.Struct("<qQ")
_PT_LOAD, _PT_DYNAMIC, _PT_INTERP = 1, 2, 3
_DT_STRTAB, _DT_SONAME = 5, 14
_MAX_DYNAMIC_BYTES = 4096 * _ENTRY.size
_BAD_ELF_ERRORS = (OSError, struct.error, LookupError, ValueError, OverflowError)


@dataclass(frozen=True)
class Library:
    """Describes one of the driver's libraries. Its names are relative to the library directory."""

    file: HostFile
    name: str
    soname: str
    aliases: tuple[str, ...]


@dataclass(frozen=True)
class Installation:
    """Identifies the installed driver.

    A process that loaded NVML under one is out of date under any other.
    """

    library: Path
    library_stamp: tuple[int, ...] | None
    """This is its device, inode and modification time, which a new label or link does not change."""
    module: tuple[str, int | None]
    bus_ids: tuple[str, ...]
    """The module drives these GPUs. Some imitations of NVML have GPUs and no module."""

    def same_driver(self, other: "Installation") -> bool:
        return (self.library_stamp, self.module) == (other.library_stamp, other.module)


class InstalledDriver:
    """Finds out which driver is installed, as far as files can show."""

    def __init__(self, root: Root, kernel: Kernel) -> None:
        self._root = root
        self._kernel = kernel
        self._nvml: CachedSearch[str | None, HostFile | None] = CachedSearch(root, find_nvml)

    def library(self) -> HostFile:
        """Return the NVML library: of several, the one that has the kernel module's version."""
        if library := self._nvml.result(self._kernel.module()[0] or None):
            return library
        raise DriverUnavailable(*library_missing(self._root))

    def inspect(self) -> Installation:
        library = self.library().local
        stamp = stamp_of(library)
        identity = stamp and (stamp.device, stamp.inode, stamp.modified_ns)
        return Installation(library, identity, self._kernel.module(), self._kernel.bus_ids())


def find_nvml(root: Root, version: str | None = None) -> HostFile | None:
    """Return the library of this version if there is one, and otherwise the first that is found."""
    first = None
    for file in _each_nvml(root):
        if not version or file.path.name.endswith(f".so.{version}"):
            return file
        first = first or file
    return first


def library_missing(root: Root, name: str = NVML) -> tuple[str, str]:
    """Return a cause that says what the root has in place of this library, and a remedy."""
    seen_at = "" if root.local == root.host else f" (mounted at {root.local})"
    facts = [f"There is no {name} under {root.host}{seen_at}"]
    if others := list(dict.fromkeys(_essentials_present(root))):
        facts.append(f"it has {', '.join(others[:_MAX_NAMED_FILES])}")
    if absent := [directory for directory in root.search_path if not root.find(directory)]:
        facts.append(f"of the search path it lacks {', '.join(absent)}")
    if not others and root.find(f"{_OPERATOR_ROOT}/usr"):
        facts.append(f"the GPU Operator's driver is in {root.host / _OPERATOR_ROOT[1:]}")
    install = (
        "Finish installing the driver and run ldconfig, or reboot if its version has changed"
        if others
        else "Install the NVIDIA driver"
    )
    elsewhere = "name other directories with --driver-search-path or the chart's driverSearchPath"
    return "; ".join(facts), f"{install}; {elsewhere}; and {CHECK_ROOT}"


def find_libraries(root: Root, version: str) -> list[Library]:
    """Return every library of this version of the driver, beginning with CUDA's."""
    found: dict[str, Library] = {}
    for directory in _library_directories(root):
        for library in _libraries_in(root, directory, version):
            found.setdefault(library.soname, library)
    for essential in CUDA, NVML:
        if essential not in found:
            cause, remedy = library_missing(root, f"{essential.removesuffix('1')}{version}")
            raise Unreachable(Code.DRIVER_FILES_MISSING, f"{cause}; driver {version} is running", remedy)
    return [found.pop(CUDA), *found.values()]


def _each_nvml(root: Root) -> Iterator[HostFile]:
    for directory in root.directories(_DIRECTORIES):
        if file := _loadable(root.find(f"{directory}/{NVML}")):
            yield file
    yield from filter(None, (_loadable(root.find(path)) for path in _in_loader_cache(root)))


def _library_directories(root: Root) -> list[str]:
    beside_nvml = (str(file.path.parent) for file in _each_nvml(root))
    directories = map(root.find, (*root.search_path, *beside_nvml, *root.directories(_DIRECTORIES)))
    return list(dict.fromkeys(str(directory.path) for directory in directories if directory))


def _essentials_present(root: Root) -> Iterator[str]:
    for directory in _library_directories(root):
        for _, file in root.glob(directory, "libcuda.so.*.*", "libnvidia-ml.so.*.*"):
            yield file.host_path if _loadable(file) else f"{file.host_path} (not a 64-bit library)"


def _libraries_in(root: Root, directory: str, version: str) -> list[Library]:
    libraries = [
        _library(root, directory, f"{subdirectory}{name}", file)
        for subdirectory in ("", "vdpau/")
        for name, file in root.glob(f"{directory}/{subdirectory}", f"lib*.so.{version}", *_VERSIONED_APART)
        if _loadable(file)
    ]
    # An upgrade may leave an older file with the same SONAME behind. The host's link says which is current.
    return sorted(libraries, key=lambda library: root.find(f"{directory}/{library.soname}") != library.file)


def _library(root: Root, directory: str, name: str, file: HostFile) -> Library:
    def linked(link: str) -> bool:
        return root.find(f"{directory}/{link}") == file

    bare = f"{name.partition('.so.')[0]}.so"
    if declared := read_soname(file.local):
        soname = str(PurePosixPath(name).with_name(declared))
    else:
        soname = next(filter(linked, (f"{bare}.{major}" for major in range(10))), name)
    is_needed = linked(bare) or bare == "libnvidia-vulkan-producer.so"
    aliases = {bare if is_needed else None, _ALIASES.get(soname)} - {soname}
    return Library(file, name, soname, tuple(sorted(filter(None, aliases))))


def _loadable(file: HostFile | None) -> HostFile | None:
    return file if file and _is_64_bit(file.local) else None


def _in_loader_cache(root: Root) -> list[str]:
    cache = root.find("/etc/ld.so.cache")
    return re.findall(rf"\0(/[^\0]*/{re.escape(NVML)})(?=\0)", text_of(cache.local)) if cache else []


class _Segment(NamedTuple):
    kind: int
    offset: int
    address: int
    size: int


def _is_64_bit(path: Path) -> bool:
    """Return whether this is a 64-bit ELF file. Drivers ship 32-bit libraries too, under the same names."""
    try:
        with path.open("rb") as file:
            return file.read(len(_MAGIC)) == _MAGIC
    except OSError:
        return False


def read_soname(path: Path) -> str | None:
    """Return the name by which programs load a shared library, if it declares a valid one."""
    try:
        with path.open("rb") as file:
            name = _soname_in(file)
    except _BAD_ELF_ERRORS:
        return None
    return name if ".so" in name and "/" not in name else None


def read_interpreter(path: Path) -> str | None:
    """Return the path of the dynamic loader that a program names, if any."""
    try:
        with path.open("rb") as file:
            segment = {segment.kind: segment for segment in _segments(file)}[_PT_INTERP]
            return os.pread(file.fileno(), 4096, segment.offset).partition(b"\0")[0].decode()
    except _BAD_ELF_ERRORS:
        return None


def _soname_in(file: BinaryIO) -> str:
    def read(offset: int, size: int) -> bytes:
        return os.pread(file.fileno(), size, offset)

    segments = _segments(file)
    dynamic = {segment.kind: segment for segment in segments}[_PT_DYNAMIC]
    entries = dict(_ENTRY.iter_unpack(read(dynamic.offset, min(dynamic.size, _MAX_DYNAMIC_BYTES))))
    offset = _offset_of(entries[_DT_STRTAB] + entries[_DT_SONAME], segments)
    return read(offset, 255).partition(b"\0")[0].decode()


def _segments(file: BinaryIO) -> list[_Segment]:
    start, count = _HEADER.unpack(os.pread(file.fileno(), _HEADER.size, 0))
    table = os.pread(file.fileno(), count * _SEGMENT.size, start)
    return [_Segment(*fields) for fields in _SEGMENT.iter_unpack(table)]


def _offset_of(address: int, segments: list[_Segment]) -> int:
    """Return where in the file a virtual address lies."""
    for segment in segments:
        if segment.kind == _PT_LOAD and 0 <= address - segment.address < segment.size:
            return segment.offset + address - segment.address
    raise LookupError(address)
