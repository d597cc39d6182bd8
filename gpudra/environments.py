"""The two environments with a live cluster: production, on NVML, and simulated. See also `embedded`."""

from adapters.disk.boot import read_boot_id
from adapters.disk.folder import DiskFolder
from adapters.k8s.credentials import load_credentials
from adapters.k8s.live import LiveApi
from core.ports.gpus import Gpus
from gpudra import hardware
from gpudra.agent import Agent
from gpudra.graph import node_graph
from gpudra.settings import Settings, simulation_folder

# NVML has to be asked across a pipe, card by card. A simulated machine is one small file.
_REAL_SURVEY_SECONDS = 10
_SIMULATED_SURVEY_SECONDS = 1


def production(settings: Settings) -> Agent:
    api = LiveApi(load_credentials(settings.kubeconfig))
    return _agent(settings, api, hardware.real_gpus(settings.driver, may_write=True), _REAL_SURVEY_SECONDS)


def simulated(settings: Settings, spec: str) -> Agent:
    hardware.read_spec(spec)  # Bad input of either kind is refused before anything is written.
    api = LiveApi(load_credentials(settings.kubeconfig))
    folder = simulation_folder(settings.plugins_folder)
    machine = hardware.new_machine(spec, settings.node_name, read_boot_id, folder)
    return _agent(settings, api, hardware.simulated_gpus(machine, folder), _SIMULATED_SURVEY_SECONDS)


def _agent(settings: Settings, api: LiveApi, gpus: Gpus, survey_seconds: float) -> Agent:
    folders = DiskFolder(settings.state_folder), DiskFolder(settings.cdi_folder)
    return Agent(node_graph(settings, read_boot_id(), gpus, api, *folders), api, survey_seconds)
