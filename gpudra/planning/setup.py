"""Holds all that a plan's simulations have in common, and builds the cluster of one fleet."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from adapters.k8s.memory.api_server import merge
from adapters.k8s.memory.control_plane import ControlPlane
from adapters.k8s.operators.objects import name_of
from core.errors import Code
from core.model.document import Document, FieldError
from core.text import some_of
from gpudra.planning.catalog import Catalog
from gpudra.settings import Settings
from gpudra.simulation.cluster import EmbeddedCluster
from gpudra.simulation.fleet import FleetCopy, is_node, new_cluster


@dataclass(frozen=True)
class Setup:
    catalog: Catalog
    documents: Sequence[Document]
    settings: Settings
    control_plane: ControlPlane
    labels: Sequence[str] = ()
    """These are the values of --label."""
    arguments: Sequence[str] = ()
    """`gpudra simulate` needs these beside the nodes and their labels: the other flags, and the files."""

    @cached_property
    def manifests(self) -> list[Document]:
        return [it for it in self.documents if not is_node(it)]

    def with_variant(self, of: str, name: str, spec: str) -> "Setup":
        """Add a type with the price, the labels and the Node manifest of another."""
        catalog = self.catalog.with_variant(of, name, spec)
        old, new = catalog.types[of].node_name, catalog.types[name].node_name
        nodes = (it for it in self.documents if is_node(it) and name_of(it.data) == old)
        copies = (replace(it, data=merge(it.data, {"metadata": {"name": new}})) for it in nodes)
        labels = (new + flag.removeprefix(old) for flag in self._labels if _labelled_node(flag) == old)
        return replace(
            self, catalog=catalog, documents=[*self.documents, *copies], labels=[*self._labels, *labels]
        )

    def new_cluster(self, nodes: Mapping[str, int]) -> EmbeddedCluster:
        """Return a cluster with these nodes, to which nothing has been applied."""
        flags = self.node_flags(nodes)
        return new_cluster(
            FleetCopy(), self.control_plane, flags, self._labels, self.documents, self.settings
        )

    def command(self, nodes: Mapping[str, int]) -> str:
        """Return the command line that simulates the manifests on these nodes."""
        flags = [word for flag in self.node_flags(nodes) for word in ("--node", flag)]
        flags += (word for flag in self._labels for word in ("--label", flag))
        return shlex.join(["gpudra", "simulate", *flags, *self.arguments])

    def node_flags(self, nodes: Mapping[str, int]) -> list[str]:
        """Return the values of --node. A type that a Node manifest or a label names may have 0 nodes."""
        named = {*self._described, *map(_labelled_node, self._labels)}
        types = (it for it in self.catalog.types.values() if nodes.get(it.name) or it.node_name in named)
        return [it.node_flag(nodes.get(it.name, 0)) for it in types]

    @cached_property
    def _labels(self) -> list[str]:
        """These are the values of --label, with the name of a type's nodes in place of its own."""
        labels = []
        for flag in self.labels:
            for it in self.catalog.types.values():
                if flag.startswith(f"{it.name}:") and ":" not in flag[len(it.name) + 1 :].partition("=")[0]:
                    flag = it.node_name + flag.removeprefix(it.name)
                    break
            labels.append(flag)
        return labels

    @cached_property
    def _described(self) -> set[str]:
        """Node manifests describe the nodes of these names. One that describes no type is refused."""
        names = [it.node_name for it in self.catalog.types.values()]
        described = {name_of(it.data): it for it in self.documents if is_node(it)}
        for name in (name for name in described if name and name not in names):
            remedy = f"Add --node-type {name}=SPEC, or name it after one of {some_of(names)}"
            fault = FieldError(("metadata", "name"), "names no node type", remedy)
            raise described[name].refusal(Code.BAD_MANIFEST, fault)
        return set(described)


def _labelled_node(flag: str) -> str:
    return flag.partition("=")[0].rpartition(":")[0]
