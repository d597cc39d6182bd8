"""Whether this machine can run a node."""

import os
import shutil
import sys
import tempfile
from functools import cache
from pathlib import Path

from tests.support.paths import REPOSITORY

from . import debian
from .cache import cache_directory
from .commands import run
from .janitor import cgroup2_root
from .worker import PRIVATE_DIRECTORIES

PACKAGE_OF_PROGRAM = {
    "micromamba": "micromamba",
    "apt-get": "apt",
    "dpkg": "dpkg",
    "bash": "bash",
    "mount": "mount",
    "unshare": "util-linux",
    "nsenter": "util-linux",
    "setpriv": "util-linux",
    "ip": "iproute2",
    "openssl": "openssl",
    "cc": "gcc",
}


@cache
def why_unavailable() -> str | None:
    """A plain reason why a node cannot run here, or None if it can."""
    if sys.platform != "linux":
        return "the test node needs Linux"
    if os.geteuid() != 0:
        return "the test node needs root"
    return _missing_program() or _missing_mirror() or _hidden_directory() or _no_cgroup() or _no_namespaces()


def _missing_program() -> str | None:
    for program, package in PACKAGE_OF_PROGRAM.items():
        if not shutil.which(program):
            return f"the test node needs `{program}` on PATH (install {package})"
    return None


def _missing_mirror() -> str | None:
    if debian.KEYRING.exists() and debian.mirror():
        return None
    return "the test node needs Debian's archive keyring and a Debian mirror among apt's sources"


def _hidden_directory() -> str | None:
    for needed in (REPOSITORY, cache_directory(), Path(tempfile.gettempdir())):
        for private in PRIVATE_DIRECTORIES:
            if needed.resolve().is_relative_to(private):
                return f"the test node has a {private} of its own, which would hide {needed}"
    return None


def _no_cgroup() -> str | None:
    root = cgroup2_root()
    if root is None:
        return "the test node needs a mounted cgroup2 file system"
    return None if os.access(root, os.W_OK) else f"the test node needs to make a cgroup in {root}"


def _no_namespaces() -> str | None:
    namespaces = ["--mount", "--net", "--pid", "--uts", "--ipc", "--cgroup"]
    trial = run(["unshare", *namespaces, "--fork", "--mount-proc", "true"], check=False)
    return f"the test node needs namespaces of its own: {trial.stderr.strip()}" if trial.returncode else None
