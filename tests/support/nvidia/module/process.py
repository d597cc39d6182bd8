"""The process that is calling the module, as the kernel sees it."""

import ctypes
import errno
import fcntl
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_CAP_SYS_ADMIN = 21
_NS_GET_PARENT = 0xB702


@dataclass(frozen=True)
class Process:
    pid: int

    def copy_in(self, address: int, layout: Any) -> Any:
        with Path(f"/proc/{self.pid}/mem").open("rb", buffering=0) as memory:
            data = os.pread(memory.fileno(), ctypes.sizeof(layout), address)
        if len(data) < ctypes.sizeof(layout):
            raise OSError(errno.EFAULT, "the process is ending, or gave a bad address")
        return layout.from_buffer_copy(data)

    def copy_out(self, address: int, value: Any) -> None:
        with Path(f"/proc/{self.pid}/mem").open("wb", buffering=0) as memory:
            os.pwrite(memory.fileno(), bytes(value), address)

    @property
    def is_administrator(self) -> bool:
        return bool(int(self._status("CapEff"), 16) >> _CAP_SYS_ADMIN & 1)

    def sees(self, other: "Process") -> bool:
        return self.pid_of(other) is not None

    def pid_of(self, other: "Process") -> int | None:
        """Return the number that another process has in this one's PID namespace, if it has any there."""
        with suppress(FileNotFoundError, ProcessLookupError):
            if self._namespace() in other._namespaces():
                return other._pids()[len(self._pids()) - 1]
        return None

    def _pids(self) -> list[int]:
        """Return its number in each namespace, outermost first."""
        return [int(pid) for pid in self._status("NSpid").split()]

    def _namespace(self) -> int:
        return Path(f"/proc/{self.pid}/ns/pid").stat().st_ino

    def _namespaces(self) -> list[int]:
        """Return its own PID namespace, and each one that encloses it."""
        opened = [os.open(f"/proc/{self.pid}/ns/pid", os.O_RDONLY)]
        try:
            for _ in self._pids()[1:]:
                opened.append(fcntl.ioctl(opened[-1], _NS_GET_PARENT))
            return [os.fstat(namespace).st_ino for namespace in opened]
        finally:
            for namespace in opened:
                os.close(namespace)

    def _status(self, name: str) -> str:
        return re.search(rf"(?m)^{name}:(.*)", Path(f"/proc/{self.pid}/status").read_text())[1]

    def sockets(self) -> dict[int, int]:
        """Return the inode of each socket that it has open, by descriptor."""
        found = {}
        with suppress(OSError):
            for descriptor in Path(f"/proc/{self.pid}/fd").iterdir():
                with suppress(FileNotFoundError):
                    if inode := re.fullmatch(r"socket:\[(\d+)]", str(descriptor.readlink())):
                        found[int(descriptor.name)] = int(inode[1])
        return found


def all_processes() -> list[Process]:
    return [Process(int(entry.name)) for entry in Path("/proc").glob("[0-9]*")]
