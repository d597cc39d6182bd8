"""Holds all that a plan's simulations have in common, and builds the cluster of one fleet."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from adapters.k8s.memory.api_server import merge
from adapters.k8s.memory.control_plane import ControlPlane
from adapters.k8s.operators.objects import name_of
from core.errors import Code
from core.model.document import Document, FieldError
from core.text import some_of
from gpudra.planning.catalog import Catalog
from gpudra.planning.claims import SharingMode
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
    files: Sequence[Path] = ()
    has_own_file: bool = False
    """Its documents differ from the user's, and `save` writes them to its one file."""
    agent_flags: Sequence[str] = ()
    """These give `gpudra simulate` the settings' node config."""
    other_flags: Sequence[str] = ()
    is_configured: bool = False
    """The user has said how the nodes serve their GPUs, so the fleets with these settings come first."""

    @cached_property
    def manifests(self) -> list[Document]:
        return [it for it in self.documents if not is_node(it)]

    def with_variant(self, of: str, config: SharingMode, spec: str) -> "Setup":
        """Add a type with the price, the labels and the Node manifest of another."""
        catalog = self.catalog.with_variant(of, config, spec)
        old, new = catalog.types[of].node_name, [*catalog.types.values()][-1].node_name
        nodes = (it for it in self.documents if is_node(it) and name_of(it.data) == old)
        copies = (replace(it, data=merge(it.data, {"metadata": {"name": new}})) for it in nodes)
        labels = (new + flag.removeprefix(old) for flag in self._labels if _labelled_node(flag) == old)
        return replace(
            self, catalog=catalog, documents=[*self.documents, *copies], labels=[*self._labels, *labels]
        )

    def new_cluster(self, nodes: Mapping[str, int]) -> EmbeddedCluster:
        """Return a cluster with these nodes, to which nothing has been applied."""
        flags, labels = self._node_flags(nodes), self._labels_of(nodes)
        return new_cluster(FleetCopy(), self.control_plane, flags, labels, self.documents, self.settings)

    def command(self, nodes: Mapping[str, int]) -> str:
        """Return the command line that simulates the manifests on these nodes."""
        flags = [word for flag in self._node_flags(nodes) for word in ("--node", flag)]
        flags += (word for flag in self._labels_of(nodes) for word in ("--label", flag))
        files = (f"./{it}" if re.match("-.", str(it)) else str(it) for it in self.files)
        return shlex.join(["gpudra", "simulate", *flags, *self.agent_flags, *self.other_flags, *files])

    def save(self) -> None:
        if self.has_own_file:
            items = {"apiVersion": "v1", "kind": "List", "items": [it.data for it in self.documents]}
            self.files[0].write_text(json.dumps(items, indent=2))

    def _node_flags(self, nodes: Mapping[str, int]) -> list[str]:
        """Return the values of --node. A type that a Node manifest describes is named even with 0 nodes."""
        types = self.catalog.types.values()
        named = (it for it in types if it.node_name in self._described or nodes.get(it.name))
        return [it.node_flag(nodes.get(it.name, 0)) for it in named]

    def _labels_of(self, nodes: Mapping[str, int]) -> list[str]:
        absent = {it.node_name for it in self.catalog.types.values() if not nodes.get(it.name)}
        return [flag for flag in self._labels if _labelled_node(flag) not in absent]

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
