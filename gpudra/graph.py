"""One node's object graph. The three environments differ only in the adapters that they give it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from dependency_injector import containers, providers

from adapters.disk.card_file import JsonCardFile
from adapters.disk.cdi import CdiFolder
from adapters.disk.folder import Folder
from adapters.disk.health_file import JsonHealthFile
from adapters.disk.journal import FileJournal
from adapters.disk.last_good_config import JsonLastGoodConfig
from adapters.disk.reported_claims import JsonReportedClaims
from adapters.disk.watch import DiskWatch
from adapters.files.config_files import ConfigFiles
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
from core.problems import BadInput, GpudraError
from core.triggers import Triggers
from gpudra.settings import Settings


@dataclass(frozen=True)
class Adapters:
    """The typed way in: mypy checks here that each adapter fits its port, which the injector cannot."""

    boot_id: str
    clock: Clock
    triggers: Triggers
    gpus: Gpus
    mps: MpsDaemons
    api: Api
    node: OwnNode
    reporter: EventReporter
    configs: Configs
    state_folder: Folder
    cdi_folder: Folder
    advertiser_of: Callable[[UnitService], Advertiser]
    assignments: Assignments
    runtime: ContainerRuntime
    check_disk: Callable[[], None] = lambda: None
    """Raises while it can be seen, without a write, that the two folders cannot be written."""


class NodeGraph(containers.DeclarativeContainer):
    settings = providers.Dependency(instance_of=Settings)
    adapters = providers.Dependency(instance_of=Adapters)

    node_name = settings.provided.node_name
    gpus = adapters.provided.gpus
    mps = adapters.provided.mps
    clock = adapters.provided.clock
    triggers = adapters.provided.triggers
    api = adapters.provided.api
    reporter = adapters.provided.reporter
    assignments = adapters.provided.assignments
    boot_id = adapters.provided.boot_id
    disk_watch = providers.Singleton(
        DiskWatch,
        adapters.provided.state_folder,
        adapters.provided.cdi_folder,
        boot_id,
        clock,
        adapters.provided.check_disk,
    )
    journal = providers.Singleton(FileJournal, disk_watch.provided.state, boot_id)
    last_good_config = providers.Singleton(JsonLastGoodConfig, adapters.provided.state_folder)
    card_file = providers.Singleton(JsonCardFile, adapters.provided.state_folder)
    health_file = providers.Singleton(JsonHealthFile, adapters.provided.state_folder)
    reported_claims = providers.Singleton(JsonReportedClaims, adapters.provided.state_folder)
    cdi = providers.Singleton(CdiFolder, disk_watch.provided.cdi, boot_id, disk_watch.provided.state)
    claims = providers.Singleton(ApiClaims, api)
    claim_statuses = providers.Singleton(ApiClaimStatuses, api, node_name)
    slices = providers.Singleton(SlicePublisher, api, node_name)
    node_view = providers.Singleton(ApiNodeView, api, adapters.provided.node, node_name)

    ledger = providers.Singleton(Ledger, journal)
    policies = providers.Singleton(
        PolicyKeeper,
        settings.provided.policy,
        adapters.provided.configs,
        last_good_config,
        node_view,
        reporter,
        triggers,
    )
    runtime = providers.Singleton(RuntimeKeeper, adapters.provided.runtime, node_view, clock, triggers)
    stock = providers.Singleton(Stock, gpus, card_file, ledger, policies, reporter, triggers)
    tuner = providers.Singleton(Tuner, gpus, ledger, stock)
    fitter = providers.Singleton(Fitter, stock, policies, ledger, tuner, gpus, mps, cdi, reporter)

    driver_pause = providers.Singleton(DriverPause, node_view, stock, gpus, mps)
    charts = providers.Singleton(Charts, node_name, health_file, stock, reporter, triggers)
    monitor = providers.Singleton(
        Monitor,
        settings.provided.health,
        boot_id,
        charts,
        stock,
        ledger,
        gpus,
        node_view,
        reporter,
        clock,
        triggers,
    )

    handout = providers.Singleton(Handout)
    grant_log = providers.Singleton(GrantLog, handout)
    advertiser = providers.Singleton(lambda given, service: given.advertiser_of(service), adapters, grant_log)
    published = providers.Singleton(PublishedCards, clock)
    witnesses = providers.Singleton(Witnesses, assignments, node_view, slices, clock)
    leases = providers.Singleton(Leases, ledger, tuner, fitter, witnesses, published, clock)
    wirer = providers.Singleton(Wirer, ledger, fitter, gpus, reporter, clock)
    card_setup = providers.Singleton(CardSetup, leases, wirer, triggers)
    holders = providers.Singleton(UnitHolders, assignments, card_setup, triggers)
    file_check = providers.Singleton(
        FileCheck, stock, policies, card_setup, fitter, gpus, mps, disk_watch.provided.check, triggers
    )
    dispatcher = providers.Singleton(
        Dispatcher,
        stock,
        ledger,
        policies,
        runtime,
        file_check,
        holders,
        card_setup,
        handout,
        published,
        gpus,
        reporter,
        clock,
        triggers,
    )
    advertising = providers.Singleton(Advertising, dispatcher, advertiser)

    strict = settings.provided.strict_tuning
    preparer = providers.Singleton(
        Preparer, node_name, strict, claims, stock, ledger, dispatcher, tuner, fitter, reporter
    )
    recovery = providers.Singleton(
        Recovery, node_name, stock, ledger, preparer, fitter, cdi, claims, gpus, published, reporter, triggers
    )
    upkeep = providers.Singleton(
        Upkeep, stock, ledger, file_check, fitter, preparer, gpus, mps, recovery, reporter, triggers
    )
    sweeper = providers.Singleton(
        Sweeper, node_name, claims, assignments, gpus, ledger, preparer, reporter, clock, triggers
    )
    statuses = providers.Singleton(DeviceStatuses, stock, gpus, triggers)
    card_worker = providers.Singleton(
        CardWorker, stock, monitor, recovery, upkeep, sweeper, card_setup, statuses
    )
    share_census = providers.Singleton(ShareCensus, dispatcher, ledger, node_view, clock, triggers)
    publisher = providers.Singleton(Publisher, dispatcher, policies, share_census, published, slices, clock)
    herald = providers.Singleton(Herald, stock, ledger, dispatcher, holders, claims, node_view, reporter)
    grant_audit = providers.Singleton(
        GrantAudit, grant_log, dispatcher, ledger, gpus, assignments, claims, node_view, reporter
    )
    claim_calls = providers.Singleton(ClaimCalls, preparer, triggers)
    status_reporter = providers.Singleton(
        StatusReporter, claim_calls, ledger, stock, statuses, claim_statuses, reported_claims, reporter, clock
    )
    group_pods = providers.Singleton(GroupPods, ledger, node_view, clock)
    inspector = providers.Singleton(
        Inspector, stock, ledger, policies, dispatcher, holders, monitor, gpus, group_pods
    )


def node_graph(settings: Settings, adapters: Adapters) -> NodeGraph:
    graph = NodeGraph(settings=settings, adapters=adapters)
    # Singletons are not thread-safe, so all are made before any thread starts.
    graph.driver_pause()
    graph.card_worker()
    graph.advertising()
    graph.publisher()
    graph.herald()
    graph.grant_audit()
    graph.status_reporter()
    graph.inspector()
    return graph


def config_files(settings: Settings, state: Folder | None = None) -> ConfigFiles:
    """Refuse a wrong flag at once, and a wrong single file unless `state` has a good config to run on.

    Named configs are read when a label asks for them.
    """
    configs = ConfigFiles(settings.config_path, settings.config_overrides)
    try:
        configs.load(None)
    except BadInput:
        with suppress(GpudraError):
            if state and (stored := JsonLastGoodConfig(state).load()):
                configs.parse(stored.name, stored.text)
                return configs
        raise
    return configs
