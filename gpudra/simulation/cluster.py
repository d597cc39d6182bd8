"""The embedded environment: the agent on simulated GPUs and a cluster in memory, in one thread."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from adapters.cel.selectors import CelSelectors
from adapters.fake_gpu.state import Hardware
from adapters.k8s.api import DEVICE_CLASS, EVENT, NODE, Json
from adapters.k8s.codecs.claim_specs import built_in_classes
from adapters.k8s.memory.cluster import MemoryCluster
from adapters.k8s.memory.control_plane import ControlPlane
from core.model.document import Document
from core.scheduling.allocator.alike_nodes import AlikeNodesAllocator
from core.scheduling.allocator.allocator import Allocator
from core.scheduling.allocator.selector_cache import MemoizedSelectors
from core.scheduling.filter.pod_rules import HOSTNAME_LABEL
from gpudra import container
from gpudra.backends import read_node_spec
from gpudra.controller.evictions import EmbeddedEvictions
from gpudra.controller.rounds import EmbeddedController
from gpudra.runtime import VirtualClock
from gpudra.settings import Settings
from gpudra.simulation.node import EmbeddedNode
from gpudra.simulation.node_copy import CopyableNode
from gpudra.simulation.original import can_be_copied


class EmbeddedCluster:
    """Joins a cluster in memory, the controller and simulated nodes, which take turns until all settle."""

    def __init__(self, control_plane: ControlPlane | None = None) -> None:
        control_plane = control_plane or ControlPlane()
        selectors = MemoizedSelectors(CelSelectors())
        self.cluster = MemoryCluster(AlikeNodesAllocator(selectors), selectors.check, control_plane)
        self._controller = EmbeddedController(self.cluster.api, Allocator(selectors))
        self.clock = VirtualClock()
        """This is the controller's clock. Each node has its own."""
        self.evictions = EmbeddedEvictions(self.cluster.api, self.clock)
        self._build_services = container.embedded(self.cluster.api)
        self.nodes: dict[str, EmbeddedNode] = {}
        self._due: set[str] = set()
        for body in built_in_classes() if control_plane.serves_dra else ():
            self.cluster.api.create(
                DEVICE_CLASS, {**body, "apiVersion": self.cluster.api.version_of(DEVICE_CLASS)}
            )

    def add_node(self, settings: Settings, spec: str) -> EmbeddedNode:
        node = EmbeddedNode(settings, spec, self.cluster, self._build_services)
        self._join(node)
        node.start_agent()
        return node

    def add_stopped_node(self, settings: Settings, spec: str) -> CopyableNode:
        """Add a node for `start`, so that it can be given its labels first."""
        node = CopyableNode(settings, spec, self.cluster, self._build_services)
        self._join(node)
        return node

    def start(self, nodes: Sequence[CopyableNode]) -> None:
        """Start stopped nodes that have the same settings. Identical ones copy the first, if they can."""
        alike = defaultdict[tuple[str, str], list[CopyableNode]](list)
        for node in nodes:
            alike[node.spec, _without_name(self.cluster.api.get(NODE, node.name))].append(node)
        for first, *others in alike.values():
            first.start_agent()
            if others and self._starts_without_a_trace(first) and can_be_copied(first, self.cluster):
                original = first.become_original()
                for node in others:
                    node.become_copy(original)
            else:
                for node in others:
                    node.start_agent_like(first)

    def rebuild_node(
        self, settings: Settings, gpus: tuple[Hardware, ...], driver_version: str | None
    ) -> None:
        """Give a copied node these simulated GPUs, and an agent."""
        node = self.nodes[settings.node_name] = EmbeddedNode(
            settings, "none", self.cluster, self._build_services
        )
        node.machine.install(gpus)
        node.machine.load_driver(driver_version)
        self.cluster.replace_recorded_host(node.name, node)
        node.start_agent()

    def remove_node(self, name: str) -> None:
        """Remove a node that has no pods. Its agent is never run again."""
        self.nodes.pop(name, None)
        self.cluster.remove_node(name)

    def _join(self, node: EmbeddedNode) -> None:
        described = read_node_spec(node.spec)
        self.cluster.add_node(node.name, node, described.labels, described.status())
        self.nodes[node.name] = node

    def _starts_without_a_trace(self, node: EmbeddedNode) -> bool:
        """Give a new agent its first turn. Return whether it is done, with no Event and no GPU changed."""
        before = node.machine.state().gpus, self.cluster.api.find(EVENT)
        return not node.take_turn() and before == (node.machine.state().gpus, self.cluster.api.find(EVENT))

    def apply(self, documents: Iterable[Document]) -> Counter[str]:
        """Apply manifests and settle. Return how many objects of each unrelated kind were skipped."""
        skipped_kinds = self.cluster.apply(documents)
        self.settle()
        return skipped_kinds

    def settle(self) -> None:
        self._due = set(self.nodes)  # Any machine may have changed since the last call.
        self.cluster.settle(self._agents_take_turn)

    def _agents_take_turn(self) -> bool:
        """Run the controller and the agents that have work, and return whether any needs another turn."""
        due = self._due | self.cluster.changed_nodes
        self._due = {name for name, node in self.nodes.items() if name in due and node.take_turn()}
        self.cluster.changed_nodes.clear()
        self._controller.take_turn()
        self.evictions.take_turn()
        return bool(self._due)


def _without_name(node: Json) -> str:
    """Return all that an agent reads of a new Node, but for its name."""
    labels = node["metadata"]["labels"]
    return repr((labels | {HOSTNAME_LABEL: HOSTNAME_LABEL in labels}, node.get("spec"), node.get("status")))
