"""Builds driver roots, laid out as each kind of installation lays them out."""

import os
import platform
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from . import compiled

MULTIARCH = f"{platform.machine()}-linux-gnu"
HOOK_SUBCOMMANDS = (
    "update-ldcache",
    "create-symlinks",
    "chmod",
    "enable-cuda-compat",
    "disable-device-node-modification",
)


@dataclass(frozen=True)
class Layout:
    host_path: str
    libraries: str
    programs: str
    firmware: str
    vulkan: str
    own_dev: bool
    alternatives: bool = False
    """Debian reaches each library through two absolute links."""


LAYOUTS = {
    "host": Layout(
        "/",
        f"usr/lib/{MULTIARCH}/nvidia/current",
        "usr/bin",
        "lib/firmware",
        "usr/share",
        True,
        alternatives=True,
    ),
    "operator": Layout("/run/nvidia/driver", "usr/lib64", "usr/bin", "lib/firmware", "etc", True),
    "gke": Layout("/home/kubernetes/bin/nvidia", "lib64", "bin", "firmware", ".", False),
    "talos": Layout("/", "usr/local/glibc/usr/lib", "usr/local/bin", "lib/firmware", "usr/local/share", True),
}


def install_driver(root: Path, layout: Layout, version: str, socket: Path, *, old: bool = False) -> None:
    """Replaces any version that is there."""
    for stale in list((root / layout.libraries).glob("lib*")):
        stale.unlink()
    _add_library(root, layout, f"libnvidia-ml.so.{version}", "libnvidia-ml.so.1", compiled.nvml(old=old))
    for name, major in ("libcuda", 1), ("libnvidia-nvvm", 4), ("libnvidia-gpucomp", version):
        soname = f"{name}.so.{major}"
        _add_library(root, layout, f"{name}.so.{version}", soname, compiled.library(soname))
    link(root / layout.libraries / ".driver", socket)
    put(root / layout.programs / "nvidia-smi", compiled.nvidia_smi(), executable=True)
    put(root / layout.firmware / f"nvidia/{version}/gsp_ga10x.bin")
    put(root / layout.vulkan / "vulkan/icd.d/nvidia_icd.json", b"{}")


def install_hook(path: Path, subcommands: tuple[str, ...] = HOOK_SUBCOMMANDS) -> None:
    """It prints help as the toolkit's programs do, and like recent ones accepts any subcommand."""
    asked = "hook --help" if path.name == "nvidia-ctk" else "--help"
    rows = "".join(f"   {name:34}Does not create-symlinks or update-ldcache\n" for name in subcommands)
    text = f"NAME:\n   hooks\n\nCOMMANDS:\n{rows}   help, h  Shows help\n\nOPTIONS:\n   --debug\n"
    put(path, f'#!/bin/sh\n[ "$*" != "{asked}" ] || echo "{text}"\n'.encode(), executable=True)


def add_device_node(path: Path) -> None:
    """A twin of /dev/null, which a real runtime accepts; without the privilege, a plain file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(PermissionError, FileExistsError):
        os.mknod(path, stat.S_IFCHR, Path("/dev/null").stat().st_rdev)
    path.touch()
    path.chmod(0o666)


def put(path: Path, content: bytes = b"", *, executable: bool = False) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_bytes(content)
    path.chmod(0o755 if executable else 0o644)


def link(path: Path, target: str | Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(target)


def _add_library(root: Path, layout: Layout, name: str, soname: str, content: bytes) -> None:
    put(root / layout.libraries / name, content)
    if soname != name:
        link(root / layout.libraries / soname, name)
    if soname != name and layout.alternatives:
        link(root / "etc/alternatives" / f"nvidia--{soname}", f"/{layout.libraries}/{soname}")
        link(root / "usr/lib" / MULTIARCH / soname, f"/etc/alternatives/nvidia--{soname}")
