"""One node's object graph. The three environments differ only in the adapters that they give it."""

from dependency_injector import containers, providers

from adapters.disk.card_file import JsonCardFile
from adapters.disk.cdi import CdiFolder
from adapters.disk.folder import Folder
from adapters.disk.journal import FileJournal
from adapters.k8s.api import Api
from adapters.k8s.claims import ApiClaims
from adapters.k8s.events import EventReporter
from adapters.k8s.slices import SlicePublisher
from core.inspector import Inspector
from core.ledger import Ledger
from core.ports.gpus import Gpus
from core.preparer import Preparer
from core.stock import Stock
from core.tuner import Tuner
from core.upkeep import Upkeep
from gpudra.settings import Settings


class NodeGraph(containers.DeclarativeContainer):
    settings = providers.Dependency(instance_of=Settings)
    boot_id = providers.Dependency(instance_of=str)
    gpus: providers.Dependency[Gpus] = providers.Dependency()
    api: providers.Dependency[Api] = providers.Dependency()
    reporter = providers.Dependency(instance_of=EventReporter)
    state_folder: providers.Dependency[Folder] = providers.Dependency()
    cdi_folder: providers.Dependency[Folder] = providers.Dependency()

    node_name = settings.provided.node_name
    journal = providers.Singleton(FileJournal, state_folder, boot_id)
    card_file = providers.Singleton(JsonCardFile, state_folder)
    cdi = providers.Singleton(CdiFolder, cdi_folder)
    claims = providers.Singleton(ApiClaims, api)
    slices = providers.Singleton(SlicePublisher, api, node_name)

    ledger = providers.Singleton(Ledger, journal)
    stock = providers.Singleton(Stock, gpus, card_file, ledger, reporter)
    tuner = providers.Singleton(Tuner, gpus, ledger, stock)
    preparer = providers.Singleton(
        Preparer,
        node_name,
        settings.provided.strict_tuning,
        claims,
        stock,
        ledger,
        tuner,
        gpus,
        cdi,
        reporter,
    )
    upkeep = providers.Singleton(Upkeep, stock, ledger, tuner, preparer, cdi, reporter)
    inspector = providers.Singleton(Inspector, stock, ledger, gpus)


def node_graph(
    settings: Settings,
    boot_id: str,
    gpus: Gpus,
    api: Api,
    state_folder: Folder,
    cdi_folder: Folder,
    reporter: EventReporter | None = None,
) -> NodeGraph:
    """The typed way in: mypy checks here that each adapter fits its port, which the injector cannot."""
    graph = NodeGraph(
        settings=settings,
        boot_id=boot_id,
        gpus=gpus,
        api=api,
        reporter=reporter or EventReporter(api, settings.node_name),
        state_folder=state_folder,
        cdi_folder=cdi_folder,
    )
    # Singletons are not thread-safe, so all are made before any thread starts.
    graph.upkeep()
    graph.slices()
    graph.inspector()
    return graph
