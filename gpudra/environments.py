"""The two environments with a live cluster: production, on NVML, and simulated. See also `embedded`."""

from adapters.disk.boot import read_boot_id
from adapters.disk.folder import DiskFolder
from core.ports.gpus import Gpus
from gpudra import hardware
from gpudra.agent import Agent, Surroundings
from gpudra.graph import node_graph
from gpudra.settings import Settings, simulation_folder

# NVML has to be asked across a pipe, card by card. A simulated machine is one small file.
_REAL_SURVEY_SECONDS = 10
_SIMULATED_SURVEY_SECONDS = 1


def production(settings: Settings, around: Surroundings) -> Agent:
    return _agent(settings, around, hardware.real_gpus(settings.driver, may_write=True), _REAL_SURVEY_SECONDS)


def simulated(settings: Settings, around: Surroundings, spec: str) -> Agent:
    folder = simulation_folder(settings.plugins_folder)
    machine = hardware.new_machine(spec, settings.node_name, read_boot_id, folder)
    return _agent(settings, around, hardware.simulated_gpus(machine, folder), _SIMULATED_SURVEY_SECONDS)


def _agent(settings: Settings, around: Surroundings, gpus: Gpus, survey_seconds: float) -> Agent:
    folders = DiskFolder(settings.state_folder), DiskFolder(settings.cdi_folder)
    graph = node_graph(settings, read_boot_id(), gpus, around.api, *folders, reporter=around.reporter)
    return Agent(graph, around, survey_seconds)
