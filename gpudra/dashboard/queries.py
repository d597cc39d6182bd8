"""Answers what the page asks only when someone wants to see it: reasons, a history, a namespace's pods."""

import threading
import time
from collections.abc import Mapping
from math import inf

from adapters.cel.selectors import CelSelectors
from adapters.k8s.readers.explain import ApiClusterReader
from adapters.web.server import Query
from core.diagnostics.explain import Explainer, Explanation
from core.errors import BadInput, Code, Problem, refusal
from core.scheduling.allocator.allocator import Allocator
from core.scheduling.allocator.selector_cache import MemoizedSelectors
from gpudra.dashboard.publisher import Publisher
from gpudra.dashboard.source import Source
from gpudra.validation.live_claims import LiveClaimCheck
from gpudra.views import explain, top

# A busy cluster changes all the time, so a snapshot serves for this long whatever has changed.
_SNAPSHOT_SECONDS = 5


class _SnapshotExplainer:
    """Explains the pods of one snapshot. The first decodes every device of the fleet, for them all."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._revision = source.revision
        selectors = MemoizedSelectors(CelSelectors())
        self._reader = ApiClusterReader(
            source.snapshot(), LiveClaimCheck(selectors), has_every_pod=source.has_every_pod
        )
        self._explain = Explainer(self._reader, Allocator(selectors)).many_pods()
        self._kept_until = inf

    def can_explain(self, name: str, namespace: str) -> bool:
        is_recent = self._revision == self._source.revision or time.monotonic() < self._kept_until
        return is_recent and self._reader.pod(name, namespace) is not None

    def explain(self, name: str, namespace: str) -> Explanation:
        try:
            return self._explain(name, namespace)
        finally:
            self._kept_until = min(self._kept_until, time.monotonic() + _SNAPSHOT_SECONDS)


class Queries:
    def __init__(self, source: Source, publisher: Publisher) -> None:
        self._source = source
        self._publisher = publisher
        self._explaining = threading.Lock()
        self._explainer: _SnapshotExplainer | None = None

    def by_path(self) -> Mapping[str, Query]:
        return {"explain": self._explain, "history": self._history, "pods": self._pods}

    def _explain(self, parameters: Mapping[str, str]) -> object:
        pod = parameters.get("pod", ""), parameters.get("namespace", "")
        with self._explaining:
            if not (self._explainer and self._explainer.can_explain(*pod)):
                self._explainer = _SnapshotExplainer(self._source)
            return explain.report_on(self._explainer.explain(*pod))

    def _history(self, parameters: Mapping[str, str]) -> object:
        name, fleet = parameters.get("node", ""), self._publisher.fleet
        node = fleet and next((it for it in fleet.nodes if it.name == name), None)
        if not fleet or not node:
            raise BadInput(Code.NODE_NOT_FOUND, f"The page shows no node named {name}", "Choose another GPU")
        history = self._source.history(fleet, node)
        if isinstance(history, Problem):
            raise refusal(history)
        return {gpu: list(map(top.point_json, points)) for gpu, points in history.items()}

    def _pods(self, parameters: Mapping[str, str]) -> object:
        use = self._publisher.use
        tenants = (
            it for it in (use.tenants if use else ()) if it.tenant.namespace == parameters.get("namespace")
        )
        return list(map(top.tenant_json, tenants))
