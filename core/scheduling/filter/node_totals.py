"""Keeps running totals of what a node's pods request, so that placing a pod need not add up the others."""

from collections import Counter, UserDict
from collections.abc import Callable

from core.scheduling.filter.requirements import NodeInfo, PodResourceUse


class CountedPods(UserDict[str, PodResourceUse]):
    """This mapping holds a node's pods, and the total of each resource that they request."""

    def __init__(self) -> None:
        super().__init__()
        self.requested = Counter[str]()
        self.on_change: Callable[[str, PodResourceUse, bool], None] | None = None
        """This is called with each pod that comes or goes, and with whether it has come."""

    def __setitem__(self, pod: str, use: PodResourceUse) -> None:
        self.pop(pod, None)
        self.data[pod] = use
        self.requested.update({**use.through_dra, **use.from_node, **use.compute})
        if self.on_change:
            self.on_change(pod, use, True)

    def __delitem__(self, pod: str) -> None:
        use = self.data.pop(pod)
        self.requested.subtract({**use.through_dra, **use.from_node, **use.compute})
        if self.on_change:
            self.on_change(pod, use, False)


class CountedNodeInfo(NodeInfo):
    """This NodeInfo reads the running totals of its pods."""

    pod_resources: CountedPods

    def room(self, resource: str) -> int:
        allocatable = self.allocatable.get(resource, 0)
        return allocatable and allocatable - self.pod_resources.requested[resource]

    def compute_used(self, resource: str) -> int:
        return self.pod_resources.requested[resource]
