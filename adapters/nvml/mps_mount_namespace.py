"""Executes nvidia-cuda-mps-control in a mount namespace of its own.

Usage: mps_mount_namespace.py PLAN ARG..., where PLAN is the JSON that `DriverMps.command` writes.

In the namespace the daemon has the /dev/shm of its clients. Its directories are at short paths, since a
socket's may have only 107 bytes, and outside the kubelet's private ones, since a server runs as its clients'
user. Nothing is run from the driver root but the program itself.

This script is run without site-packages, so it imports only the standard library.
"""

import ctypes
import json
import os
import signal
import sys
from pathlib import Path
from typing import Any

_CLONE_NEWNS = 0x20000
_BIND, _RECURSIVE, _SLAVE = 0x1000, 0x4000, 0x80000
_DIRECTORIES = {"CUDA_MPS_PIPE_DIRECTORY": "pipe", "CUDA_MPS_LOG_DIRECTORY": "log"}

_libc = ctypes.CDLL(None, use_errno=True)


def _enter(plan: dict[str, Any], arguments: list[str]) -> None:
    os.umask(0o022)
    _check(_libc.unshare(_CLONE_NEWNS), "unshare, which needs root and a privileged container")
    _mount("none", "/", _SLAVE | _RECURSIVE)
    stage = Path(plan["stage"])
    _populate(stage, plan["links"])
    # The clients' shared memory is bound to the stage first, because the mount on /dev hides its source.
    (stage / "shm").mkdir()
    _mount(plan["shm"], stage / "shm", _BIND)
    if plan["dev"]:
        _mount(plan["dev"], "/dev", _BIND | _RECURSIVE)
    _mount(str(stage / "shm"), "/dev/shm", _BIND)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    program = f"{stage}/bin/nvidia-cuda-mps-control"
    os.execv(program, [program, *arguments])


def _populate(stage: Path, links: dict[str, str]) -> None:
    """Mount a tmpfs on `stage`, put the daemon's files in it, and point the environment at them."""
    stage.mkdir(exist_ok=True)
    _mount("tmpfs", stage, 0, b"tmpfs")
    stage.chmod(0o755)
    for name in "bin", "lib", *_DIRECTORIES.values():
        (stage / name).mkdir()
    for name, target in links.items():
        (stage / name).symlink_to(target)
    for variable, name in _DIRECTORIES.items():
        _mount(os.environ[variable], stage / name, _BIND)
        os.environ[variable] = str(stage / name)
    # The daemon finds its server on the PATH.
    os.environ["PATH"] = f"{stage}/bin:{os.environ.get('PATH', os.defpath)}"
    os.environ["LD_LIBRARY_PATH"] = f"{stage}/lib"


def _mount(source: str, target: str | Path, flags: int, kind: bytes | None = None) -> None:
    result = _libc.mount(os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), None)
    _check(result, f"mount on {target}")


def _check(result: int, what: str) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), what)


if __name__ == "__main__":
    try:
        _enter(json.loads(sys.argv[1]), sys.argv[2:])
    except OSError as error:
        sys.exit(f"{error.filename or 'nvidia-cuda-mps-control'}: {error.strerror}")
