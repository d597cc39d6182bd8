"""These helpers read what the installed chart offers on a real node, and what its pods see."""

import re

from adapters.k8s.codecs.resource_slices import decode_device
from tests.support.cluster import wait_for

SIMULATED = {"fakeGpus": "t4:2"}


def gpus_seen(node, pod):
    allocatable = wait_for(
        lambda: node.kubectl("exec", pod, "--", "nvidia-smi", "-L"), f"{pod} to run", interval=0.5
    )
    return re.findall(r"\(UUID: (\S+)\)", allocatable)


def published(node):
    slices = node.get("resourceslices")["items"]
    return [decode_device(entry) for body in slices for entry in body["spec"].get("devices", ())]
