"""The services of one node's agent, and the function that builds them in every environment."""

from collections.abc import Callable
from dataclasses import dataclass

from adapters.disk.card_file import JsonCardFile
from adapters.disk.cdi import CdiFolder
from adapters.disk.folder import Folder
from adapters.disk.health_file import JsonHealthFile
from adapters.disk.journal import FileJournal
from adapters.disk.last_good_config import JsonLastGoodConfig
from adapters.disk.reported_claims import JsonReportedClaims
from adapters.disk.watch import DiskWatch
from adapters.k8s.api import Api
from adapters.k8s.claim_status import ApiClaimStatuses
from adapters.k8s.claims import ApiClaims
from adapters.k8s.events import EventReporter
from adapters.k8s.node_view import ApiNodeView
from adapters.k8s.own_node import OwnNode
from adapters.k8s.slices import SlicePublisher
from core.agent.advertising import Advertising
from core.agent.card_setup import CardSetup
from core.agent.card_worker import CardWorker
from core.agent.claim_calls import ClaimCalls
from core.agent.device_statuses import DeviceStatuses
from core.agent.dispatcher import Dispatcher
from core.agent.driver_pause import DriverPause
from core.agent.file_check import FileCheck
from core.agent.grant_audit import GrantAudit, GrantLog
from core.agent.group_pods import GroupPods
from core.agent.herald import Herald
from core.agent.holders import UnitHolders
from core.agent.inspector import Inspector
from core.agent.preparer import Preparer
from core.agent.publisher import Publisher
from core.agent.recovery import Recovery
from core.agent.share_census import ShareCensus
from core.agent.status_reporter import StatusReporter
from core.agent.sweeper import Sweeper
from core.agent.upkeep import Upkeep
from core.device_plugin.handout import Handout
from core.device_plugin.leases import Leases
from core.device_plugin.wirer import Wirer
from core.device_plugin.witnesses import Witnesses
from core.fitting.fitter import Fitter
from core.fitting.tuner import Tuner
from core.health.charts import Charts
from core.health.monitor import Monitor
from core.node.ledger import Ledger
from core.node.policy import PolicyKeeper
from core.node.runtime_keeper import RuntimeKeeper
from core.node.stock import Stock
from core.offering.published import PublishedCards
from core.ports.clock import Clock
from core.ports.configs import Configs
from core.ports.gpus import Gpus
from core.ports.kubelet import Advertiser, Assignments, UnitService
from core.ports.mps import MpsDaemons
from core.ports.runtime import ContainerRuntime
from core.triggers import Triggers
from gpudra.settings import Settings


@dataclass(frozen=True)
class NodeServices:
    """The objects that one agent is made of, all built before any of its threads starts."""

    settings: Settings
    gpus: Gpus
    mps: MpsDaemons
    clock: Clock
    triggers: Triggers
    api: Api
    node: OwnNode
    reporter: EventReporter
    assignments: Assignments
    disk_watch: DiskWatch
    journal: FileJournal
    last_good_config: JsonLastGoodConfig
    card_file: JsonCardFile
    health_file: JsonHealthFile
    reported_claims: JsonReportedClaims
    cdi: CdiFolder
    claims: ApiClaims
    claim_statuses: ApiClaimStatuses
    slices: SlicePublisher
    node_view: ApiNodeView
    ledger: Ledger
    policies: PolicyKeeper
    runtime: RuntimeKeeper
    stock: Stock
    tuner: Tuner
    fitter: Fitter
    driver_pause: DriverPause
    charts: Charts
    monitor: Monitor
    handout: Handout
    grant_log: GrantLog
    advertiser: Advertiser
    published: PublishedCards
    witnesses: Witnesses
    leases: Leases
    wirer: Wirer
    card_setup: CardSetup
    holders: UnitHolders
    file_check: FileCheck
    dispatcher: Dispatcher
    advertising: Advertising
    preparer: Preparer
    recovery: Recovery
    upkeep: Upkeep
    sweeper: Sweeper
    statuses: DeviceStatuses
    card_worker: CardWorker
    share_census: ShareCensus
    publisher: Publisher
    herald: Herald
    grant_audit: GrantAudit
    claim_calls: ClaimCalls
    status_reporter: StatusReporter
    group_pods: GroupPods
    inspector: Inspector


def build_node_services(
    *,
    settings: Settings,
    boot_id: str,
    clock: Clock,
    triggers: Triggers,
    gpus: Gpus,
    mps: MpsDaemons,
    api: Api,
    node: OwnNode,
    reporter: EventReporter,
    configs: Configs,
    state_folder: Folder,
    cdi_folder: Folder,
    advertiser_of: Callable[[UnitService], Advertiser],
    assignments: Assignments,
    container_runtime: ContainerRuntime,
    check_disk: Callable[[], None],
) -> NodeServices:
    """Build a node's services on these adapters.

    `check_disk` raises while it can be seen, without a write, that the two folders cannot be written.
    """
    node_name = settings.node_name
    disk_watch = DiskWatch(state=state_folder, cdi=cdi_folder, boot_id=boot_id, clock=clock, look=check_disk)
    journal = FileJournal(state=disk_watch.state, boot_id=boot_id)
    last_good_config = JsonLastGoodConfig(state=state_folder)
    card_file = JsonCardFile(state=state_folder)
    health_file = JsonHealthFile(state=state_folder)
    reported_claims = JsonReportedClaims(state=state_folder)
    cdi = CdiFolder(folder=disk_watch.cdi, boot_id=boot_id, state=disk_watch.state)
    claims = ApiClaims(api=api)
    claim_statuses = ApiClaimStatuses(api=api, node_name=node_name)
    slices = SlicePublisher(api=api, node_name=node_name)
    node_view = ApiNodeView(api=api, node=node, node_name=node_name)

    ledger = Ledger(journal=journal)
    policies = PolicyKeeper(
        flags=settings.policy,
        configs=configs,
        stored=last_good_config,
        node=node_view,
        reporter=reporter,
        triggers=triggers,
    )
    runtime = RuntimeKeeper(runtime=container_runtime, node=node_view, clock=clock, triggers=triggers)
    stock = Stock(
        gpus=gpus, card_file=card_file, ledger=ledger, policies=policies, reporter=reporter, triggers=triggers
    )
    tuner = Tuner(gpus=gpus, ledger=ledger, stock=stock)
    fitter = Fitter(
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
    charts = Charts(node_name=node_name, file=health_file, stock=stock, reporter=reporter, triggers=triggers)
    monitor = Monitor(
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

    handout = Handout()
    grant_log = GrantLog(service=handout)
    advertiser = advertiser_of(grant_log)
    published = PublishedCards(clock=clock)
    witnesses = Witnesses(kubelet=assignments, node=node_view, slices=slices, clock=clock)
    leases = Leases(
        ledger=ledger, tuner=tuner, fitter=fitter, witnesses=witnesses, published=published, clock=clock
    )
    wirer = Wirer(ledger=ledger, fitter=fitter, gpus=gpus, reporter=reporter, clock=clock)
    card_setup = CardSetup(leases=leases, wirer=wirer, triggers=triggers)
    holders = UnitHolders(kubelet=assignments, setup=card_setup, triggers=triggers)
    file_check = FileCheck(
        stock=stock,
        policies=policies,
        setup=card_setup,
        fitter=fitter,
        gpus=gpus,
        mps=mps,
        check_disk=disk_watch.check,
        triggers=triggers,
    )
    dispatcher = Dispatcher(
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
    advertising = Advertising(dispatcher=dispatcher, advertiser=advertiser)

    preparer = Preparer(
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
    recovery = Recovery(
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
    upkeep = Upkeep(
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
    sweeper = Sweeper(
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
    statuses = DeviceStatuses(stock=stock, gpus=gpus, triggers=triggers)
    card_worker = CardWorker(
        stock=stock,
        monitor=monitor,
        recovery=recovery,
        upkeep=upkeep,
        sweeper=sweeper,
        setup=card_setup,
        statuses=statuses,
    )
    share_census = ShareCensus(
        dispatcher=dispatcher, ledger=ledger, node=node_view, clock=clock, triggers=triggers
    )
    publisher = Publisher(
        dispatcher=dispatcher,
        policies=policies,
        census=share_census,
        published=published,
        slices=slices,
        clock=clock,
    )
    herald = Herald(
        stock=stock,
        ledger=ledger,
        dispatcher=dispatcher,
        holders=holders,
        claims=claims,
        node=node_view,
        reporter=reporter,
    )
    grant_audit = GrantAudit(
        log=grant_log,
        dispatcher=dispatcher,
        ledger=ledger,
        gpus=gpus,
        kubelet=assignments,
        claims=claims,
        node=node_view,
        reporter=reporter,
    )
    claim_calls = ClaimCalls(preparer=preparer, triggers=triggers)
    status_reporter = StatusReporter(
        calls=claim_calls,
        ledger=ledger,
        stock=stock,
        devices=statuses,
        statuses=claim_statuses,
        file=reported_claims,
        reporter=reporter,
        clock=clock,
    )
    group_pods = GroupPods(ledger=ledger, node=node_view, clock=clock)
    inspector = Inspector(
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
