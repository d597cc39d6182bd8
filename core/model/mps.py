"""Describes an MPS control daemon, and the setup that a real one and a simulated one share."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from core.errors import Code, Unreachable
from core.model.container_edits import ContainerEdits, Mount
from core.model.gpu import MULTI_USER_MPS, is_older

_MIB = 1024**2
# CUDA's default, so that a process which has lost its environment still finds the daemon.
_PIPE_DIRECTORY = "/tmp/nvidia-mps"
_WRITABLE = ("rw", "nosuid", "nodev", "rbind", "rprivate")


@dataclass(frozen=True)
class MpsDaemon:
    """This is an MPS control daemon as the node wants it to run."""

    name: str
    """It may be any text. One name always means one pipe directory, so that clients outlive a restart."""
    uuids: tuple[str, ...]
    """The daemon serves these GPUs or MIG partitions. A client numbers them in this order."""
    thread_percentage: int | None = None
    memory_limits: tuple[tuple[str, int], ...] = ()
    """Each client process gets this many bytes, by UUID. Each limit is a whole number of MiB."""
    multi_user: bool = False
    """It serves several users at once, if the driver can."""

    def for_driver(self, version: str) -> "MpsDaemon":
        """Return the daemon as this driver can run it. Checkpoints keep the request, to suit any driver."""
        return replace(self, multi_user=False) if is_older(version, MULTI_USER_MPS) else self


class MpsFailed(Unreachable):
    def __init__(self, cause: str, remedy: str = "Check the GPU and its driver on the node") -> None:
        super().__init__(Code.MPS_FAILED, cause, remedy)


def client_edits(pipe_directory: str, shm_directory: str) -> ContainerEdits:
    """Return what a container needs to be a client of the daemon.

    The server names its files in /dev/shm as it goes, so clients need the whole of its directory.
    """
    return ContainerEdits(
        env=(f"CUDA_MPS_PIPE_DIRECTORY={_PIPE_DIRECTORY}",),
        mounts=(
            Mount(_PIPE_DIRECTORY, pipe_directory, _WRITABLE),
            Mount("/dev/shm", shm_directory, _WRITABLE),
        ),
    )


def apply_limits(daemon: MpsDaemon, ask: Callable[[str], str]) -> None:
    """Set a new daemon's limits and read them back. `ask` returns its answer to one control command."""
    if (percentage := daemon.thread_percentage) is not None:
        ask(f"set_default_active_thread_percentage {percentage}")
        answer = ask("get_default_active_thread_percentage")
        if not re.fullmatch(rf"{percentage}(\.0*)?", answer):
            raise _not_applied(f"a thread limit of {percentage}%", answer)
    for uuid, limit_bytes in daemon.memory_limits:
        # By position, because some drivers accept a limit that is addressed by UUID and never apply it.
        ordinal, mib = daemon.uuids.index(uuid), limit_bytes // _MIB
        ask(f"set_default_device_pinned_mem_limit {ordinal} {mib}M")
        answer = ask(f"get_default_device_pinned_mem_limit {ordinal}")
        if answer not in _spellings(mib):
            raise _not_applied(f"a memory limit of {mib} MiB on {uuid}", answer)
    # Defaults bind only later servers, and the clients of a daemon that died are already waiting.
    if (percentage is not None or daemon.memory_limits) and ask("get_server_list").isdigit():
        raise MpsFailed("A client reached the MPS daemon before its limits were set", "Wait for its restart")


def _spellings(mib: int) -> list[str]:
    """Return the ways in which the daemon may print a limit. It rounds down to GiB, and 0 means no limit."""
    return [f"{count}{unit}" for count, unit in ((mib, "M"), (mib // 1024, "G")) if count]


def _not_applied(limit: str, answer: str) -> MpsFailed:
    return MpsFailed(
        f"The MPS daemon was given {limit}, but reads back {answer[:200]!r}",
        "Use a Volta or newer GPU with a recent driver, or ask for no limit",
    )
