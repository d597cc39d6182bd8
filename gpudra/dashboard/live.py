"""The dashboard's source for a real cluster: watches for its objects, and the agents for their use."""

from collections.abc import Sequence

from adapters.k8s.api import CLAIM, DEVICE_CLASS, NODE, POD, SLICE, TAINT_RULE, Json, has_labels
from adapters.k8s.client.cache import CachedApi, WatchCache
from adapters.k8s.client.live import LiveApi
from adapters.k8s.codecs.pods import pod_extended_resources
from adapters.k8s.readers.fleet import AGENT_LABELS
from adapters.k8s.readers.usage import read_history, read_usages
from core.diagnostics.snapshot import FleetSnapshot, NodeSnapshot
from core.errors import Problem
from gpudra.dashboard.source import History, Usages


class LiveSource:
    """Implements `Source`."""

    is_simulated = False
    has_every_pod = False
    notes: Sequence[str] = ()
    poll_seconds = 10.0

    def __init__(self, api: LiveApi) -> None:
        self.name = api.address
        self._api = api
        self._is_closed = False
        kept_whole = dict.fromkeys((NODE, SLICE, CLAIM, DEVICE_CLASS, TAINT_RULE), lambda _: True)
        self._cache = WatchCache(api, {**kept_whole, POD: _bears_on_devices})

    def start(self) -> None:
        """List the cluster and begin to watch it. Raise Unreachable if not even its nodes can be listed."""
        self._cache.start()
        self.snapshot().find(NODE)

    def close(self) -> None:
        self._is_closed = True
        self._cache.close()

    @property
    def revision(self) -> int:
        return self._cache.revision

    def snapshot(self) -> CachedApi:
        return self._cache.snapshot()

    def usages(self, fleet: FleetSnapshot) -> Usages:
        # A process ends only once its pool of threads has worked off all that was queued.
        return read_usages(self._api, fleet, is_cancelled=lambda: self._is_closed)

    def history(self, fleet: FleetSnapshot, node: NodeSnapshot) -> History | Problem:
        return read_history(self._api, fleet, node)


def _bears_on_devices(pod: Json) -> bool:
    """Say whether the pod is an agent or asks for devices. No selector can ask the server for only those."""
    return bool(
        has_labels(pod, AGENT_LABELS) or pod["spec"].get("resourceClaims") or pod_extended_resources(pod)
    )
