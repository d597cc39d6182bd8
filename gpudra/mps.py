"""Builds the MPS adapters. Each is imported only by a process that uses it."""

import os
import sys
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from adapters.disk.boot import read_boot_id
from core.devices import DRIVER_NAME
from core.ports.mps import MpsDaemons
from core.problems import BadInput, Code
from gpudra import hardware
from gpudra.settings import DriverPaths, simulation_folder

if TYPE_CHECKING:
    from adapters.fake_gpu.machine import Machine
    from adapters.fake_gpu.mps_memory import MemoryMpsDaemons
    from adapters.fake_gpu.mps_program import SimulatedMps
    from adapters.mps.board import Board
    from adapters.mps.messages import Site
    from adapters.mps.program import Program
    from adapters.mps.supervision import Supervision
    from adapters.mps.supervisor import Supervisor

# The chart sets it. It says what else is installed, so it is no flag of the agent's.
_SUPERVISOR_VARIABLE = "GPUDRA_MPS_SUPERVISOR"


def in_memory(machine: "Machine") -> "MemoryMpsDaemons":
    """Its daemons outlive an agent, so keep it for as long as the machine."""
    from adapters.fake_gpu.mps_memory import MemoryMpsDaemons

    return MemoryMpsDaemons(machine)


def on_real_cards(state_folder: Path, paths: DriverPaths) -> MpsDaemons:
    from adapters.mps.messages import Site

    root, host = hardware.driver_root(paths), paths.host_seen_at or Path("/")
    return _supervised(state_folder, Site(str(root.absolute()), str(host.absolute()), paths.search_path))


def on_simulated_cards(state_folder: Path) -> MpsDaemons:
    """The agent's simulated machine must have been installed."""
    return _supervised(state_folder, None)


def supervisor(plugins_folder: Path) -> "Supervisor":
    from adapters.mps.supervisor import Supervisor

    programs = cache(lambda site: _program(plugins_folder, site))
    return Supervisor(board(plugins_folder), programs, read_boot_id)


def board(plugins_folder: Path) -> "Board":
    from adapters.mps.board import Board

    return Board(plugins_folder / DRIVER_NAME / "mps")


def simulated_program(plugins_folder: Path) -> "SimulatedMps":
    from adapters.fake_gpu.mps_program import SimulatedMps

    return SimulatedMps(hardware.agents_machine(plugins_folder), simulation_folder(plugins_folder))


def _supervised(state_folder: Path, site: "Site | None") -> MpsDaemons:
    from adapters.mps.daemons import SupervisedDaemons

    plugins_folder = state_folder.parent
    program, supervision = _program(plugins_folder, site), _supervision(plugins_folder)
    return SupervisedDaemons(board(plugins_folder), site, program, supervision, read_boot_id)


def _program(plugins_folder: Path, site: "Site | None") -> "Program":
    if site is None:
        return simulated_program(plugins_folder)
    from adapters.nvml.mps_program import DriverMps

    return DriverMps(Path(site.driver_root), Path(site.host_root), search_path=site.search_path)


def _supervision(plugins_folder: Path) -> "Supervision":
    from adapters.mps.supervision import Detached, OwnPod, SwitchedOff

    match os.environ.get(_SUPERVISOR_VARIABLE) or "detached":
        case "pod":
            return OwnPod()
        case "off":
            return SwitchedOff()
        case "detached":
            flags = "--until-idle", f"--kubelet-plugins-directory-path={plugins_folder}"
            return Detached(
                board(plugins_folder), (sys.executable, "-P", "-m", "gpudra", "mps-supervisor", *flags)
            )
        case other:
            raise BadInput(
                Code.BAD_FLAG, f"{_SUPERVISOR_VARIABLE} is {other!r}", "Set it to pod, detached or off"
            )
