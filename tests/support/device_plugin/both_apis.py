"""These helpers give each GPU of a node its API, and read what DRA offers."""

import yaml

from adapters.k8s.api import SLICE

GPU, SHARED = "nvidia.com/gpu", "nvidia.com/gpu.shared"


def config(*terms):
    """Each GPU's API, and whether it is shared."""
    rules = [{"match": {"index": index}, "api": api} for index, (api, _) in enumerate(terms)]
    document = {"version": "v1", "gpus": rules}
    if shared := [index for index, (api, is_shared) in enumerate(terms) if is_shared and api != "none"]:
        entry = {"name": GPU, "replicas": 2, "devices": shared, "rename": SHARED}
        document["sharing"] = {"timeSlicing": {"resources": [entry]}}
    return yaml.safe_dump(document)


def dra_devices(world):
    return [device["name"] for body in world.api.find(SLICE) for device in body["spec"].get("devices") or ()]
