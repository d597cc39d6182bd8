"""The parts of the driver that a container gets besides libraries. All are optional."""

import platform
from collections.abc import Iterator
from pathlib import PurePosixPath

from adapters.nvml.kernel import Kernel
from adapters.nvml.programs import find_program
from adapters.nvml.root import File, Root
from core.edits import Mount

_PROGRAMS = (
    "nvidia-smi",
    "nvidia-debugdump",
    "nvidia-persistenced",
    "nvidia-cuda-mps-control",
    "nvidia-cuda-mps-server",
    "nvidia-imex",
    "nvidia-imex-ctl",
)
_CONFIG_FOLDERS = ("/etc", "/usr/local/share", "/usr/share")
_CONFIGS = (
    "glvnd/egl_vendor.d/10_nvidia.json",
    "egl/egl_external_platform.d/10_nvidia_wayland.json",
    "egl/egl_external_platform.d/15_nvidia_gbm.json",
    "nvidia/nvoptix.bin",
    "X11/xorg.conf.d/10-nvidia.conf",
    "X11/xorg.conf.d/nvidia-drm-outputclass.conf",
)
_CONFIGS_FOR_ETC = (
    "vulkan/icd.d/nvidia_icd.json",
    f"vulkan/icd.d/nvidia_icd.{platform.machine()}.json",
    "vulkan/icd.d/nvidia_layers.json",
    "vulkan/implicit_layer.d/nvidia_layers.json",
    "OpenCL/vendors/nvidia.icd",
)
_XORG_FOLDERS = ("/usr/lib/xorg/modules", "/usr/lib64/xorg/modules")
_SOCKETS = ("nvidia-persistenced/socket", "nvidia-fabricmanager/socket")
_MPS_PIPES = "/tmp/nvidia-mps"
_SOCKET_OPTIONS = ("nosuid", "nodev", "rbind", "rprivate", "noexec")


def programs(root: Root) -> Iterator[Mount]:
    """In /usr/bin, which is on every image's PATH."""
    for name in _PROGRAMS:
        if file := find_program(root, name):
            yield Mount(f"/usr/bin/{name}", file.host_path)


def firmware(root: Root, version: str, kernel: Kernel) -> Iterator[Mount]:
    # GKE keeps it at the top of the driver root. Of two files with one name the kernel takes the first.
    folders = (*kernel.firmware_folders(), "/firmware")
    found: dict[str, File] = {}
    for folder in reversed(folders):
        found.update(root.glob(f"{folder}/nvidia/{version}", "gsp*.bin"))
    for name, file in found.items():
        yield Mount(f"/lib/firmware/nvidia/{version}/{name}", file.host_path)


def graphics_configs(root: Root) -> Iterator[Mount]:
    for name in _CONFIGS:
        for folder in _CONFIG_FOLDERS:
            if file := root.find(f"{folder}/{name}"):
                yield Mount(f"{folder}/{name}", file.host_path)
                break
    for name in _CONFIGS_FOR_ETC:
        if file := root.first((*_CONFIG_FOLDERS, "/"), name):
            yield Mount(f"/etc/{name}", file.host_path)


def xorg_modules(root: Root, version: str, library_folder: PurePosixPath) -> Iterator[Mount]:
    """In the folder that the host has them in, which its X configuration names."""
    folders = [library_folder / "nvidia/xorg"]
    folders += [PurePosixPath(base, kind) for base in _XORG_FOLDERS for kind in ("drivers", "extensions")]
    for folder in folders:
        for name, file in root.glob(str(folder), "nvidia_drv.so", f"libglxserver_nvidia.so.{version}"):
            yield Mount(str(folder / name.removesuffix(f".{version}")), file.host_path)


def sockets(root: Root) -> Iterator[Mount]:
    for name in _SOCKETS:
        if file := root.first(("/run", "/var/run"), name):
            yield Mount(f"/var/run/{name}", file.host_path, _SOCKET_OPTIONS)
    if file := root.find(_MPS_PIPES):
        yield Mount(_MPS_PIPES, file.host_path, _SOCKET_OPTIONS)
