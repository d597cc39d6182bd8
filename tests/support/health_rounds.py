"""These helpers take an agent through a round of its loops, and annotate its Node."""

from adapters.k8s.api import NODE
from tests.support.simulated_node import NODE_NAME

MPS = "{version: v1, sharing: {mps: {resources: [{name: nvidia.com/gpu, replicas: 2}]}}}"


def watch(rig):
    """One round of the agent's loops. Returns what is on offer through DRA."""
    rig.reconcile()
    return list(rig.offered())


def annotate(rig, key, value):
    rig.api.patch(NODE, NODE_NAME, "", {"metadata": {"annotations": {key: value}}})
