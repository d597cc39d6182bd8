"""Finds what an idle node of some type offers, by running the agent on one."""

from dataclasses import replace

from adapters.k8s.memory.control_plane import ControlPlane
from core.scheduling.filter.node_filter import NodeFilter
from core.scheduling.filter.requirements import NodeInfo
from gpudra.settings import Settings
from gpudra.simulation.cluster import EmbeddedCluster


def idle_node(
    name: str, spec: str, settings: Settings, control_plane: ControlPlane | None = None
) -> tuple[NodeInfo, NodeFilter]:
    """Return a node of this SPEC as the scheduler sees it, and a filter with the chart's DeviceClasses."""
    embedded = EmbeddedCluster(control_plane)
    embedded.add_node(replace(settings, node_name=name), spec)
    embedded.settle()
    scheduler = embedded.cluster.scheduler
    return scheduler.node_infos()[name], scheduler.node_filter()
