"""The dashboard's source for a simulation: an embedded cluster, whose time passes while someone looks."""

import threading
import time
from collections.abc import Sequence

from adapters.k8s.api import CLAIM, CLAIM_TEMPLATE, DEVICE_CLASS, EVENT, NODE, POD, SLICE, TAINT_RULE, Kind
from adapters.k8s.client.cache import CachedApi, CachedList, key_of
from core.diagnostics.nodes import gpu_nodes
from core.diagnostics.snapshot import FleetSnapshot, NodeSnapshot
from core.errors import Code, GpudraError, Problem
from core.model.usage import NodeUsage
from gpudra.dashboard.source import History, Usages
from gpudra.simulation.run import Simulation
from gpudra.views.simulate import notes_on

_KINDS = NODE, POD, SLICE, CLAIM, CLAIM_TEMPLATE, DEVICE_CLASS, TAINT_RULE, EVENT
# An agent that misses several samples forgets how long its pods have been idle.
_LONGEST_STEP_SECONDS = 15
# The page opens on ten minutes of history, or on less if the fleet is too large to sample that often.
_EARLIER_STEPS = 41
_MOST_EARLIER_SAMPLES = 3000
_COPIED = Problem(
    Code.USAGE_NOT_SERVED,
    "The node is a copy of a real one, so it has no agent to report its use",
    "Run the dashboard on its cluster, without --fleet or --cluster",
)


class SimulatedSource:
    """Implements `Source`."""

    is_simulated = True
    poll_seconds = 5.0

    def __init__(self, simulation: Simulation) -> None:
        self._embedded = embedded = simulation.embedded
        self._api = embedded.cluster.api
        self.has_every_pod = not embedded.cluster.recorded
        self.name = f"Kubernetes {self._api.server_version()}"
        self._lock = threading.Lock()  # The embedded cluster is not thread-safe.
        gpus = sum(len(node.machine.state().gpus) for node in embedded.nodes.values())
        for _ in range(min(_EARLIER_STEPS, _MOST_EARLIER_SAMPLES // max(gpus, 1))):
            for name in embedded.nodes:
                self._sample(name, _LONGEST_STEP_SECONDS)
        self._sampled_at = time.monotonic()
        self.notes: Sequence[str] = [
            *(it.problem.cause for it in simulation.manifests.not_simulated),
            *notes_on(embedded, simulation.skipped_kinds, simulation.notes),
        ]

    @property
    def revision(self) -> int:
        return self._api.revision

    def snapshot(self) -> CachedApi:
        with self._lock:
            return CachedApi(self._api, self._api.server_version(), {it: self._list(it) for it in _KINDS})

    def usages(self, fleet: FleetSnapshot) -> Usages:
        now = time.monotonic()
        seconds, self._sampled_at = min(now - self._sampled_at, _LONGEST_STEP_SECONDS), now
        return {node.name: self._sample(node.name, seconds) for node in gpu_nodes(fleet)}

    def history(self, fleet: FleetSnapshot, node: NodeSnapshot) -> History | Problem:
        with self._lock:
            return self._embedded.nodes[node.name].history() if node.name in self._embedded.nodes else _COPIED

    def _sample(self, name: str, after_seconds: float) -> NodeUsage | Problem:
        if not (node := self._embedded.nodes.get(name)):
            return _COPIED
        with self._lock:
            node.clock.advance(after_seconds)
            try:
                return node.usage()
            except GpudraError as error:
                return error.problem

    def _list(self, kind: Kind) -> CachedList:
        try:
            return CachedList(self._api.version_of(kind), {key_of(it): it for it in self._api.find(kind)})
        except GpudraError as error:
            return CachedList(problem=error.problem)
