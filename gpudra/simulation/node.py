"""One node of the embedded environment: a machine, its disk, and an agent that can be killed."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain

from adapters.disk.cdi import CdiDirectory
from adapters.disk.checkpoint import stored_checkpoints
from adapters.disk.directory import MemoryDirectory
from adapters.disk.state_files import JsonKnownGpuStore
from adapters.fake_gpu.container_edits import visible_gpus
from adapters.fake_gpu.machine import SimulatedMachine
from adapters.fake_gpu.mps import MemoryMpsDaemons
from adapters.k8s.codecs.node_annotations import report_annotations
from adapters.k8s.memory.cluster import MemoryCluster
from adapters.k8s.node.events import ApiEventRecorder
from adapters.k8s.node.own_node import OwnNode
from core.concurrency import GpuUuids, Trigger
from core.errors import Code, Problem, Unreachable
from core.model.checkpoint import ClaimCheckpoint, KnownGpus
from core.model.claim import ObjectRef, PreparedDevice
from core.model.container_edits import Mount
from core.model.device_plugin import ContainerAllocation, PodDevice
from core.model.gpu import TimeSlice
from core.model.node_status import NodeReport, Readiness
from core.model.usage import HistoryPoint, NodeUsage
from gpudra.backends import memory_mps_daemons, new_machine, simulated_gpus, simulated_processes
from gpudra.container import EmbeddedServicesFactory, config_files
from gpudra.node_agent.agent import Agent
from gpudra.node_agent.conditions import ConditionWriter
from gpudra.node_agent.loops import follow_pods, node_loops
from gpudra.node_agent.services import NodeServices
from gpudra.runner.stepped import SteppedRunner
from gpudra.runtime import VirtualClock
from gpudra.settings import Settings

_BLANK_REPORT = NodeReport("embedded", Readiness.NOT_READY, simulated=True)
_SECONDS_PER_TURN = 1


@dataclass(frozen=True)
class InstalledGpu:
    """One GPU as the agent knows it, with the state of its hardware."""

    name: str
    index: int
    uuid: str
    product_name: str | None
    time_slice: TimeSlice
    mig_instances: tuple[tuple[str, str], ...]
    """Each has its profile and its UUID."""


class EmbeddedNode:
    """Simulates one node. The kubelet in memory calls it in place of the agent's sockets."""

    def __init__(
        self, settings: Settings, spec: str, cluster: MemoryCluster, build_services: EmbeddedServicesFactory
    ) -> None:
        self.name = settings.node_name
        self.settings = settings
        """The next agent starts with these."""
        self.spec = spec
        self.clock = VirtualClock()
        self.state_directory, self.cdi_directory = MemoryDirectory(), MemoryDirectory()
        self._cluster = cluster
        self._build_services = build_services
        self._boots = 1
        self._agent: SteppedAgent | None = None

    @property
    def machine(self) -> SimulatedMachine:
        return self._machine

    @cached_property
    def _machine(self) -> SimulatedMachine:
        return new_machine(self.spec, self.name, self._boot_id)

    @cached_property
    def mps(self) -> MemoryMpsDaemons:
        return memory_mps_daemons(self.machine)

    @property
    def agent(self) -> NodeServices:
        if self._agent is None:
            cause = f"No agent is running on {self.name}"
            raise Unreachable(Code.REGISTRATION_FAILED, cause, "Start one")
        return self._agent.services

    def start_agent(self) -> None:
        api, kubelet = self._cluster.api, self._cluster.device_manager(self.name)
        processes = simulated_processes(self.machine)
        services = self._build_services(
            settings=self.settings,
            boot_id=self._boot_id(),
            clock=self.clock,
            backend=simulated_gpus(self.machine),
            mps=self.mps,
            node=OwnNode(api, self.name),
            recorder=ApiEventRecorder(api, self.name),
            configs=self.settings.configs or config_files(self.settings, self.state_directory),
            state_directory=self.state_directory,
            cdi_directory=self.cdi_directory,
            advertiser_of=lambda _: kubelet,
            pod_resources=self,
            processes=processes,
            load_generator=processes,
        )
        self._agent = SteppedAgent(services)
        services.triggers.subscribe(self._on_trigger)
        self._agent.start()

    def kill_agent(self) -> None:
        if self._agent:
            self._agent.stop()
        self._agent = None

    def reboot(self) -> None:
        """Reboot the node, and leave its agent stopped."""
        self.kill_agent()
        self._boots += 1
        self.cdi_directory = MemoryDirectory()
        self._cluster.restart_kubelet(self.name, rebooted=True)

    def restart_kubelet(self) -> None:
        self._cluster.restart_kubelet(self.name)

    def checkpoints(self) -> Sequence[ClaimCheckpoint]:
        return stored_checkpoints(self.state_directory)

    def installed_gpus(self) -> list[InstalledGpu]:
        simulated = {gpu.hardware.uuid: gpu for gpu in self.machine.state().gpus}
        return [
            InstalledGpu(
                it.name,
                it.gpu.index,
                it.gpu.uuid,
                it.gpu.product_name,
                simulated[it.gpu.uuid].settings.time_slice,
                tuple((each.profile, each.uuid) for each in simulated[it.gpu.uuid].mig_instances),
            )
            for it in self.agent.discovery.inventory.devices
        ]

    def start_agent_like(self, other: "EmbeddedNode") -> None:
        """Start the agent, and spare it the probes of the time slices that an identical node has made."""
        self.start_agent()
        probes = (JsonKnownGpuStore(other.state_directory).load() or KnownGpus()).probes
        pairs = zip(self.machine.state().gpus, other.machine.state().gpus, strict=True)
        copied = {own.hardware.uuid: it for own, gpu in pairs if (it := probes.get(gpu.hardware.uuid))}
        self.agent.known_gpu_store.save(KnownGpus(probes=copied))
        self.agent.discovery.load()

    def take_turn(self) -> bool:
        """Run the agent's loops until they are idle. Return whether one waits for time to pass."""
        if not (agent := self._agent):
            return False
        self.clock.advance(_SECONDS_PER_TURN)
        agent.runner.fast_forward()
        services = agent.services
        workers = services.gpu_setup_queue, services.repairer, services.layouts.worker
        is_waiting = any(worker.is_waiting(uuid) for worker in workers for uuid in services.discovery.uuids())
        return is_waiting or services.driver_pause.is_closing

    def usage(self) -> NodeUsage:
        """Take a sample of every GPU, and report it. Most simulations never ask, so no loop does this."""
        self.agent.pod_device_tracker.refresh()
        follow_pods(self.agent)
        for uuid in self.agent.discovery.uuids():
            self.agent.sampler.sample(uuid)
        return self.agent.sampler.usage()

    def history(self) -> Mapping[str, Sequence[HistoryPoint]]:
        """Return the samples that `usage` has taken, aged by the node's clock."""
        return self.agent.sampler.history()

    def prepare(self, ref: ObjectRef) -> list[PreparedDevice]:
        """Prepare a claim. Its status waits for the node's next turn, which most simulations never need."""
        if (
            allocatable := self.agent.advertisement_reconciler.allocatable
        ) and allocatable.has_shared_devices:
            self._wake()
        return self.agent.dra_service.prepare(ref)

    def unprepare(self, uid: str) -> None:
        self.agent.dra_service.unprepare(uid)

    def prefer(
        self, resource: str, available: Sequence[str], required: Sequence[str], size: int
    ) -> Sequence[str]:
        return self.agent.plugin_service.prefer(resource, available, required, size)

    def allocate(self, resource: str, device_ids: Sequence[str]) -> ContainerAllocation:
        self._wake()
        return self.agent.allocate_log.allocate(resource, device_ids)

    def pod_devices(self) -> Sequence[PodDevice]:
        return self._cluster.device_manager(self.name).pod_devices()

    def visible_gpus(self, devices: Sequence[tuple[str, PreparedDevice]]) -> list[str]:
        """Return the UUIDs that a container sees with these devices, each given with its claim's UID."""
        return visible_gpus(mount for uid, device in devices for mount in self._mounts(uid, device))

    def granted_gpus(self, grant: ContainerAllocation) -> list[str]:
        """Return the UUIDs that a container sees with this allocation of the device-plugin API."""
        specs = CdiDirectory(self.cdi_directory)
        annotated = (cdi_id for value in grant.annotations.values() for cdi_id in value.split(","))
        cdi_ids = {*grant.cdi_ids, *annotated}
        by_cdi = (specs.mounts(uid, it) for it in cdi_ids for uid in specs.uids() if f"={uid}-" in it)
        return visible_gpus(chain(grant.mounts, *by_cdi))

    def _mounts(self, claim_uid: str, device: PreparedDevice) -> Iterable[Mount]:
        return CdiDirectory(self.cdi_directory).mounts(claim_uid, device.cdi_id)

    def _on_trigger(self, trigger: Trigger, _gpus: GpuUuids) -> None:
        if trigger in (Trigger.EVENT, Trigger.INVENTORY, Trigger.HARDWARE):
            self._wake()

    def _wake(self) -> None:
        self._cluster.changed_nodes.add(self.name)

    def _boot_id(self) -> str:
        return f"boot-{self._boots}"


class SteppedAgent(Agent):
    """Runs an agent on a cluster in memory. Its loops run only when the caller steps `runner`."""

    def __init__(self, services: NodeServices, seed: int | None = None) -> None:
        self.runner = SteppedRunner(services.clock, services.triggers, seed)
        super().__init__(services, _NoConnections(services), self.runner)
        self._node = services.node
        self._conditions = ConditionWriter(services.node, services.recorder, services.clock, services.boot_id)
        self._node.on_change = partial(services.triggers.fire, Trigger.NODE)
        services.recorder.on_queued = partial(services.triggers.fire, Trigger.EVENT)

    def start(self) -> None:
        """Read what the last agent left. The loops run when the runner is stepped."""
        watch, *reporting = node_loops(
            self._node.refresh, self._write_report, self._conditions, self.services.recorder
        )
        self.runner.start([watch])
        super().start()
        self.runner.start(reporting)

    def _write_report(self) -> None:
        report = None if self.is_settling else self.report(_BLANK_REPORT)
        if report:
            self._node.patch_metadata(report_annotations(report), self.labels())
        self._conditions.write(report)


class _NoConnections:
    """Implements `Connections` with no sockets and no host. The kubelet calls the agent directly."""

    xid_wait_seconds = 0
    machine_type = None
    is_registered = True

    def __init__(self, services: NodeServices) -> None:
        self._services = services

    def serve_dra(self, wanted: bool) -> None:
        """Do nothing, since there is no socket."""

    def watch_slices(self) -> None:
        self._services.resource_slices.invalidate_cache()
        self._services.triggers.fire(Trigger.SLICES)

    def stream_health(self) -> None:
        """Do nothing, since there is no stream."""

    def inspect_host(self) -> None:
        """Do nothing, since there is no host."""

    def warnings(self) -> list[Problem]:
        return []

    def why_unregistered(self) -> Problem | None:
        return None

    def check_liveness(self) -> Problem | None:
        return None

    def close(self, withdraw: bool) -> None:
        """Leave the ResourceSlices in place, as a killed agent does."""
