"""What a simulated MPS control daemon answers, whether it lives in memory or in a process."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from adapters.fake_gpu.state import MachineState
from core.mps import MpsFailed

_VOLTA = (7, 0)
_INVALID = "Invalid command"


class MpsFault(StrEnum):
    """Holds for the daemons that start while it is set."""

    NONE = "none"
    EXITS = "exits"
    IGNORES_UUID_LIMITS = "ignores-uuid-limits"
    IGNORES_LIMITS = "ignores-limits"


@dataclass(frozen=True)
class Limits:
    thread_percentage: float = 100
    memory_mib: dict[str, int] = field(default_factory=dict)
    """By UUID."""


@dataclass(frozen=True)
class _Server:
    uid: int
    limits: Limits


class ControlDaemon:
    """Nothing here runs CUDA, so a server counts as having clients until it is shut down."""

    def __init__(
        self,
        state: MachineState,
        uuids: Sequence[str],
        multi_user: bool,
        fault: MpsFault,
        server_pid: int = 2,
    ) -> None:
        """Raises MpsFailed with what the daemon says as it exits."""
        if fault is MpsFault.EXITS:
            raise MpsFailed("Failed to start: this fault is being rehearsed")
        if not state.driver_loaded:
            raise MpsFailed("Failed to start: the NVIDIA driver is not loaded")
        modern = [uuid for uuid in uuids if _capability(state, uuid) >= _VOLTA]
        self.uuids = tuple(modern or uuids)  # Given both kinds, MPS drops the older.
        self.multi_user = multi_user
        self.limits = Limits()
        self._modern = bool(modern)
        self._fault = fault
        self._has_limits = self._modern and fault is not MpsFault.IGNORES_LIMITS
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
            case [verb, self._server_pid, *rest] if server:
                return self._about_server(server, [verb, *rest])
        return _INVALID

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
        return _INVALID

    def _limit_threads(self, percentage: str) -> str:
        if not re.fullmatch(r"[0-9]{1,3}(\.[0-9]+)?", percentage) or not 0 < float(percentage) <= 100:
            return _INVALID
        if self._has_limits:
            self.limits = replace(self.limits, thread_percentage=float(percentage))
        return f"{self.limits.thread_percentage:.1f}"

    def _limit_memory(self, device: str, size: str) -> str:
        if not re.fullmatch("[0-9]{1,9}[MG]", size):
            return _INVALID
        ignored = self._fault is MpsFault.IGNORES_UUID_LIMITS and not device.isdigit()
        # The real daemon does not complain of a device that it lacks, either.
        if self._has_limits and not ignored and (uuid := self._uuid(device)):
            mib = int(size[:-1]) * (1024 if size.endswith("G") else 1)
            self.limits = replace(self.limits, memory_mib=self.limits.memory_mib | {uuid: mib})
        return ""

    def _memory(self, limits: Limits, device: str = "0") -> str:
        mib = limits.memory_mib.get(self._uuid(device), 0)
        return f"{mib // 1024}G" if mib >= 1024 else f"{mib}M"

    def _uuid(self, device: str) -> str:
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


def _capability(state: MachineState, uuid: str) -> tuple[int, int]:
    for card in state.cards:
        if not card.lost and uuid in (card.hardware.uuid, *(mig.uuid for mig in card.mig_instances)):
            return card.hardware.model.compute_capability
    raise MpsFailed(f"Failed to start: there is no CUDA device {uuid}")
