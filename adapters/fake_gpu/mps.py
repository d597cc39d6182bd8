"""Simulates MPS control daemons.

`ControlDaemon` gives a daemon's answers, whether it lives in memory or in a process (see mps_daemon.py).
`MemoryMpsDaemons` keeps such daemons in memory.
"""

import re
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from adapters.fake_gpu.machine import SimulatedMachine
from adapters.fake_gpu.state import MachineState
from core.errors import Problem
from core.model.container_edits import ContainerEdits
from core.model.gpu import is_older
from core.model.mps import MpsDaemon, MpsFailed, apply_limits, client_edits

NO_DAEMON = "Cannot find MPS control daemon process"

_VOLTA = (7, 0)
# These driver versions are not imported from the core, so that a mistake there shows.
_SERVER_STATUS_SINCE, _MULTI_USER_SINCE = 550, 555
# Up to 555 the real program gives no answer for a limit that is not set, and takes a UUID for device 0.
_UNCHECKED_SINCE = 560
_ABOUT_A_SERVER = {
    "get_server_status",
    "get_client_list",
    "get_active_thread_percentage",
    "get_device_pinned_mem_limit",
    "shutdown_server",
}


class MpsFault(StrEnum):
    """Names a fault of the daemons that start while it is set."""

    NONE = "none"
    EXITS = "exits"
    HANGS = "hangs"
    """The daemon starts, and answers nothing until the fault has ended."""
    IGNORES_UUID_LIMITS = "ignores-uuid-limits"
    IGNORES_LIMITS = "ignores-limits"


@dataclass(frozen=True)
class DaemonLimits:
    thread_percentage: float = 100
    memory_mib: dict[str, int] = field(default_factory=dict)
    """The keys are device UUIDs."""


@dataclass(frozen=True)
class _Server:
    uid: int
    limits: DaemonLimits


class ControlDaemon:
    """Answers control commands as the real daemon of the simulated driver version would.

    Nothing here runs CUDA, so a server counts as having clients until it is shut down.
    """

    def __init__(
        self,
        state: MachineState,
        uuids: Sequence[str],
        multi_user: bool,
        fault: MpsFault,
        server_pid: int = 2,
    ) -> None:
        """Start the daemon, or raise MpsFailed with what it says as it exits."""
        self._version = state.driver_version
        if multi_user and is_older(self._version, _MULTI_USER_SINCE):
            raise MpsFailed(NO_DAEMON)  # Given an option that it lacks, the program acts as a client.
        if fault is MpsFault.EXITS:
            raise MpsFailed("Failed to start: this fault is being rehearsed")
        if not state.driver_loaded:
            raise MpsFailed("Failed to start: the NVIDIA driver is not loaded")
        modern = [uuid for uuid in uuids if _capability(state, uuid) >= _VOLTA]
        self.uuids = tuple(modern or uuids)  # Given both kinds, MPS drops the older.
        self.multi_user = multi_user
        self.limits = DaemonLimits()
        self._modern = bool(modern)
        self._fault = fault
        # The daemon asks no GPU, so it reads a limit back even where a server could not enforce it.
        self._has_limits = fault is not MpsFault.IGNORES_LIMITS
        self._server_pid = str(server_pid)
        self._server: _Server | None = None

    def answer(self, command: str) -> str:
        server = self._server
        match command.split():
            case ["set_default_active_thread_percentage", percentage]:
                return self._limit_threads(percentage)
            case ["get_default_active_thread_percentage"]:
                return f"{self.limits.thread_percentage:.1f}"
            case ["set_default_device_pinned_mem_limit", device, size]:
                return self._limit_memory(device, size)
            case ["get_default_device_pinned_mem_limit", *device] if len(device) <= 1:
                return self._memory(self.limits, *device)
            case ["start_server", "-uid", uid] if re.fullmatch("[0-9]{1,10}", uid):
                return self._serve(int(uid))
            case ["get_server_list"]:
                return self._server_pid if server else ""
            case ["get_server_status", *_] if is_older(self._version, _SERVER_STATUS_SINCE):
                pass
            case [verb, self._server_pid, *rest] if server:
                return self._about_server(server, [verb, *rest])
            case [verb, pid, *_] if verb in _ABOUT_A_SERVER:
                return f"Server {pid} not found"
        return _unknown(command.split())

    def _about_server(self, server: _Server, words: list[str]) -> str:
        match words:
            case ["get_server_status"]:
                return "ACTIVE"
            case ["get_client_list"]:
                return ""
            case ["get_active_thread_percentage"]:
                return f"{server.limits.thread_percentage:.1f}"
            case ["get_device_pinned_mem_limit", device]:
                return self._memory(server.limits, device)
            case ["shutdown_server"] | ["shutdown_server", "-f"]:
                self._server = None
                return ""
        return _unknown(words)

    def _limit_threads(self, percentage: str) -> str:
        is_valid = re.fullmatch(r"[0-9]{1,3}(\.[0-9]+)?", percentage) and 0 < float(percentage) <= 100
        if is_valid and self._has_limits:
            self.limits = replace(self.limits, thread_percentage=float(percentage))
        return f"{self.limits.thread_percentage:.1f}"

    def _limit_memory(self, device: str, size: str) -> str:
        """Set a memory limit. Nothing is refused: a size that cannot be read lifts the limit."""
        found = re.fullmatch("([0-9]{1,9})([MG]?)", size)
        mib = int(found[1]) * (1024 if found[2] == "G" else 1) if found else 0
        if not device.isdigit() and is_older(self._version, _UNCHECKED_SINCE):
            mib = 0
        ignored = self._fault is MpsFault.IGNORES_UUID_LIMITS and not device.isdigit()
        if self._has_limits and not ignored and (uuid := self._uuid(device)):
            self.limits = replace(self.limits, memory_mib=self.limits.memory_mib | {uuid: mib})
        return ""

    def _memory(self, limits: DaemonLimits, device: str = "0") -> str:
        mib = limits.memory_mib.get(self._uuid(device), 0)
        if not mib and is_older(self._version, _UNCHECKED_SINCE):
            return ""
        return f"{mib // 1024}G" if mib >= 1024 else f"{mib}M"

    def _uuid(self, device: str) -> str:
        if not device.isdigit() and is_older(self._version, _UNCHECKED_SINCE):
            device = "0"
        return next((uuid for ordinal, uuid in enumerate(self.uuids) if device in (str(ordinal), uuid)), "")

    def _serve(self, uid: int) -> str:
        # Before Volta the flag is accepted, and every user but root is then turned away.
        if self.multi_user and uid and not self._modern:
            return f"User {uid} is not permitted: a multi-user server needs Volta or newer"
        owner = 0 if self.multi_user else uid
        self._server = self._server or _Server(owner, self.limits)
        if self._server.uid != owner:
            return f"User {uid} must wait: the server belongs to user {self._server.uid}"
        return ""


def _unknown(words: Sequence[str]) -> str:
    return f'Unknown command "{"".join(words[:1])}"'


def _capability(state: MachineState, uuid: str) -> tuple[int, int]:
    for gpu in state.gpus:
        if not gpu.lost and uuid in (gpu.hardware.uuid, *(mig.uuid for mig in gpu.mig_instances)):
            return gpu.hardware.model.compute_capability
    raise MpsFailed(f"Failed to start: there is no CUDA device {uuid}")


@dataclass(frozen=True)
class _Launched:
    daemon: MpsDaemon
    outcome: ControlDaemon | Problem


class MemoryMpsDaemons:
    """Implements the MPS port without processes. Keep one for as long as its simulated machine."""

    def __init__(self, machine: SimulatedMachine) -> None:
        self.fault = MpsFault.NONE
        self._machine = machine
        self._lock = threading.Lock()
        self._launched: dict[str, _Launched] = {}
        self._driver_loads = 0

    def start(self, daemon: MpsDaemon) -> ContainerEdits:
        with self._lock:
            self._catch_up()
            daemon = daemon.for_driver(self._machine.state().driver_version)
            launched = self._launched.get(daemon.name)
            if not launched or launched.daemon != daemon:
                launched = self._launched[daemon.name] = self._launch(daemon)
        if isinstance(launched.outcome, Problem):
            raise MpsFailed(launched.outcome.cause, launched.outcome.remedy)
        directory = f"/run/mps/{daemon.name.encode(errors='backslashreplace').hex()}"
        return client_edits(f"{directory}/pipe", f"{directory}/shm")

    def require_available(self) -> None:
        """Do nothing, since these daemons need neither a program nor a supervisor."""

    def stop(self, name: str) -> None:
        with self._lock:
            self._launched.pop(name, None)

    def daemons(self) -> Mapping[str, Problem | None]:
        return {name: it if isinstance(it, Problem) else None for name, it in self._outcomes().items()}

    def close(self) -> None:
        """Do nothing, since the daemons outlive the agent."""

    def running(self) -> Mapping[str, ControlDaemon]:
        """Return the daemons that are up, with the limits that they really hold."""
        return {name: it for name, it in self._outcomes().items() if isinstance(it, ControlDaemon)}

    def kill(self, name: str) -> None:
        """Kill a daemon. It restarts at once, so it stays down only while `fault` keeps it from starting."""
        with self._lock:
            self._catch_up()
            self._launched[name] = self._launch(self._launched[name].daemon)

    def _outcomes(self) -> dict[str, ControlDaemon | Problem]:
        with self._lock:
            self._catch_up()
            return {name: launched.outcome for name, launched in self._launched.items()}

    def _catch_up(self) -> None:
        """Do what the machine and a supervisor would have done since the last call."""
        if self._launched and self._machine.state().driver_loads != self._driver_loads:
            self._launched.clear()
        for name, launched in self._launched.items():
            if isinstance(launched.outcome, Problem):
                self._launched[name] = self._launch(launched.daemon)

    def _launch(self, daemon: MpsDaemon) -> _Launched:
        state = self._machine.state()
        self._driver_loads = state.driver_loads
        if self.fault is MpsFault.HANGS:  # No time passes here, so its deadline is missed at once.
            return _Launched(daemon, MpsFailed("The MPS daemon did not answer get_server_list").problem)
        try:
            control = ControlDaemon(state, daemon.uuids, daemon.multi_user, self.fault)
        except MpsFailed as error:
            return _Launched(
                daemon, MpsFailed(f"The MPS daemon exited with status 1: {error.problem.cause}").problem
            )
        try:
            apply_limits(daemon, control.answer)
        except MpsFailed as error:
            return _Launched(daemon, error.problem)
        return _Launched(daemon, control)
