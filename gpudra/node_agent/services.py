"""The services of one node's agent, and the function that builds them in every environment."""

from collections.abc import Callable
from dataclasses import dataclass

from adapters.disk.cdi import CdiFolder
from adapters.disk.checkpoint import FileCheckpointStore
from adapters.disk.directory import DiskWatch, Folder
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
from core.node.allocatable.devices import PublishedCards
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
from core.node.gpu_worker import CardWorker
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
    gpus: GpuBackend
    mps: MpsDaemons
    clock: Clock
    triggers: Triggers
    api: Api
    node: OwnNode
    reporter: ApiEventRecorder
    assignments: PodResources
    disk_watch: DiskWatch
    journal: FileCheckpointStore
    last_good_config: JsonLastGoodConfig
    card_file: JsonKnownGpuStore
    health_file: JsonHealthFile
    reported_claims: JsonReportedClaims
    cdi: CdiFolder
    claims: ApiClaimReader
    claim_statuses: ApiClaimStatusWriter
    slices: ApiResourceSlices
    node_view: ApiNodeView
    ledger: PreparedClaims
    policies: ConfigManager
    runtime: RuntimeTracker
    stock: DeviceDiscovery
    tuner: GpuSettingsReconciler
    fitter: DeviceConfigurator
    driver_pause: DriverPause
    charts: HealthStore
    monitor: HealthMonitor
    handout: DevicePluginService
    grant_log: AllocateLog
    advertiser: DevicePluginAdvertiser
    published: PublishedCards
    witnesses: PodUsageCache
    leases: Reservations
    wirer: DevicePluginPreparer
    card_setup: GpuSetupQueue
    holders: PodDeviceTracker
    file_check: HostFileCheck
    dispatcher: AdvertisementReconciler
    advertising: PluginDevicePublisher
    preparer: ClaimPreparer
    recovery: CheckpointRecovery
    upkeep: CheckpointReconciler
    sweeper: OrphanedClaimCollector
    statuses: DeviceStatusCache
    card_worker: CardWorker
    share_census: ShareCounter
    publisher: ResourceSlicePublisher
    herald: HealthReporter
    grant_audit: ContainerAudit
    claim_calls: DraService
    status_reporter: ClaimStatusReporter
    group_pods: PodGroupCache
    inspector: NodeStatusBuilder


def build_node_services(
    *,
    settings: Settings,
    boot_id: str,
    clock: Clock,
    triggers: Triggers,
    gpus: GpuBackend,
    mps: MpsDaemons,
    api: Api,
    node: OwnNode,
    reporter: ApiEventRecorder,
    configs: Configs,
    state_folder: Folder,
    cdi_folder: Folder,
    advertiser_of: Callable[[AllocateService], DevicePluginAdvertiser],
    assignments: PodResources,
    container_runtime: ContainerRuntime,
    check_disk: Callable[[], None],
) -> NodeServices:
    """Build a node's services on these adapters.

    `check_disk` raises while it can be seen, without a write, that the two folders cannot be written.
    """
    node_name = settings.node_name
    disk_watch = DiskWatch(state=state_folder, cdi=cdi_folder, boot_id=boot_id, clock=clock, look=check_disk)
    journal = FileCheckpointStore(state=disk_watch.state, boot_id=boot_id)
    last_good_config = JsonLastGoodConfig(state=state_folder)
    card_file = JsonKnownGpuStore(state=state_folder)
    health_file = JsonHealthFile(state=state_folder)
    reported_claims = JsonReportedClaims(state=state_folder)
    cdi = CdiFolder(folder=disk_watch.cdi, boot_id=boot_id, state=disk_watch.state)
    claims = ApiClaimReader(api=api)
    claim_statuses = ApiClaimStatusWriter(api=api, node_name=node_name)
    slices = ApiResourceSlices(api=api, node_name=node_name)
    node_view = ApiNodeView(api=api, node=node, node_name=node_name)

    ledger = PreparedClaims(journal=journal)
    policies = ConfigManager(
        flags=settings.config_flags,
        configs=configs,
        stored=last_good_config,
        node=node_view,
        reporter=reporter,
        triggers=triggers,
    )
    runtime = RuntimeTracker(runtime=container_runtime, node=node_view, clock=clock, triggers=triggers)
    stock = DeviceDiscovery(
        gpus=gpus, card_file=card_file, ledger=ledger, policies=policies, reporter=reporter, triggers=triggers
    )
    tuner = GpuSettingsReconciler(gpus=gpus, ledger=ledger, stock=stock)
    fitter = DeviceConfigurator(
        stock=stock,
        policies=policies,
        ledger=ledger,
        tuner=tuner,
        gpus=gpus,
        mps=mps,
        cdi=cdi,
        reporter=reporter,
    )

    driver_pause = DriverPause(node=node_view, stock=stock, gpus=gpus, mps=mps)
    charts = HealthStore(
        node_name=node_name, file=health_file, stock=stock, reporter=reporter, triggers=triggers
    )
    monitor = HealthMonitor(
        rules=settings.health,
        boot_id=boot_id,
        charts=charts,
        stock=stock,
        ledger=ledger,
        gpus=gpus,
        node=node_view,
        reporter=reporter,
        clock=clock,
        triggers=triggers,
    )

    handout = DevicePluginService()
    grant_log = AllocateLog(service=handout)
    advertiser = advertiser_of(grant_log)
    published = PublishedCards(clock=clock)
    witnesses = PodUsageCache(kubelet=assignments, node=node_view, slices=slices, clock=clock)
    leases = Reservations(
        ledger=ledger, tuner=tuner, fitter=fitter, witnesses=witnesses, published=published, clock=clock
    )
    wirer = DevicePluginPreparer(ledger=ledger, fitter=fitter, gpus=gpus, reporter=reporter, clock=clock)
    card_setup = GpuSetupQueue(leases=leases, wirer=wirer, triggers=triggers)
    holders = PodDeviceTracker(kubelet=assignments, setup=card_setup, triggers=triggers)
    file_check = HostFileCheck(
        stock=stock,
        policies=policies,
        setup=card_setup,
        fitter=fitter,
        gpus=gpus,
        mps=mps,
        check_disk=disk_watch.check,
        triggers=triggers,
    )
    dispatcher = AdvertisementReconciler(
        stock=stock,
        ledger=ledger,
        policies=policies,
        runtime=runtime,
        files=file_check,
        holders=holders,
        setup=card_setup,
        handout=handout,
        published=published,
        gpus=gpus,
        reporter=reporter,
        clock=clock,
        triggers=triggers,
    )
    advertising = PluginDevicePublisher(dispatcher=dispatcher, advertiser=advertiser)

    preparer = ClaimPreparer(
        node_name=node_name,
        strict_tuning=settings.strict_tuning,
        claims=claims,
        stock=stock,
        ledger=ledger,
        dispatcher=dispatcher,
        tuner=tuner,
        fitter=fitter,
        reporter=reporter,
    )
    recovery = CheckpointRecovery(
        node_name=node_name,
        stock=stock,
        ledger=ledger,
        preparer=preparer,
        fitter=fitter,
        cdi=cdi,
        claims=claims,
        gpus=gpus,
        published=published,
        reporter=reporter,
        triggers=triggers,
    )
    upkeep = CheckpointReconciler(
        stock=stock,
        ledger=ledger,
        files=file_check,
        fitter=fitter,
        preparer=preparer,
        gpus=gpus,
        mps=mps,
        recovery=recovery,
        reporter=reporter,
        triggers=triggers,
    )
    sweeper = OrphanedClaimCollector(
        node_name=node_name,
        claims=claims,
        kubelet=assignments,
        gpus=gpus,
        ledger=ledger,
        preparer=preparer,
        reporter=reporter,
        clock=clock,
        triggers=triggers,
    )
    statuses = DeviceStatusCache(stock=stock, gpus=gpus, triggers=triggers)
    card_worker = CardWorker(
        stock=stock,
        monitor=monitor,
        recovery=recovery,
        upkeep=upkeep,
        sweeper=sweeper,
        setup=card_setup,
        statuses=statuses,
    )
    share_census = ShareCounter(
        dispatcher=dispatcher, ledger=ledger, node=node_view, clock=clock, triggers=triggers
    )
    publisher = ResourceSlicePublisher(
        dispatcher=dispatcher,
        policies=policies,
        census=share_census,
        published=published,
        slices=slices,
        clock=clock,
    )
    herald = HealthReporter(
        stock=stock,
        ledger=ledger,
        dispatcher=dispatcher,
        holders=holders,
        claims=claims,
        node=node_view,
        reporter=reporter,
    )
    grant_audit = ContainerAudit(
        log=grant_log,
        dispatcher=dispatcher,
        ledger=ledger,
        gpus=gpus,
        kubelet=assignments,
        claims=claims,
        node=node_view,
        reporter=reporter,
    )
    claim_calls = DraService(preparer=preparer, triggers=triggers)
    status_reporter = ClaimStatusReporter(
        calls=claim_calls,
        ledger=ledger,
        stock=stock,
        devices=statuses,
        statuses=claim_statuses,
        file=reported_claims,
        reporter=reporter,
        clock=clock,
    )
    group_pods = PodGroupCache(ledger=ledger, node=node_view, clock=clock)
    inspector = NodeStatusBuilder(
        stock=stock,
        ledger=ledger,
        policies=policies,
        dispatcher=dispatcher,
        holders=holders,
        monitor=monitor,
        gpus=gpus,
        group_pods=group_pods,
    )

    return NodeServices(
        settings=settings,
        gpus=gpus,
        mps=mps,
        clock=clock,
        triggers=triggers,
        api=api,
        node=node,
        reporter=reporter,
        assignments=assignments,
        disk_watch=disk_watch,
        journal=journal,
        last_good_config=last_good_config,
        card_file=card_file,
        health_file=health_file,
        reported_claims=reported_claims,
        cdi=cdi,
        claims=claims,
        claim_statuses=claim_statuses,
        slices=slices,
        node_view=node_view,
        ledger=ledger,
        policies=policies,
        runtime=runtime,
        stock=stock,
        tuner=tuner,
        fitter=fitter,
        driver_pause=driver_pause,
        charts=charts,
        monitor=monitor,
        handout=handout,
        grant_log=grant_log,
        advertiser=advertiser,
        published=published,
        witnesses=witnesses,
        leases=leases,
        wirer=wirer,
        card_setup=card_setup,
        holders=holders,
        file_check=file_check,
        dispatcher=dispatcher,
        advertising=advertising,
        preparer=preparer,
        recovery=recovery,
        upkeep=upkeep,
        sweeper=sweeper,
        statuses=statuses,
        card_worker=card_worker,
        share_census=share_census,
        publisher=publisher,
        herald=herald,
        grant_audit=grant_audit,
        claim_calls=claim_calls,
        status_reporter=status_reporter,
        group_pods=group_pods,
        inspector=inspector,
    )
