"""Scenarios on the embedded cluster, where nothing happens until a step waits for it."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from adapters.disk.cdi import CdiDirectory
from adapters.k8s.api import NODE, POD, Json, Kind, dig, ref_of
from adapters.k8s.memory.admission import kind_of
from adapters.k8s.memory.control_plane import ControlPlane, stored
from adapters.k8s.operators.objects import ObjectKey, key_of
from core.errors import Unreachable
from core.model.config import MigPolicy
from core.model.document import Document
from core.model.mig_config import LAYOUT_LABEL
from core.model.releases import Release
from core.model.usage import NodeUsage
from core.node.usage.fake_load import FAKE_LOAD_ANNOTATION
from gpudra.scenarios.manifests import moved_to
from gpudra.scenarios.operators import EmbeddedOperators
from gpudra.settings import Settings
from gpudra.simulation.cluster import EmbeddedCluster
from gpudra.simulation.node import EmbeddedNode

T = TypeVar("T")


class EmbeddedWorld:
    """Implements `World` on an embedded cluster."""

    namespace = "default"

    def __init__(self) -> None:
        self._embedded = EmbeddedCluster()
        self.api = self._embedded.cluster.api
        # Nothing changes between steps, so a sample holds until the next, however much time passes.
        self._settings = Settings("", sample_seconds=math.inf)
        self._operators = EmbeddedOperators()
        self.node_aliases: dict[str, str] = {}
        self.applied: list[Json] = []
        self.notes: list[str] = []
        self._is_sampling = False
        self._usages: dict[str, NodeUsage] = {}
        self._initial_revision = self.api.revision

    @property
    def hosts(self) -> Sequence[EmbeddedNode]:
        return list(self._embedded.nodes.values())

    def namespace_for(self, named: str) -> str:
        return named

    def use_release(self, wanted: Release) -> None:
        assert self.api.revision == self._initial_revision, (
            "the release must come before every node and manifest"
        )
        self._embedded = EmbeddedCluster(ControlPlane(wanted))
        self.api = self._embedded.cluster.api
        self._initial_revision = self.api.revision

    def use_configs(self, directory: Path, default: str | None = None) -> None:
        flags = self._settings.config_flags
        flags = replace(flags, default_config=default or flags.default_config)
        self._settings = replace(self._settings, config_path=directory, config_flags=flags)

    def declare_layouts(self, file: Path | None) -> None:
        flags = replace(self._settings.config_flags, mig=MigPolicy.DECLARED)
        self._settings = replace(self._settings, config_flags=flags, mig_layouts_path=file)

    def request_layout(self, node: str, name: str) -> None:
        self.api.patch(NODE, node, "", {"metadata": {"labels": {LAYOUT_LABEL: name}}})

    def start_sampling(self) -> None:
        self._is_sampling = True

    def add_node(self, name: str, spec: str, strict_tuning: bool = False) -> None:
        self._embedded.add_node(replace(self._settings, node_name=name, strict_tuning=strict_tuning), spec)
        self._embedded.settle()

    def apply(self, manifests: Sequence[Json]) -> None:
        documents = (Document("the scenario's manifest", it) for it in manifests)
        self.notes += self._operators.apply(self._embedded, documents)
        self.applied += manifests

    def delete(self, kind: Kind, name: str, force: bool = False, namespace: str = "") -> None:
        delete = self.api.delete if force else self._embedded.cluster.delete
        delete(kind, name, namespace or self.namespace)
        self._operators.forget(ObjectKey(kind.group, kind.name, namespace or self.namespace, name))

    def delete_applied(self, manifest: Json) -> None:
        ref = ref_of(manifest)
        if kind := kind_of(Document("the scenario's manifest", manifest)):
            self.delete(kind, ref.name, namespace=ref.namespace)
        self._operators.forget(key_of(manifest))
        self._operators.delete_pods(self._embedded, [manifest])

    def owner_of(self, reference: Json) -> None:
        """Return None, since a workload owns its pods directly here."""

    def gpus_seen(self, pod: Json, container: str) -> list[str]:
        seen = self._embedded.cluster.gpus_seen(pod)
        assert container in seen, f"container {container} of pod {ref_of(pod).name} is not running"
        return seen[container]

    def environment(self, pod: Json, container: str) -> dict[str, str]:
        node = self._embedded.nodes[pod["spec"]["nodeName"]]
        kubelet, specs = self._embedded.cluster.kubelet(node.name), CdiDirectory(node.cdi_directory)
        claimed = [specs.env(uid, device.cdi_id) for uid, device in kubelet.devices_given(pod, container)]
        granted = [grant.env for grant in kubelet.devices.grants(ref_of(pod), container)]
        return {name: value for env in (*claimed, *granted) for name, value in env.items()}

    def ask_mps(self, pod: Json, container: str, command: str) -> str:
        running = self._embedded.nodes[pod["spec"]["nodeName"]].mps.running().values()
        serving = [daemon for daemon in running if self.gpus_seen(pod, container)[0] in daemon.uuids]
        assert len(serving) == 1, f"{len(serving)} MPS daemons serve its GPU"
        return serving[0].answer(command)

    def mps_daemons(self) -> list[str]:
        return [name for host in self.hosts for name in host.mps.daemons()]

    def product_names(self) -> dict[str, str]:
        gpus = (gpu.hardware for host in self.hosts for gpu in host.machine.state().gpus)
        return {gpu.uuid: gpu.model.product_name for gpu in gpus}

    def usage(self, node: str) -> NodeUsage:
        assert node in self._usages, f"no agent is running on {node}"
        return self._usages[node]

    def why_waiting(self, pod: Json) -> str:
        return ": ".join(filter(None, (dig(pod, "status", field) for field in ("reason", "message"))))

    def eventually(self, check: Callable[[], T]) -> T:
        self._embedded.settle()
        self._operators.replace_lost_pods(self._embedded)
        if self._sample():
            self._embedded.settle()  # An agent may have an Event to send.
        return check()

    def pass_time(self, seconds: float) -> None:
        self.eventually(lambda: None)
        self._embedded.clock.advance(seconds)
        for host in self.hosts:
            host.clock.advance(seconds)
        self._sample()

    def _sample(self) -> bool:
        """Sample the GPUs if the scenario is about their use, and return whether it is.

        Other scenarios are spared the calls, which would use up a fault that is to happen a few times.
        """
        annotations = (pod["metadata"].get("annotations") or () for pod in stored(self.api, POD))
        if not (self._is_sampling or any(FAKE_LOAD_ANNOTATION in it for it in annotations)):
            return False
        self._usages.clear()
        for host in self.hosts:
            with suppress(Unreachable):  # Its agent is not running.
                self._usages[host.name] = host.usage()
        return True


class OneNamespaceWorld(EmbeddedWorld):
    """Puts every manifest in one namespace, so that `gpudra test` acts as it does on a live cluster."""

    def apply(self, manifests: Sequence[Json]) -> None:
        super().apply(moved_to(self.namespace, manifests))

    def namespace_for(self, named: str) -> str:
        return self.namespace
