"""Describes the node as it is now: whether it can serve, what is wrong, and who holds each GPU."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from core.errors import STARTING, Code, Problem
from core.model.checkpoint import ClaimCheckpoint, DeviceHold
from core.model.claim import ObjectRef
from core.model.config import ServingApi
from core.model.device_plugin import PodDevice, gpu_of
from core.model.node_status import (
    ConfigReport,
    GpuReading,
    GpuReport,
    Holder,
    NamespacedName,
    NodeReport,
    PartitionReport,
    ProfileReport,
    Readiness,
    RuntimeReport,
    device_plugin_holders,
)
from core.model.resource_slice import gpu_name_of
from core.node.advertisement import AdvertisementReconciler
from core.node.allocatable.devices import AllocatableDevices
from core.node.allocatable.labels import node_labels
from core.node.allocatable.offers import DeviceOffer, summarize_offers
from core.node.config_manager import ConfigManager
from core.node.device_plugin.pod_devices import PodDeviceTracker
from core.node.discovery import DeviceDiscovery
from core.node.health.monitor import HealthMonitor
from core.node.inventory import Inventory, NodeDevice, gpu_availability
from core.node.prepared_claims import PreparedClaims
from core.node.repair.repairer import Repairer
from core.ports.clock import Clock
from core.ports.cluster import NodeReader

# A PodGroup's later pods start without a call to the agent.
_POD_LIST_SECONDS = 30


def _report_gpus(
    inventory: Inventory, allocatable: AllocatableDevices | None, pod_devices: Sequence[PodDevice]
) -> tuple[GpuReport, ...]:
    """Report each GPU: how it is offered and who has it, or why it is not on offer."""
    if inventory.driver is None:
        return ()
    # A GPU that has stopped answering is still on offer, as it was last seen.
    offered = {
        gpu_name_of(offer.device.name): offer.device.gpu
        for offer in (allocatable.offers if allocatable else ())
    }
    faulty = {name: gpu.last_seen for name, gpu in inventory.faulty if gpu.last_seen}
    gpus = faulty | offered | {device.name: device.gpu for device in inventory.devices}
    known = [
        _report_gpu(NodeDevice(name, gpu, time_slice_configurable=None), inventory, allocatable, pod_devices)
        for name, gpu in gpus.items()
    ]
    never_seen = [
        GpuReport(name, it.index, it.uuid, problem=it.problem)
        for name, it in inventory.faulty
        if name not in gpus
    ]
    return tuple(sorted([*known, *never_seen], key=lambda gpu: gpu.index))


def _report_gpu(
    device: NodeDevice,
    inventory: Inventory,
    allocatable: AllocatableDevices | None,
    pod_devices: Sequence[PodDevice],
) -> GpuReport:
    gpu, withheld = device.gpu, allocatable.withheld if allocatable else {}
    offers = [
        offer for offer in (allocatable.offers if allocatable else ()) if offer.device.gpu.uuid == gpu.uuid
    ]
    whole = next((offer for offer in offers if offer.device.placement is None), None)
    availability = gpu_availability(gpu.uuid, inventory, [withheld.get(it.device.name) for it in offers])
    return GpuReport(
        device.name,
        gpu.index,
        gpu.uuid,
        gpu.product_name,
        gpu.memory_bytes,
        api=offers[0].serving_api if offers else ServingApi.NONE,
        resource=_resource(whole) if whole else None,
        replicas=whole.replicas if whole else 1,
        pods=pods_holding(gpu.uuid, pod_devices),
        problem=availability.reason,
        sharing=whole.sharing.value if whole and whole.shared else None,
        on_demand=any(offer.on_demand for offer in offers),
        monitored=gpu.monitored,
        partitions=tuple(
            PartitionReport(
                name=offer.device.name,
                profile=partition.placement.profile.name,
                memory_slices=partition.placement.span,
                uuid=str(partition.uuid),
                resource=_resource(offer),
                replicas=offer.replicas,
                sharing=offer.sharing.value if offer.shared else None,
                pods=pods_holding(partition.uuid, pod_devices),
                problem=withheld.get(offer.device.name),
            )
            for offer in offers
            if (partition := offer.device.partition)
        ),
        profiles=tuple(
            ProfileReport(it.name, it.id, it.memory_slices, it.memory_bytes)
            for it in (gpu.mig_profiles if any(offer.device.placement for offer in offers) else ())
        ),
    )


def _resource(offer: DeviceOffer) -> str | None:
    return offer.resource if offer.serving_api is ServingApi.DEVICE_PLUGIN else None


def pods_holding(uuid: str | None, pod_devices: Sequence[PodDevice]) -> tuple[NamespacedName, ...]:
    return tuple(sorted((held.pod_name for held in pod_devices if gpu_of(held.device_id) == uuid), key=str))


class PodGroupCache:
    """Finds the pods of claims that are reserved for a PodGroup, since such a claim names none of them."""

    def __init__(self, prepared_claims: PreparedClaims, node: NodeReader, clock: Clock) -> None:
        self._prepared_claims = prepared_claims
        self._node = node
        self._clock = clock
        self._pods: Mapping[ObjectRef, Sequence[ObjectRef]] = {}
        self._listed_at = 0.0

    def of(self, checkpoint: ClaimCheckpoint) -> Sequence[ObjectRef]:
        """Return the pods of any claim, as last seen."""
        return checkpoint.pods or self._pods.get(checkpoint.claim, ())

    def seconds_until_due(self) -> float | None:
        return _POD_LIST_SECONDS if self._pods else None

    def refresh(self) -> None:
        """List the node's pods, but only while it has such a claim. Raises if they cannot be listed."""
        held = (it for it in self._prepared_claims.checkpoints() if it.claim.namespace and it.live_holds)
        claims, now = {it.claim for it in held if not it.pods}, self._clock.seconds()
        if not claims:
            self._pods = {}
        elif claims - self._pods.keys() or now - self._listed_at >= _POD_LIST_SECONDS:
            self._pods, self._listed_at = self._node.pods_using(claims), now


class NodeStatusBuilder:
    """Builds the node's status report, its labels, and the readings behind its metrics."""

    def __init__(
        self,
        discovery: DeviceDiscovery,
        prepared_claims: PreparedClaims,
        config_manager: ConfigManager,
        advertisement: AdvertisementReconciler,
        holders: PodDeviceTracker,
        monitor: HealthMonitor,
        group_pods: PodGroupCache,
        repairer: Repairer,
    ) -> None:
        self._discovery = discovery
        self._prepared_claims = prepared_claims
        self._config_manager = config_manager
        self._advertisement = advertisement
        self._holders = holders
        self._monitor = monitor
        self._group_pods = group_pods
        self._repairer = repairer

    def report(
        self, blank: NodeReport, obstacles: Sequence[Problem] = (), warnings: Sequence[Problem] = ()
    ) -> NodeReport:
        """Fill in the report. `obstacles` keep the agent from serving, apart from hardware and config."""
        inventory = self._discovery.inventory
        effective_config = self._config_manager.effective_config
        allocatable = self._advertisement.allocatable
        if inventory.vacant:
            return replace(blank, readiness=Readiness.IDLE)
        config_faults = [self._config_manager.fault] if self._config_manager.fault else []
        if allocatable and allocatable.is_provisional and not self._advertisement.has_offered:
            obstacles = [*obstacles, STARTING]
        # One bad GPU is not a reason to hold up a rollout; a node with nothing but bad GPUs is.
        needs_gpus = not effective_config or effective_config.config.options.fail_on_init_error
        lacks_gpus = needs_gpus and not inventory.devices
        if allocatable and (lack := allocatable.why_nothing_is_served):
            obstacles = [*obstacles, lack]
        blocking = (
            *(inventory.problems if lacks_gpus else ()),
            *(() if effective_config else config_faults),
            *obstacles,
        )
        others = (
            *inventory.problems,
            *inventory.warnings,
            *config_faults,
            *(effective_config.config.warnings if effective_config else ()),
            *(allocatable.problems if allocatable else ()),
            *self._monitor.problems,
            *warnings,
        )
        return replace(
            blank,
            readiness=Readiness.NOT_READY if blocking else Readiness.READY,
            driver_version=inventory.driver.version if inventory.driver else None,
            gpus=self._gpus(inventory),
            problems=tuple(dict.fromkeys((*blocking, *others))),
            config=ConfigReport(
                effective_config.config.name if effective_config else None,
                self._config_manager.available,
                summarize_offers(allocatable.offers) if allocatable else "",
                effective_config.reason if effective_config else "",
            ),
            runtime=_report_runtime(allocatable) if allocatable else None,
        )

    def labels(self, machine: str | None, present: Iterable[str]) -> dict[str, str | None]:
        """Return the Node's labels, or none while the GPUs are unknown: a driver upgrade changes no label."""
        allocatable = self._advertisement.allocatable
        if not (allocatable and allocatable.offers and allocatable.inventory.driver):
            return {}
        strategy = allocatable.effective_config.config.options.mig_strategy
        return node_labels(allocatable.inventory.driver, allocatable.offers, machine, strategy, present)

    def read_gpu(self, gpu: GpuReport) -> GpuReading:
        by_claim = [
            self._holder(checkpoint, hold)
            for checkpoint, hold in self._prepared_claims.holds_on(gpu.uuid or "")
            if not hold.released and hold.resource is None
        ]
        by_device_plugin = [*device_plugin_holders(gpu.pods, gpu.resource)]
        for partition in gpu.partitions:
            by_device_plugin += device_plugin_holders(partition.pods, partition.resource)
        xids = {
            number: count for (uuid, number), count in self._monitor.xid_counts.items() if uuid == gpu.uuid
        }
        return GpuReading((*by_claim, *by_device_plugin), xids, self._repairer.steps_begun(gpu.uuid or ""))

    def _holder(self, checkpoint: ClaimCheckpoint, hold: DeviceHold) -> Holder:
        pods = tuple(map(NamespacedName.of, self._group_pods.of(checkpoint)))
        claim = NamespacedName.of(checkpoint.claim)
        return Holder(claim, pods, admin_access=hold.admin_access, shares=hold.shares or 1)

    def _gpus(self, inventory: Inventory) -> tuple[GpuReport, ...]:
        allocatable = self._advertisement.allocatable
        return tuple(map(self._with_repair, _report_gpus(inventory, allocatable, self._holders.pod_devices)))

    def _with_repair(self, gpu: GpuReport) -> GpuReport:
        repair, needs = self._repairer.status_of(gpu.uuid) if gpu.uuid else (None, None)
        return replace(gpu, repair=repair, needs=needs)


def _report_runtime(allocatable: AllocatableDevices) -> RuntimeReport:
    injection = allocatable.injection
    offered_through = {offer.serving_api for offer in allocatable.offers}
    serving_apis = offered_through or {allocatable.effective_config.serving_api}
    doubts = (
        it
        for serving_api, it in injection.warnings.items()
        if serving_api in serving_apis and it.code is Code.RUNTIME_UNKNOWN
    )
    runtime = injection.software.runtime
    uses_device_plugin = ServingApi.DEVICE_PLUGIN in serving_apis
    return RuntimeReport(
        str(runtime) if runtime.name else "",
        injection.options.list_strategies if uses_device_plugin else (),
        injection.reason if uses_device_plugin else "",
        next(doubts, injection.software.doubt),
    )
