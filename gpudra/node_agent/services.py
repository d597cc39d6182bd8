"""The services of one node's agent, and the function that builds them in every environment."""

from collections.abc import Callable
from dataclasses import dataclass

from adapters.disk.cdi import CdiDirectory
from adapters.disk.checkpoint import FileCheckpointStore
from adapters.disk.directory import Directory, DiskWatch
from adapters.disk.state_files import (
    JsonHealthFile,
    JsonKnownGpuStore,
    JsonLastGoodConfig,
    JsonReportedClaims,
)
from adapters.k8s.api import Api
from adapters.k8s.codecs.claims import ApiClaimReader
from adapters.k8s.node.claim_status import ApiClaimStatusWriter
from adapters.k8s.node.events import ApiEventRecorder
from adapters.k8s.node.own_node import ApiNodeView, OwnNode
from adapters.k8s.node.slice_publisher import ApiResourceSlices
from core.concurrency import Triggers
from core.node.advertisement import AdvertisementReconciler, PluginDevicePublisher
from core.node.allocatable.devices import PublishedGpus
from core.node.config_manager import ConfigManager
from core.node.container_audit import AllocateLog, ContainerAudit
from core.node.container_runtime import RuntimeTracker
from core.node.device_config.configurator import DeviceConfigurator, GpuSettingsReconciler
from core.node.device_plugin.allocate import DevicePluginService
from core.node.device_plugin.pod_devices import PodDeviceTracker
from core.node.device_plugin.prepare import DevicePluginPreparer, GpuSetupQueue
from core.node.device_plugin.reservations import PodUsageCache, Reservations
from core.node.discovery import DeviceDiscovery, DriverPause
from core.node.dra.checkpoint_reconciler import CheckpointReconciler
from core.node.dra.claim_status import ClaimStatusReporter, DeviceStatusCache
from core.node.dra.prepare import ClaimPreparer, DraService
from core.node.dra.publisher import ResourceSlicePublisher, ShareCounter
from core.node.dra.recovery import CheckpointRecovery, OrphanedClaimCollector
from core.node.gpu_worker import GpuWorker
from core.node.health.monitor import HealthMonitor, HealthStore
from core.node.health.reporter import HealthReporter
from core.node.host_checks import HostFileCheck
from core.node.prepared_claims import PreparedClaims
from core.node.status import NodeStatusBuilder, PodGroupCache
from core.ports.clock import Clock
from core.ports.container_runtime import ContainerRuntime
from core.ports.gpus import GpuBackend
from core.ports.kubelet import AllocateService, DevicePluginAdvertiser, PodResources
from core.ports.mps import MpsDaemons
from core.ports.storage import Configs
from gpudra.settings import Settings


@dataclass(frozen=True)
class NodeServices:
    """The objects that one agent is made of, all built before any of its threads starts."""

    settings: Settings
    backend: GpuBackend
    mps: MpsDaemons
    clock: Clock
    triggers: Triggers
    api: Api
    node: OwnNode
    recorder: ApiEventRecorder
    assignments: PodResources
    disk_watch: DiskWatch
    checkpoint_store: FileCheckpointStore
    last_good_config: JsonLastGoodConfig
    gpu_file: JsonKnownGpuStore
    health_file: JsonHealthFile
    reported_claims: JsonReportedClaims
    cdi: CdiDirectory
    claims: ApiClaimReader
    claim_statuses: ApiClaimStatusWriter
    slices: ApiResourceSlices
    node_view: ApiNodeView
    prepared_claims: PreparedClaims
    config_manager: ConfigManager
    runtime: RuntimeTracker
    discovery: DeviceDiscovery
    gpu_settings: GpuSettingsReconciler
    configurator: DeviceConfigurator
    driver_pause: DriverPause
    health_store: HealthStore
    monitor: HealthMonitor
    plugin_service: DevicePluginService
    allocate_log: AllocateLog
    advertiser: DevicePluginAdvertiser
    published: PublishedGpus
    pod_usage: PodUsageCache
    reservations: Reservations
    plugin_preparer: DevicePluginPreparer
    gpu_setup: GpuSetupQueue
    holders: PodDeviceTracker
    file_check: HostFileCheck
    advertisement: AdvertisementReconciler
    advertising: PluginDevicePublisher
    preparer: ClaimPreparer
    recovery: CheckpointRecovery
    checkpoint_reconciler: CheckpointReconciler
    orphan_collector: OrphanedClaimCollector
    statuses: DeviceStatusCache
    gpu_worker: GpuWorker
    share_counter: ShareCounter
    publisher: ResourceSlicePublisher
    health_reporter: HealthReporter
    container_audit: ContainerAudit
    dra_service: DraService
    claim_status_reporter: ClaimStatusReporter
    group_pods: PodGroupCache
    status_builder: NodeStatusBuilder


def build_node_services(
    *,
    settings: Settings,
    boot_id: str,
    clock: Clock,
    triggers: Triggers,
    backend: GpuBackend,
    mps: MpsDaemons,
    api: Api,
    node: OwnNode,
    recorder: ApiEventRecorder,
    configs: Configs,
    state_directory: Directory,
    cdi_directory: Directory,
    advertiser_of: Callable[[AllocateService], DevicePluginAdvertiser],
    assignments: PodResources,
    container_runtime: ContainerRuntime,
    check_disk: Callable[[], None],
) -> NodeServices:
    """Build a node's services on these adapters.

    `check_disk` raises while it can be seen, without a write, that the two directories cannot be written.
    """
    node_name = settings.node_name
    disk_watch = DiskWatch(
        state=state_directory, cdi=cdi_directory, boot_id=boot_id, clock=clock, look=check_disk
    )
    checkpoint_store = FileCheckpointStore(state=disk_watch.state, boot_id=boot_id)
    last_good_config = JsonLastGoodConfig(state=state_directory)
    gpu_file = JsonKnownGpuStore(state=state_directory)
    health_file = JsonHealthFile(state=state_directory)
    reported_claims = JsonReportedClaims(state=state_directory)
    cdi = CdiDirectory(directory=disk_watch.cdi, boot_id=boot_id, state=disk_watch.state)
    claims = ApiClaimReader(api=api)
    claim_statuses = ApiClaimStatusWriter(api=api, node_name=node_name)
    slices = ApiResourceSlices(api=api, node_name=node_name)
    node_view = ApiNodeView(api=api, node=node, node_name=node_name)

    prepared_claims = PreparedClaims(checkpoint_store=checkpoint_store)
    config_manager = ConfigManager(
        flags=settings.config_flags,
        configs=configs,
        stored=last_good_config,
        node=node_view,
        recorder=recorder,
        triggers=triggers,
    )
    runtime = RuntimeTracker(runtime=container_runtime, node=node_view, clock=clock, triggers=triggers)
    discovery = DeviceDiscovery(
        backend=backend,
        gpu_file=gpu_file,
        prepared_claims=prepared_claims,
        config_manager=config_manager,
        recorder=recorder,
        triggers=triggers,
    )
    gpu_settings = GpuSettingsReconciler(
        backend=backend, prepared_claims=prepared_claims, discovery=discovery
    )
    configurator = DeviceConfigurator(
        discovery=discovery,
        config_manager=config_manager,
        prepared_claims=prepared_claims,
        gpu_settings=gpu_settings,
        backend=backend,
        mps=mps,
        cdi=cdi,
        recorder=recorder,
    )

    driver_pause = DriverPause(node=node_view, discovery=discovery, backend=backend, mps=mps)
    health_store = HealthStore(
        node_name=node_name, file=health_file, discovery=discovery, recorder=recorder, triggers=triggers
    )
    monitor = HealthMonitor(
        rules=settings.health,
        boot_id=boot_id,
        health_store=health_store,
        discovery=discovery,
        prepared_claims=prepared_claims,
        backend=backend,
        node=node_view,
        recorder=recorder,
        clock=clock,
        triggers=triggers,
    )

    plugin_service = DevicePluginService()
    allocate_log = AllocateLog(service=plugin_service)
    advertiser = advertiser_of(allocate_log)
    published = PublishedGpus(clock=clock)
    pod_usage = PodUsageCache(kubelet=assignments, node=node_view, slices=slices, clock=clock)
    reservations = Reservations(
        prepared_claims=prepared_claims,
        gpu_settings=gpu_settings,
        configurator=configurator,
        pod_usage=pod_usage,
        published=published,
        clock=clock,
    )
    plugin_preparer = DevicePluginPreparer(
        prepared_claims=prepared_claims,
        configurator=configurator,
        backend=backend,
        recorder=recorder,
        clock=clock,
    )
    gpu_setup = GpuSetupQueue(reservations=reservations, plugin_preparer=plugin_preparer, triggers=triggers)
    holders = PodDeviceTracker(kubelet=assignments, setup=gpu_setup, triggers=triggers)
    file_check = HostFileCheck(
        discovery=discovery,
        config_manager=config_manager,
        setup=gpu_setup,
        configurator=configurator,
        backend=backend,
        mps=mps,
        check_disk=disk_watch.check,
        triggers=triggers,
    )
    advertisement = AdvertisementReconciler(
        discovery=discovery,
        prepared_claims=prepared_claims,
        config_manager=config_manager,
        runtime=runtime,
        files=file_check,
        holders=holders,
        setup=gpu_setup,
        plugin_service=plugin_service,
        published=published,
        backend=backend,
        recorder=recorder,
        clock=clock,
        triggers=triggers,
    )
    advertising = PluginDevicePublisher(advertisement=advertisement, advertiser=advertiser)

    preparer = ClaimPreparer(
        node_name=node_name,
        strict_tuning=settings.strict_tuning,
        claims=claims,
        discovery=discovery,
        prepared_claims=prepared_claims,
        advertisement=advertisement,
        gpu_settings=gpu_settings,
        configurator=configurator,
        recorder=recorder,
    )
    recovery = CheckpointRecovery(
        node_name=node_name,
        discovery=discovery,
        prepared_claims=prepared_claims,
        preparer=preparer,
        configurator=configurator,
        cdi=cdi,
        claims=claims,
        backend=backend,
        published=published,
        recorder=recorder,
        triggers=triggers,
    )
    checkpoint_reconciler = CheckpointReconciler(
        discovery=discovery,
        prepared_claims=prepared_claims,
        files=file_check,
        configurator=configurator,
        preparer=preparer,
        backend=backend,
        mps=mps,
        recovery=recovery,
        recorder=recorder,
        triggers=triggers,
    )
    orphan_collector = OrphanedClaimCollector(
        node_name=node_name,
        claims=claims,
        kubelet=assignments,
        backend=backend,
        prepared_claims=prepared_claims,
        preparer=preparer,
        recorder=recorder,
        clock=clock,
        triggers=triggers,
    )
    statuses = DeviceStatusCache(discovery=discovery, backend=backend, triggers=triggers)
    gpu_worker = GpuWorker(
        discovery=discovery,
        monitor=monitor,
        recovery=recovery,
        checkpoint_reconciler=checkpoint_reconciler,
        orphan_collector=orphan_collector,
        setup=gpu_setup,
        statuses=statuses,
    )
    share_counter = ShareCounter(
        advertisement=advertisement,
        prepared_claims=prepared_claims,
        node=node_view,
        clock=clock,
        triggers=triggers,
    )
    publisher = ResourceSlicePublisher(
        advertisement=advertisement,
        config_manager=config_manager,
        census=share_counter,
        published=published,
        slices=slices,
        clock=clock,
    )
    health_reporter = HealthReporter(
        discovery=discovery,
        prepared_claims=prepared_claims,
        advertisement=advertisement,
        holders=holders,
        claims=claims,
        node=node_view,
        recorder=recorder,
    )
    container_audit = ContainerAudit(
        log=allocate_log,
        advertisement=advertisement,
        prepared_claims=prepared_claims,
        backend=backend,
        kubelet=assignments,
        claims=claims,
        node=node_view,
        recorder=recorder,
    )
    dra_service = DraService(preparer=preparer, triggers=triggers)
    claim_status_reporter = ClaimStatusReporter(
        calls=dra_service,
        prepared_claims=prepared_claims,
        discovery=discovery,
        devices=statuses,
        statuses=claim_statuses,
        file=reported_claims,
        recorder=recorder,
        clock=clock,
    )
    group_pods = PodGroupCache(prepared_claims=prepared_claims, node=node_view, clock=clock)
    status_builder = NodeStatusBuilder(
        discovery=discovery,
        prepared_claims=prepared_claims,
        config_manager=config_manager,
        advertisement=advertisement,
        holders=holders,
        monitor=monitor,
        backend=backend,
        group_pods=group_pods,
    )

    return NodeServices(
        settings=settings,
        backend=backend,
        mps=mps,
        clock=clock,
        triggers=triggers,
        api=api,
        node=node,
        recorder=recorder,
        assignments=assignments,
        disk_watch=disk_watch,
        checkpoint_store=checkpoint_store,
        last_good_config=last_good_config,
        gpu_file=gpu_file,
        health_file=health_file,
        reported_claims=reported_claims,
        cdi=cdi,
        claims=claims,
        claim_statuses=claim_statuses,
        slices=slices,
        node_view=node_view,
        prepared_claims=prepared_claims,
        config_manager=config_manager,
        runtime=runtime,
        discovery=discovery,
        gpu_settings=gpu_settings,
        configurator=configurator,
        driver_pause=driver_pause,
        health_store=health_store,
        monitor=monitor,
        plugin_service=plugin_service,
        allocate_log=allocate_log,
        advertiser=advertiser,
        published=published,
        pod_usage=pod_usage,
        reservations=reservations,
        plugin_preparer=plugin_preparer,
        gpu_setup=gpu_setup,
        holders=holders,
        file_check=file_check,
        advertisement=advertisement,
        advertising=advertising,
        preparer=preparer,
        recovery=recovery,
        checkpoint_reconciler=checkpoint_reconciler,
        orphan_collector=orphan_collector,
        statuses=statuses,
        gpu_worker=gpu_worker,
        share_counter=share_counter,
        publisher=publisher,
        health_reporter=health_reporter,
        container_audit=container_audit,
        dra_service=dra_service,
        claim_status_reporter=claim_status_reporter,
        group_pods=group_pods,
        status_builder=status_builder,
    )
