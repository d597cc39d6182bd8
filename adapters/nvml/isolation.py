"""Hides all cards but one from this process, since NVML opens every card that it can see.

The means are those of NVIDIA's container toolkit: a /dev without the other cards' nodes, and module
parameters that tell NVML not to make them again. This runs in the NVML child, so it imports little.
"""

import ctypes
import os
import re
import stat
from contextlib import ExitStack
from pathlib import Path

_DEV = Path("/dev")
_MAJOR, _CONTROL_MINOR = 195, 255
_ALWAYS_KEPT = ("null", "zero", "random", "urandom", "nvidiactl", "nvidia-*", "nvidia-caps*/*")
_MAKES_NODES = re.compile(r"(?m)^ModifyDeviceFiles: 1$")
_CLONE_NEWNS = 0x20000
_BIND, _RECURSIVE, _SLAVE = 0x1000, 0x4000, 0x80000
_DETACH = 2

_libc = ctypes.CDLL(None, use_errno=True)


def isolate(minor: int | None, parameters_file: str) -> str | None:
    """Call it before any thread is started. Returns why it cannot be done, and then nothing is hidden."""
    try:
        parameters = Path(parameters_file).read_text()
        nodes = _nodes_to_keep(minor, may_make=bool(_MAKES_NODES.search(parameters)))
        _check(_libc.unshare(_CLONE_NEWNS), "unshare")
        # As a slave, this namespace keeps nothing mounted that the host unmounts.
        _mount("none", "/", _SLAVE | _RECURSIVE)
        _replace_dev(nodes, parameters_file, _MAKES_NODES.sub("ModifyDeviceFiles: 0", parameters))
    except OSError as error:
        return f"{error.filename}: {error.strerror}"
    return None


def _nodes_to_keep(minor: int | None, may_make: bool) -> dict[Path, int]:
    """Returns device numbers. A container's /dev lacks the nodes of a driver that was loaded after it."""
    minors = {"nvidiactl": _CONTROL_MINOR} | ({} if minor is None else {f"nvidia{minor}": minor})
    present = (path for pattern in (*_ALWAYS_KEPT, *minors) for path in _DEV.glob(pattern))
    nodes = {path: path.stat().st_rdev for path in present if path.is_char_device()}
    return nodes | {_DEV / name: os.makedev(_MAJOR, number) for name, number in minors.items() if may_make}


def _replace_dev(nodes: dict[Path, int], parameters_file: str, parameters: str) -> None:
    _mount("tmpfs", str(_DEV), 0, b"tmpfs")
    with ExitStack() as on_failure:
        on_failure.callback(_libc.umount2, os.fsencode(_DEV), _DETACH)
        for path, number in nodes.items():
            path.parent.mkdir(exist_ok=True)
            os.mknod(path, stat.S_IFCHR | 0o666, number)
        (copy := _DEV / ".params").write_text(parameters)
        _mount(str(copy), parameters_file, _BIND)
        on_failure.pop_all()


def _mount(source: str, target: str, flags: int, kind: bytes | None = None) -> None:
    result = _libc.mount(os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), None)
    _check(result, f"mount on {target}")


def _check(result: int, what: str) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), what)
