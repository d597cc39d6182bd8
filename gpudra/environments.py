"""The two environments with a live cluster: production, on NVML, and simulated. See also `embedded`."""

from dataclasses import dataclass

from adapters.disk.boot import read_boot_id
from adapters.disk.folder import DiskFolder
from adapters.grpc.device_plugin import DevicePlugins
from adapters.grpc.endpoint import Meter
from adapters.grpc.pod_resources import PodResources
from adapters.k8s.api import WatchableApi
from adapters.k8s.events import EventReporter
from adapters.k8s.own_node import OwnNode
from core.ports.configs import Configs
from core.ports.gpus import Gpus
from core.ports.mps import MpsDaemons
from core.triggers import Triggers
from gpudra import hardware, mps
from gpudra.agent import Agent
from gpudra.clocks import SystemClock
from gpudra.connections import LiveConnections
from gpudra.graph import Adapters, node_graph
from gpudra.host_checks import container_runtime, require_writable
from gpudra.runner.threaded import ThreadedRunner
from gpudra.settings import Settings, simulation_folder


@dataclass(frozen=True)
class Surroundings:
    """What outlasts one agent, when a change of simulated cards brings in another."""

    api: WatchableApi
    node: OwnNode
    reporter: EventReporter
    configs: Configs
    meter: Meter
    triggers: Triggers


def production(settings: Settings, around: Surroundings) -> Agent:
    gpus, daemons = (
        hardware.real_gpus(settings.driver, may_write=True),
        mps.on_real_cards(settings.state_folder, settings.driver),
    )
    return _agent(settings, around, gpus, daemons)


def simulated(settings: Settings, around: Surroundings, spec: str) -> Agent:
    folder, boot_id = simulation_folder(settings.plugins_folder), read_boot_id()
    machine = hardware.new_machine(spec, settings.node_name, lambda: boot_id, folder)
    gpus, daemons = hardware.simulated_gpus(machine, folder), mps.on_simulated_cards(settings.state_folder)
    agent = _agent(settings, around, gpus, daemons)
    machine.on_change = agent.on_hardware_change
    return agent


def _agent(settings: Settings, around: Surroundings, gpus: Gpus, daemons: MpsDaemons) -> Agent:
    adapters = Adapters(
        boot_id=read_boot_id(),
        clock=SystemClock(),
        triggers=around.triggers,
        gpus=gpus,
        mps=daemons,
        api=around.api,
        node=around.node,
        reporter=around.reporter,
        configs=around.configs,
        state_folder=DiskFolder(settings.state_folder),
        cdi_folder=DiskFolder(settings.cdi_folder),
        advertiser_of=lambda service: DevicePlugins(settings.kubelet_socket, service, around.meter),
        assignments=PodResources(settings.pod_resources_socket),
        runtime=container_runtime(settings),
        check_disk=lambda: require_writable(settings.state_folder, settings.cdi_folder),
    )
    graph = node_graph(settings, adapters)
    return Agent(graph, LiveConnections(graph, around.api, around.meter), ThreadedRunner(around.triggers))
