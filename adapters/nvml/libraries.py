"""Finds the driver's libraries, wherever its installer put them."""

import platform
import re
from dataclasses import dataclass
from pathlib import PurePosixPath

from adapters.nvml import elf
from adapters.nvml.files import text_of
from adapters.nvml.root import File, Root
from core.problems import Code, Unreachable

NVML = "libnvidia-ml.so.1"
CUDA = "libcuda.so.1"
MULTIARCH = f"{platform.machine()}-linux-gnu"

_FOLDERS = (
    "/",
    *(
        f"{prefix}/{folder}"
        for prefix in ("/usr", "")
        for folder in ("lib64", f"lib/{MULTIARCH}", f"lib/{MULTIARCH}/nvidia/current")
    ),
    "/usr/local/glibc/usr/lib",  # Talos
    "/usr/local/glibc/lib",
    "/usr/local/lib",
    "/usr/lib",
)
# Parts of the driver that have version numbers of their own.
_VERSIONED_APART = ("libnvidia-egl-*.so.*.*", "libnvidia-nvvm70.so.*")
# Names that programs load although they are nobody's SONAME, and the host may lack them.
_ALIASES = {
    CUDA: "libcuda.so",
    "libnvidia-opticalflow.so.1": "libnvidia-opticalflow.so",
    "libGLX_nvidia.so.0": "libGLX_indirect.so.0",
    "libnvidia-allocator.so.1": "gbm/nvidia-drm_gbm.so",
}


@dataclass(frozen=True)
class Library:
    file: File
    name: str
    """Like the two below, relative to the library folder."""
    soname: str
    aliases: tuple[str, ...]


def find_nvml(root: Root) -> File | None:
    for folder in _FOLDERS:
        if file := _loadable(root.find(f"{folder}/{NVML}")):
            return file
    return next(filter(None, (_loadable(root.find(path)) for path in _in_loader_cache(root))), None)


def find_libraries(root: Root, version: str) -> list[Library]:
    """Every library of this version of the driver, beginning with CUDA's."""
    found: dict[str, Library] = {}
    for folder in _library_folders(root):
        for library in _libraries_in(root, folder, version):
            found.setdefault(library.soname, library)
    for essential in CUDA, NVML:
        if essential not in found:
            raise Unreachable(
                Code.DRIVER_FILES_MISSING,
                f"There is no {essential.removesuffix('1')}{version} under {root.host}",
                "Finish installing this version of the driver, or point --nvidia-driver-root at it",
            )
    return [found.pop(CUDA), *found.values()]


def _library_folders(root: Root) -> list[str]:
    nvml = find_nvml(root)
    folders = map(root.find, (str(nvml.path.parent), *_FOLDERS) if nvml else _FOLDERS)
    return list(dict.fromkeys(str(folder.path) for folder in folders if folder))


def _libraries_in(root: Root, folder: str, version: str) -> list[Library]:
    return [
        _library(root, folder, f"{subfolder}{name}", file)
        for subfolder in ("", "vdpau/")
        for name, file in root.glob(f"{folder}/{subfolder}", f"lib*.so.{version}", *_VERSIONED_APART)
        if _loadable(file)
    ]


def _library(root: Root, folder: str, name: str, file: File) -> Library:
    def linked(link: str) -> bool:
        return root.find(f"{folder}/{link}") == file

    bare = f"{name.partition('.so.')[0]}.so"
    if declared := elf.soname(file.local):
        soname = str(PurePosixPath(name).with_name(declared))
    else:
        soname = next(filter(linked, (f"{bare}.{major}" for major in range(10))), name)
    aliases = {bare if linked(bare) else None, _ALIASES.get(soname)} - {soname}
    return Library(file, name, soname, tuple(sorted(filter(None, aliases))))


def _loadable(file: File | None) -> File | None:
    return file if file and elf.is_64_bit(file.local) else None


def _in_loader_cache(root: Root) -> list[str]:
    cache = root.find("/etc/ld.so.cache")
    return re.findall(rf"\0(/[^\0]*/{re.escape(NVML)})(?=\0)", text_of(cache.local)) if cache else []
