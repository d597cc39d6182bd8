"""Builds driver roots, laid out as each kind of installation lays them out."""

import json
import os
import platform
import re
import shutil
import stat
import subprocess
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
    "update-application-profile",
)
# The kernel chooses these when it loads the modules.
UVM_MAJOR, CAPS_MAJOR = 508, 511
_HOOK = r"""
#include <stdio.h>
#include <string.h>
int main(int argc, char **argv) {
    char asked[99];
    snprintf(asked, sizeof asked, argc == 2 ? "%%s" : "%%s %%s", argv[1], argv[2]);
    return !strcmp(asked, "%s") && puts(%s) < 0;
}
"""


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
# These differ from those above only in where the files are, so only the search for files is tried on them.
MORE_LAYOUTS = {
    name: Layout("/", libraries, programs, firmware, vulkan, True)
    for name, (libraries, programs, firmware, vulkan) in {
        "arch": ("usr/lib", "usr/bin", "lib/firmware", "usr/share"),
        "suse": ("usr/lib64", "usr/bin", "lib/firmware", "etc"),
        "debian-tesla": (
            f"usr/lib/{MULTIARCH}/nvidia/tesla-535",
            "usr/lib/nvidia/tesla-535",
            "lib/firmware",
            "etc",
        ),
        "bottlerocket": ("usr/lib/nvidia/tesla", "usr/libexec/nvidia/tesla/bin", "lib/firmware", "etc"),
        "flatcar": ("opt/nvidia/current/usr/lib64", "opt/bin", "lib/firmware", "etc"),
        "nixos": (
            "run/opengl-driver/lib",
            "run/current-system/sw/bin",
            "lib/firmware",
            "run/opengl-driver/share",
        ),
        "cos": tuple(f"var/lib/nvidia/{part}" for part in ("lib64", "bin", "firmware", ".")),
        "gke-from-the-top": tuple(
            f"home/kubernetes/bin/nvidia/{part}" for part in ("lib64", "bin", "firmware", ".")
        ),
    }.items()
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
    put(path, compiled.static_program(_HOOK % (asked, json.dumps(text))), executable=True)


def install_shell(top: Path) -> None:
    """Let scripts run with `top` as their `/`."""
    allocatable = subprocess.run(["ldd", "/bin/sh"], capture_output=True, text=True, check=True).stdout
    for path in "/bin/sh", *re.findall(r"(/\S+) \(0x", allocatable):
        (copy := top / path.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)


def add_device_node(path: Path, major: int | None = None) -> None:
    """Make a twin of /dev/null, unless the kernel chooses its major. Without the privilege, a plain file."""
    major = major or {"nvidia-uvm": UVM_MAJOR, "nvidia-cap": CAPS_MAJOR}.get(path.name[:10])
    minor = int(re.sub(r"\D", "", path.name) or path.name.endswith("-tools"))
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(PermissionError, FileExistsError):
        os.mknod(path, stat.S_IFCHR, os.makedev(major, minor) if major else Path("/dev/null").stat().st_rdev)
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
