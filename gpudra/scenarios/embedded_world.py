"""Scenarios on the embedded cluster, where nothing happens until a step waits for it."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from adapters.k8s.api import Json, Kind, dig
from core.documents import Document
from gpudra.embedded import EmbeddedCluster
from gpudra.embedded_node import EmbeddedNode
from gpudra.settings import Settings

T = TypeVar("T")


class EmbeddedWorld:
    namespace = "default"

    def __init__(self) -> None:
        self._embedded = EmbeddedCluster()
        self.api = self._embedded.cluster.api

    @property
    def hosts(self) -> Sequence[EmbeddedNode]:
        return list(self._embedded.nodes.values())

    def add_node(self, name: str, spec: str, strict_tuning: bool = False) -> None:
        self._embedded.add_node(Settings(name, strict_tuning), spec)
        self._embedded.settle()

    def apply(self, manifests: Sequence[Json]) -> None:
        self._embedded.apply(Document("the scenario's manifest", manifest) for manifest in manifests)

    def delete(self, kind: Kind, name: str, force: bool = False) -> None:
        (self.api.delete if force else self._embedded.cluster.delete)(kind, name, self.namespace)

    def gpus_seen(self, pod: Json, container: str) -> list[str]:
        return self._embedded.cluster.gpus_seen(pod)[container]

    def why_waiting(self, pod: Json) -> str:
        return f"{dig(pod, 'status', 'reason')}: {dig(pod, 'status', 'message')}"

    def eventually(self, check: Callable[[], T]) -> T:
        self._embedded.settle()
        return check()
