"""Names the resources that a pod can request of a node."""

import re

# NVIDIA's network adapters are offered under the same domain as its GPUs.
_NETWORK_RESOURCE = re.compile("hostdev|rdma|roce|sriov|mlnx|infiniband|bf_")


def is_gpu_resource(name: str) -> bool:
    return name.startswith("nvidia.com/") and not _NETWORK_RESOURCE.search(name)
