"""Describes who holds which GPU of a simulated cluster, as `status` would. It asks no agent."""

from collections.abc import Collection, Iterator, Set
from dataclasses import replace
from typing import Any

from adapters.k8s.api import CLAIM, NODE, SLICE, Json, Kind, dig
from adapters.k8s.client.cache import CachedApi, CachedList, key_of
from adapters.k8s.codecs.claims import allocated_devices
from adapters.k8s.memory.api_server import MemoryApi
from adapters.k8s.memory.cluster import MemoryCluster
from adapters.k8s.memory.control_plane import stored
from adapters.k8s.readers.fleet import read_fleet
from core.diagnostics.snapshot import FleetSnapshot, SnapshotListKind
from core.diagnostics.status import fleet_status
from core.scheduling.filter.requirements import NodeInfo
from gpudra.reports.maps import MAX_GPUS, NodeOutline, fleet_map, nodes_to_draw, sample_notes
from gpudra.reports.node_reports import completed_report, gpus_of
from gpudra.reports.page import Block
from gpudra.simulation.copied_hardware import has_gpus
from gpudra.views.dashboard import node_entry

_SOURCES = SnapshotListKind.SLICES, SnapshotListKind.CLAIMS, SnapshotListKind.TAINT_RULES
_NOT_DRAWN = frozenset(("uuid", "index", "api", "monitored", "taints", "config", "runtime"))
_NO_AGENT_NOTE = "On a copied node with no agent, each device that it offers is drawn as a GPU."
_PLUGIN_NOTE = (
    "On a copied node, it is not always known which GPU a device plugin gives to a pod. "
    "Such pods are drawn on the first that are free."
)


def cluster_map(cluster: MemoryCluster, max_gpus: int = MAX_GPUS, first: Collection[str] = ()) -> Block:
    """Return the map of the nodes that have GPUs. If those are too many, it has the `first` and a sample."""
    node_infos = {name: it for name, it in cluster.scheduler.node_infos().items() if has_gpus(it)}
    drawn = nodes_to_draw(list(map(_outline, node_infos.values())), max_gpus, first)
    fleet = _snapshot(cluster.api, drawn)
    nodes = tuple(
        replace(it, report=completed_report(it, node_infos[it.name], cluster)) for it in fleet.nodes
    )
    notes = sample_notes(len(drawn), len(node_infos))
    if any(not node_infos[name].report for name in drawn):
        notes.append(_NO_AGENT_NOTE)
    if any(_has_plugin_pods(node_infos[name]) for name in drawn if name in cluster.recorded):
        notes.append(_PLUGIN_NOTE)
    return fleet_map((_pruned(node_entry(it)) for it in fleet_status(replace(fleet, nodes=nodes))), notes)


def _outline(node_info: NodeInfo) -> NodeOutline:
    gpus = gpus_of(node_info)
    products = frozenset(gpu.product_name for gpu in gpus)
    return NodeOutline(node_info.name, len(gpus), (products, len(gpus), len(node_info.pod_resources)))


def _has_plugin_pods(node_info: NodeInfo) -> bool:
    return any(node_info.used(it.resource) for it in gpus_of(node_info) if it.resource)


def _snapshot(api: MemoryApi, nodes: Set[str]) -> FleetSnapshot:
    """Read only these nodes, so that the time does not grow with the rest of the fleet."""
    lists = {
        kind: CachedList(api.version_of(kind), {key_of(it): it for it in bodies})
        for kind, bodies in _objects_on(api, nodes)
        if bodies or stored(api, kind)
    }
    return read_fleet(CachedApi(api, api.server_version(), lists), _SOURCES)


def _objects_on(api: MemoryApi, nodes: Set[str]) -> Iterator[tuple[Kind, list[Json]]]:
    yield NODE, [api.get(NODE, name) for name in nodes]
    yield SLICE, [it for it in stored(api, SLICE) if dig(it, "spec", "nodeName") in nodes]
    yield (
        CLAIM,
        [it for it in stored(api, CLAIM) if any(held.pool in nodes for held in allocated_devices(it))],
    )


def _pruned(value: Any) -> Any:
    """Leave out what the map does not draw, and what it reads the same when missing."""
    if isinstance(value, list):
        return list(map(_pruned, value))
    if not isinstance(value, dict):
        return value
    kept = (key for key, it in value.items() if not (it is None or it is False or key in _NOT_DRAWN))
    return {key: _pruned(value[key]) for key in kept}
