"""Builds the GPU and MPS adapters, real or simulated. Each is imported only by a process that uses it."""

import os
import sys
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from adapters.disk.host import read_boot_id
from core.errors import BadInput, Code
from core.model.resource_slice import DRIVER_NAME
from core.ports.gpus import GpuBackend
from core.ports.mps import MpsDaemons
from gpudra.settings import DriverPaths, simulation_directory

if TYPE_CHECKING:
    from adapters.fake_gpu.machine import SimulatedMachine
    from adapters.fake_gpu.mps import MemoryMpsDaemons
    from adapters.fake_gpu.mps_program import SimulatedMps
    from adapters.fake_gpu.processes import SimulatedProcesses
    from adapters.fake_gpu.spec import GpuSpec, NodeSpec
    from adapters.mps.daemons import Supervision
    from adapters.mps.process import ControlProgram
    from adapters.mps.protocol import ControlDir, DriverLocation
    from adapters.mps.supervisor import MpsSupervisor

_SPEC_KEY = "gpudra.dev/fake-gpus"
# Where NVIDIA's manifests mount the host's driver root.
_MOUNTED_DRIVER_ROOT = Path("/driver-root")
# The chart sets this to say who runs the MPS supervisor. It describes the installation, so it is not a flag.
_SUPERVISOR_VARIABLE = "GPUDRA_MPS_SUPERVISOR"


def driver_root(paths: DriverPaths) -> Path:
    """Return the NVIDIA driver's root as this process sees it."""
    return paths.container_root or (
        _MOUNTED_DRIVER_ROOT if _MOUNTED_DRIVER_ROOT.is_dir() else paths.host_root
    )


def real_gpus(paths: DriverPaths, state_directory: Path | None = None) -> GpuBackend:
    """Return a backend on this machine's GPUs. Without an agent's state directory it repairs nothing."""
    from adapters.disk.processes import ProcFilesystem
    from adapters.nvml.backend import NvmlBackend

    node_proc = _node_proc(paths)
    return NvmlBackend(
        host_driver_root=paths.host_root,
        container_driver_root=driver_root(paths),
        hook_path=paths.hook,
        host_root=paths.host_seen_at,
        create_device_nodes=state_directory is not None,
        search_path=paths.search_path,
        processes=ProcFilesystem(node_proc),
        node_proc_root=node_proc,
        reset_markers=state_directory and state_directory / "resets",
    )


def _node_proc(paths: DriverPaths) -> Path:
    """Return the host's /proc if it is in reach, since it lists every process even without hostPID."""
    of_host = (paths.host_seen_at or Path("/")) / "proc"
    return of_host if (of_host / "1").is_dir() else Path("/proc")


def simulated_gpus(machine: "SimulatedMachine", directory: Path | None = None) -> GpuBackend:
    """Return a backend on this machine. Give a `directory` if real containers need its files."""
    from adapters.fake_gpu.backend import FakeGpuBackend
    from adapters.fake_gpu.container_edits import FakeContainerEdits

    return FakeGpuBackend(machine, FakeContainerEdits(directory and directory / "for-containers"))


def simulated_processes(machine: "SimulatedMachine") -> "SimulatedProcesses":
    from adapters.fake_gpu.processes import SimulatedProcesses

    return SimulatedProcesses(machine)


def read_spec(spec: str) -> tuple["GpuSpec", ...]:
    """Return the GPUs that a SPEC describes."""
    return read_node_spec(spec).gpus


def read_node_spec(spec: str) -> "NodeSpec":
    """Return a SPEC's GPUs, and any labels, CPU and memory. It may be the path of a file of custom GPUs."""
    from adapters.fake_gpu.spec import names_a_file, parse_node_spec

    if not names_a_file(spec):
        return parse_node_spec(spec)
    from adapters.fake_gpu.custom import read_custom_node
    from adapters.files.reader import read_one

    return read_custom_node(read_one(Path(spec)))


def spec_of_node(labels: Mapping[str, str], annotations: Mapping[str, str]) -> str | None:
    """Return the SPEC of simulated GPUs in a Node's annotation or label, if it has one."""
    from adapters.fake_gpu.spec import parse_spec, spec_in_label

    spec = annotations.get(_SPEC_KEY) or spec_in_label(labels.get(_SPEC_KEY, ""))
    try:
        if spec:
            parse_spec(spec)  # Never a path: whoever edits a Node may not read the agent's files.
    except BadInput as error:
        cause = f"The Node's {_SPEC_KEY} is wrong: {error.problem.cause}"
        raise BadInput(error.problem.code, cause, error.problem.remedy) from error
    return spec or None


def new_machine(
    spec: str, node_name: str, boot_id: Callable[[], str], directory: Path | None = None
) -> "SimulatedMachine":
    """Return a simulated machine with the GPUs of this SPEC.

    With a `directory` its state is kept on disk, and GPUs that are already stored there keep their state.
    """
    from adapters.fake_gpu.machine import SimulatedMachine
    from adapters.fake_gpu.spec import lay_out
    from adapters.fake_gpu.store import DiskStore, MemoryStore

    machine = SimulatedMachine(DiskStore(directory) if directory else MemoryStore(), boot_id)
    machine.install(lay_out(read_spec(spec), node_name))
    return machine


def agents_machine(plugins_directory: Path, boot_id: Callable[[], str] = read_boot_id) -> "SimulatedMachine":
    """Return the simulated machine of this node's agent, whether or not the agent is running."""
    from adapters.fake_gpu.machine import SimulatedMachine
    from adapters.fake_gpu.store import DiskStore

    store = DiskStore(directory := simulation_directory(plugins_directory))
    if not store.exists():
        raise BadInput(
            Code.NO_SIMULATED_GPUS,
            f"There are no simulated GPUs in {directory}",
            "Run as root beside `gpudra run --fake-gpus`, with the same --kubelet-plugins-directory-path",
        )
    return SimulatedMachine(store, boot_id)


def memory_mps_daemons(machine: "SimulatedMachine") -> "MemoryMpsDaemons":
    """Return MPS daemons in memory. They outlive an agent, so keep them as long as the machine."""
    from adapters.fake_gpu.mps import MemoryMpsDaemons

    return MemoryMpsDaemons(machine)


def real_mps_daemons(state_directory: Path, paths: DriverPaths) -> MpsDaemons:
    """Return supervised MPS daemons that run NVIDIA's control program."""
    from adapters.mps.protocol import DriverLocation

    root, host = driver_root(paths), paths.host_seen_at or Path("/")
    return _supervised(
        state_directory, DriverLocation(str(root.absolute()), str(host.absolute()), paths.search_path)
    )


def simulated_mps_daemons(state_directory: Path) -> MpsDaemons:
    """Return supervised MPS daemons for the agent's simulated machine, which must already exist."""
    return _supervised(state_directory, None)


def supervisor(plugins_directory: Path) -> "MpsSupervisor":
    from adapters.mps.supervisor import MpsSupervisor

    programs = cache(lambda location: _program(plugins_directory, location))
    return MpsSupervisor(control_dir(plugins_directory), programs, read_boot_id)


def control_dir(plugins_directory: Path) -> "ControlDir":
    from adapters.mps.protocol import ControlDir

    return ControlDir(plugins_directory / DRIVER_NAME / "mps")


def simulated_program(plugins_directory: Path) -> "SimulatedMps":
    from adapters.fake_gpu.mps_program import SimulatedMps

    return SimulatedMps(agents_machine(plugins_directory), simulation_directory(plugins_directory))


def _supervised(state_directory: Path, location: "DriverLocation | None") -> MpsDaemons:
    from adapters.mps.daemons import SupervisedDaemons

    plugins_directory = state_directory.parent
    program, supervision = _program(plugins_directory, location), _supervision(plugins_directory)
    return SupervisedDaemons(control_dir(plugins_directory), location, program, supervision, read_boot_id)


def _program(plugins_directory: Path, location: "DriverLocation | None") -> "ControlProgram":
    """Return the MPS control program of the driver at `location`, or the simulated one for None."""
    if location is None:
        return simulated_program(plugins_directory)
    from adapters.nvml.mps_program import DriverMps

    return DriverMps(Path(location.driver_root), Path(location.host_root), search_path=location.search_path)


def _supervision(plugins_directory: Path) -> "Supervision":
    from adapters.mps.daemons import Detached, OwnPod, SwitchedOff

    match os.environ.get(_SUPERVISOR_VARIABLE) or "detached":
        case "pod":
            return OwnPod()
        case "off":
            return SwitchedOff()
        case "detached":
            flags = "--until-idle", f"--kubelet-plugins-directory-path={plugins_directory}"
            return Detached(
                control_dir(plugins_directory),
                (sys.executable, "-P", "-m", "gpudra", "mps-supervisor", *flags),
            )
        case other:
            raise BadInput(
                Code.BAD_FLAG, f"{_SUPERVISOR_VARIABLE} is {other!r}", "Set it to pod, detached or off"
            )
