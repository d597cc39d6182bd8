"""The embedded environment: the agent on simulated cards and a cluster in memory, in one thread."""

from collections import Counter
from collections.abc import Iterable, Sequence

from adapters.cel.selectors import CelSelectors
from adapters.disk.cdi import CdiFolder
from adapters.disk.folder import MemoryFolder
from adapters.disk.journal import stored_records
from adapters.fake_gpu.container_files import visible_gpus
from adapters.k8s.classes import built_in_classes
from adapters.k8s.memory.cluster import MemoryCluster
from core.allocation.allocator import Allocator
from core.attributes import describe_devices
from core.claims import PreparedDevice, Ref
from core.documents import Document
from core.problems import Code, Unreachable
from core.records import Record
from gpudra import hardware
from gpudra.graph import NodeGraph, node_graph
from gpudra.settings import Settings


class EmbeddedNode:
    """A machine, its disk, and an agent that can be killed and started again."""

    def __init__(self, settings: Settings, spec: str, cluster: MemoryCluster) -> None:
        self.name = settings.node_name
        self._settings = settings
        self._cluster = cluster
        self._boots = 1
        self._state, self._cdi = MemoryFolder(), MemoryFolder()
        self._agent: NodeGraph | None = None
        self.machine = hardware.new_machine(spec, settings.node_name, self._boot_id)

    @property
    def agent(self) -> NodeGraph:
        if self._agent is None:
            cause = f"No agent is running on {self.name}"
            raise Unreachable(Code.REGISTRATION_FAILED, cause, "Start one")
        return self._agent

    def start_agent(self) -> None:
        gpus = hardware.simulated_gpus(self.machine)
        self._agent = node_graph(
            self._settings, self._boot_id(), gpus, self._cluster.api, self._state, self._cdi
        )
        self._agent.upkeep().recover()

    def kill_agent(self) -> None:
        if self._agent:
            self._agent.gpus().close()
        self._agent = None

    def reboot(self) -> None:
        """The agent is not started again."""
        self.kill_agent()
        self._boots += 1
        self._cdi = MemoryFolder()
        self._cluster.restart_kubelet(self.name, rebooted=True)

    def restart_kubelet(self) -> None:
        self._cluster.restart_kubelet(self.name)

    def records(self) -> Sequence[Record]:
        return stored_records(self._state)

    def take_turn(self) -> None:
        """One round of what the live agent's loops do."""
        if agent := self._agent:
            agent.upkeep().reconcile()
            agent.slices().doubt()
            agent.slices().publish(describe_devices(agent.stock().inventory))
            agent.reporter().flush()

    def prepare(self, ref: Ref) -> list[PreparedDevice]:
        return self.agent.preparer().prepare(ref)

    def unprepare(self, uid: str) -> None:
        self.agent.preparer().unprepare(uid)

    def visible_gpus(self, devices: Sequence[tuple[str, PreparedDevice]]) -> list[str]:
        specs = CdiFolder(self._cdi)
        return visible_gpus(mount for uid, device in devices for mount in specs.mounts(uid, device.cdi_id))

    def _boot_id(self) -> str:
        return f"boot-{self._boots}"


class EmbeddedCluster:
    def __init__(self) -> None:
        selectors = CelSelectors()
        self.cluster = MemoryCluster(Allocator(selectors), selectors.check)
        self.nodes: dict[str, EmbeddedNode] = {}
        self.cluster.apply(Document("the built-in classes", body) for body in built_in_classes())

    def add_node(self, settings: Settings, spec: str) -> EmbeddedNode:
        node = EmbeddedNode(settings, spec, self.cluster)
        self.cluster.add_node(settings.node_name, node)
        self.nodes[settings.node_name] = node
        node.start_agent()
        return node

    def apply(self, documents: Iterable[Document]) -> Counter[str]:
        """Returns how many objects of each unrelated kind were passed over."""
        passed_over = self.cluster.apply(documents)
        self.settle()
        return passed_over

    def settle(self) -> None:
        self.cluster.settle(self._agents_take_turn)

    def _agents_take_turn(self) -> None:
        for node in self.nodes.values():
            node.take_turn()
