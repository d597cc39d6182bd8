"""These helpers save a fleet as `kubectl get -o json` would, for `simulate --fleet`."""

from pathlib import Path

from adapters.k8s.api import CLAIM, DEVICE_CLASS, NODE, POD, SLICE
from adapters.k8s.memory.api_server import merge
from tests.support.diagnostics.workloads import GPU, allocatable, asking, node


def save_fleet(items):
    Path("fleet.json").write_text(allocatable(items))
    return "--fleet=fleet.json"


def objects_of(world):
    return [body for kind in (NODE, SLICE, DEVICE_CLASS, CLAIM, POD) for body in world.api.find(kind)]


def plugin_node(name, amounts, labels=None, ready="True", **spec):
    """Return a Node on which NVIDIA's device plugin offers these amounts."""
    amounts = {resource: str(amount) for resource, amount in amounts.items()}
    status = {"capacity": amounts, "allocatable": amounts, "conditions": [{"type": "Ready", "status": ready}]}
    return {**node(name, labels, **spec), "status": status}


def discovered(product, count, memory, **more):
    """Return the labels of GPU Feature Discovery."""
    facts = {"product": product, "count": count, "memory": memory, **more}
    return {f"{GPU}.{fact}": str(value) for fact, value in facts.items()}


def running(name, on, owner="ReplicaSet", pods=None, **spec):
    owners = owner and [{"apiVersion": "apps/v1", "kind": owner, "name": "owner", "uid": "owner"}]
    metadata = {"namespace": "default", "uid": f"uid-{name}", "ownerReferences": owners}
    changes = {"metadata": metadata, "spec": {"nodeName": on, **spec}, "status": {"phase": "Running"}}
    return merge((pods or asking(name))[-1], changes)


def outcomes(pods):
    return {pod["name"]: (pod["outcome"], pod["to"]) for pod in pods}
