"""Places pods on a fleet and takes them off again, with no API server, to answer "what if"."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from core.model.claim import AllocatedDevice
from core.scheduling.allocator.allocator import Allocation
from core.scheduling.filter.node_filter import NodeFilter
from core.scheduling.filter.node_totals import CountedNodeInfo, CountedPods
from core.scheduling.filter.pod_rules import HOSTNAME_LABEL
from core.scheduling.filter.requirements import NodeInfo, NodeRejection, PodRequirements, PodResourceUse
from core.scheduling.filter.topology import PodTopology


@dataclass(frozen=True)
class PodPlacement:
    """All that one pod takes of one node."""

    pod: str
    """This is its key in the node's `pod_resources`."""
    node: str
    use: PodResourceUse
    claims: Mapping[str, Sequence[AllocatedDevice]]
    """The devices of each claim that only this pod holds are under the claim's key in `AllocatedState`."""


class TrialFleet:
    """Holds nodes and their pods. It changes the `usage` of the filter that it is given."""

    def __init__(self, node_filter: NodeFilter, node_infos: Iterable[NodeInfo] = ()) -> None:
        topology = PodTopology(namespace_labels=node_filter.topology.namespace_labels)
        # The claims that it makes up have no holder that a reason could name.
        self.node_filter = replace(node_filter, holder_of=lambda _: None, topology=topology)
        self.nodes: dict[str, CountedNodeInfo] = {}
        for node_info in node_infos:
            self.add_node(node_info)

    def add_node(self, node_info: NodeInfo) -> None:
        pods = CountedPods()
        pods.update(node_info.pod_resources)
        self.nodes[node_info.name] = CountedNodeInfo(**vars(replace(node_info, pod_resources=pods)))
        self.node_filter.topology.add_node(self.nodes[node_info.name])

    def remove_node(self, name: str) -> None:
        """Take a node out, with its pods. Their claims stay allocated."""
        del self.nodes[name]
        self.node_filter.topology.remove_node(name)

    def try_on(self, pod: str, requirements: PodRequirements, node: str) -> PodPlacement | NodeRejection:
        """Return what the pod would take of the node, and change nothing. The filter may raise Refusal."""
        node_info = self.nodes[node]
        outcome = self.node_filter.on_node(requirements, node_info)
        if not isinstance(outcome, Allocation):
            return outcome
        classes, from_node = self.node_filter.resource_classes, dict(requirements.resources)
        by_dra = [name for name in from_node if classes.left_to_dra(name, node_info)]
        through_dra = {name: from_node.pop(name) for name in by_dra}
        use = requirements.resource_use(from_node, through_dra)
        return PodPlacement(pod, node, use, {f"{pod}#{n}": it for n, it in enumerate(outcome.devices)})

    def add(self, placement: PodPlacement) -> None:
        self.nodes[placement.node].pod_resources[placement.pod] = placement.use
        for claim, devices in placement.claims.items():
            self.node_filter.usage.add(claim, devices)

    def remove(self, placement: PodPlacement) -> None:
        self.nodes[placement.node].pod_resources.pop(placement.pod, None)
        for claim in placement.claims:
            self.node_filter.usage.remove(claim)


def renamed_node(node_info: NodeInfo, name: str) -> NodeInfo:
    """Return another node like this idle one. Their devices are distinct, but have the same UUIDs."""
    pools = [replace(pool, name=name + pool.name.removeprefix(node_info.name)) for pool in node_info.pools]
    return replace(node_info, name=name, labels={**node_info.labels, HOSTNAME_LABEL: name}, pools=pools)
