"""The MPS port with no processes, on a simulated machine. Keep one for as long as the machine."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass

from adapters.fake_gpu.machine import Machine
from adapters.fake_gpu.mps_rules import ControlDaemon, MpsFault
from core.edits import ContainerEdits
from core.mps import MpsDaemon, MpsFailed, client_edits, impose_limits
from core.problems import Problem


@dataclass(frozen=True)
class _Kept:
    daemon: MpsDaemon
    outcome: ControlDaemon | Problem


class MemoryMpsDaemons:
    def __init__(self, machine: Machine) -> None:
        self.fault = MpsFault.NONE
        self._machine = machine
        self._lock = threading.Lock()
        self._kept: dict[str, _Kept] = {}
        self._driver_loads = 0

    def start(self, daemon: MpsDaemon) -> ContainerEdits:
        with self._lock:
            self._catch_up()
            daemon = daemon.for_driver(self._machine.state().driver_version)
            kept = self._kept.get(daemon.name)
            if not kept or kept.daemon != daemon:
                kept = self._kept[daemon.name] = self._launch(daemon)
        if isinstance(kept.outcome, Problem):
            raise MpsFailed(kept.outcome.cause, kept.outcome.remedy)
        folder = f"/run/mps/{daemon.name.encode(errors='backslashreplace').hex()}"
        return client_edits(f"{folder}/pipe", f"{folder}/shm")

    def require_available(self) -> None:
        """These daemons need neither a program nor a supervisor."""

    def stop(self, name: str) -> None:
        with self._lock:
            self._kept.pop(name, None)

    def daemons(self) -> Mapping[str, Problem | None]:
        return {name: it if isinstance(it, Problem) else None for name, it in self._outcomes().items()}

    def close(self) -> None:
        """The daemons outlive the agent."""

    def running(self) -> Mapping[str, ControlDaemon]:
        """The daemons that are up, with the limits that they really hold."""
        return {name: it for name, it in self._outcomes().items() if isinstance(it, ControlDaemon)}

    def kill(self, name: str) -> None:
        """It is started again at once, so it stays down only while `fault` keeps it from starting."""
        with self._lock:
            self._catch_up()
            self._kept[name] = self._launch(self._kept[name].daemon)

    def _outcomes(self) -> dict[str, ControlDaemon | Problem]:
        with self._lock:
            self._catch_up()
            return {name: kept.outcome for name, kept in self._kept.items()}

    def _catch_up(self) -> None:
        """Does what the machine and a supervisor would have done since the last call."""
        if self._kept and self._machine.state().driver_loads != self._driver_loads:
            self._kept.clear()
        for name, kept in self._kept.items():
            if isinstance(kept.outcome, Problem):
                self._kept[name] = self._launch(kept.daemon)

    def _launch(self, daemon: MpsDaemon) -> _Kept:
        state = self._machine.state()
        self._driver_loads = state.driver_loads
        if self.fault is MpsFault.HANGS:  # No time passes here, so its deadline is missed at once.
            return _Kept(daemon, MpsFailed("The MPS daemon did not answer get_server_list").problem)
        try:
            control = ControlDaemon(state, daemon.uuids, daemon.multi_user, self.fault)
        except MpsFailed as error:
            return _Kept(
                daemon, MpsFailed(f"The MPS daemon exited with status 1: {error.problem.cause}").problem
            )
        try:
            impose_limits(daemon, control.answer)
        except MpsFailed as error:
            return _Kept(daemon, error.problem)
        return _Kept(daemon, control)
