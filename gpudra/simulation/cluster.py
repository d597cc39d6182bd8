"""The embedded environment: the agent on simulated GPUs and a cluster in memory, in one thread."""

from collections import Counter
from collections.abc import Iterable, Sequence

from adapters.cel.selectors import CelSelectors
from adapters.k8s.api import DEVICE_CLASS
from adapters.k8s.codecs.claim_specs import built_in_classes
from adapters.k8s.memory.cluster import MemoryCluster
from adapters.k8s.memory.control_plane import ControlPlane
from core.model.checkpoint import KnownGpus
from core.model.document import Document
from core.scheduling.allocator.allocator import Allocator
from core.scheduling.allocator.selector_cache import MemoizedSelectors
from gpudra import container
from gpudra.backends import read_node_spec
from gpudra.controller.evictions import EmbeddedEvictions
from gpudra.controller.rounds import EmbeddedController
from gpudra.runtime import VirtualClock
from gpudra.settings import Settings
from gpudra.simulation.node import EmbeddedNode


class EmbeddedCluster:
    """Joins a cluster in memory, the controller and simulated nodes, which take turns until all settle."""

    def __init__(self, control_plane: ControlPlane | None = None) -> None:
        control_plane = control_plane or ControlPlane()
        selectors = MemoizedSelectors(CelSelectors())
        self.cluster = MemoryCluster(Allocator(selectors), selectors.check, control_plane)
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
        described = read_node_spec(spec)
        self.cluster.add_node(settings.node_name, node, described.labels, described.status())
        self.nodes[settings.node_name] = node
        node.start_agent()
        return node

    def probe_once(self, names: Sequence[str]) -> None:
        """Probe the time slices on the first of these new, identical nodes, and copy that to the rest."""
        first, *others = (self.nodes[name] for name in names)
        first.take_turn()
        probes = (first.agent.known_gpu_store.load() or KnownGpus()).probes
        answers = [probes.get(gpu.hardware.uuid) for gpu in first.machine.state().gpus]
        for node in others:
            gpus = zip(node.machine.state().gpus, answers, strict=True)
            copied = {gpu.hardware.uuid: answer for gpu, answer in gpus if answer}
            node.agent.known_gpu_store.save(KnownGpus(probes=copied))
            node.agent.discovery.load()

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
