"""NVIDIA's real user-space driver, unpacked from Debian's non-free packages into the cache."""

import os
import platform
import re
import shutil
import sys
from functools import cache, partial
from pathlib import Path

from tests.support.cluster import debian
from tests.support.cluster.cache import cached
from tests.support.cluster.commands import run
from tests.support.cluster.fixtures import skip_outside_ci

PACKAGES = ("libnvidia-ml1", "libcuda1", "nvidia-smi", "nvidia-cuda-mps")
LIBRARIES = "usr/lib/x86_64-linux-gnu/nvidia/current"
CUDA_VERSION = (12, 4)
NEEDED_PROGRAMS = ("apt-get", "dpkg", "cc", "mount", "setpriv", "unshare", "xz")


@cache
def driver_root() -> Path:
    """Return a driver root in Debian's layout. It is shared, so leave it unchanged.

    Run its programs only with a private /dev: as root they make device nodes.
    """
    return cached("nvidia-driver", _unpack_driver)


def driver_version() -> str:
    return (driver_root() / LIBRARIES / "libnvidia-ml.so.1").resolve().name.removeprefix("libnvidia-ml.so.")


@cache
def module_source() -> Path:
    """Return the headers of the open kernel module that goes with the driver."""
    headers = ("*/src/common/sdk/nvidia/inc/*", "*/src/nvidia/arch/nvalloc/unix/include/*")
    fill = partial(debian.unpack_source, "trixie contrib", "nvidia-open-gpu-kernel-modules", headers)
    return cached("nvidia-headers", fill)


def require_nvidia_programs() -> None:
    skip_outside_ci(why_unavailable())


@cache
def why_unavailable() -> str | None:
    """Return a plain reason why NVIDIA's programs cannot run here, or None if they can."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return "NVIDIA's programs are tested on x86-64 Linux only"
    if os.geteuid() != 0:
        return "NVIDIA's programs need root, to get a /dev of their own"
    if re.search(r"(?m)^ *195 ", Path("/proc/devices").read_text()):
        return "this machine has NVIDIA's real kernel module, whose GPUs the tests must not change"
    if missing := [program for program in NEEDED_PROGRAMS if not shutil.which(program)]:
        return f"NVIDIA's programs need `{missing[0]}` on PATH"
    if not (debian.KEYRING.exists() and debian.mirror()):
        return "NVIDIA's programs need Debian's archive keyring and a Debian mirror among apt's sources"
    trial = run(["unshare", "--mount", "true"], check=False)
    return f"NVIDIA's programs need a mount namespace: {trial.stderr.strip()}" if trial.returncode else None


def _unpack_driver(root: Path) -> None:
    debian.unpack("trixie non-free", PACKAGES, root)
    # An installed system gets this link from update-alternatives.
    (root / "usr/bin/nvidia-smi").symlink_to("../lib/nvidia/current/nvidia-smi")
