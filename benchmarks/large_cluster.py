"""A real API server that holds many copies of a real node, with its slice and its agent's pod."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import yaml

from adapters.k8s.api import NODE, POD, SLICE
from adapters.k8s.codecs.node_annotations import read_report
from adapters.k8s.memory.api_server import merge
from core.model.node_status import Readiness
from tests.support.cluster import Node, wait_for
from tests.support.cluster.chart import CHART, Release
from tests.support.controller.fleets import Stage
from tests.support.real_namespace import RealWorld

_WRITERS = 8
_UNSAVED = dict.fromkeys(("uid", "resourceVersion", "ownerReferences", "managedFields"))
_RUNNING = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}


@contextmanager
def large_cluster(nodes, immediate_claims):
    """Gives its world. The claims are waiting for a controller."""
    with Node() as node:
        # Never left: the whole cluster is thrown away, which is quicker than clearing it.
        world = RealWorld(node).__enter__()
        samples, stage = _samples(world), Stage(world.api, world.namespace)
        # They would give up on nodes that have no kubelet, and evict the pods.
        node.stop_controllers()
        with closing(world.api):
            with ThreadPoolExecutor(_WRITERS) as pool:
                list(pool.map(lambda number: _copy(world, f"copy-{number:04}", *samples), range(nodes)))
                list(pool.map(lambda number: stage.ask(f"claim-{number}"), range(immediate_claims)))
            yield world


def _samples(world):
    """The Node and the slice of an agent with eight H100s, and the chart's pod for it."""

    def ready_node():
        body = world.api.get(NODE, world.node.name)
        return read_report(body).readiness is Readiness.READY and body

    host = world.start_agent("--fake-gpus", "h100:8")
    node, (its_slice,) = wait_for(ready_node, "the agent's report"), world.api.find(SLICE)
    host.agent.terminate()
    chart = yaml.safe_load_all(world.node.helm("template", "gpudra", CHART))
    named = {(body["kind"], body["metadata"]["name"]): body for body in chart if body}
    agents = named["DaemonSet", Release.agent_name]
    return node, its_slice, merge(agents["spec"]["template"], {"spec": {"serviceAccountName": None}})


def _copy(world, name, node, its_slice, pod):
    api, named = world.api, {"metadata": {**_UNSAVED, "name": name}}
    api.create(NODE, merge(node, named))
    api.create(SLICE, merge(its_slice, {**named, "spec": {"nodeName": name, "pool": {"name": name}}}))
    placed = {"metadata": {"name": name, "namespace": world.namespace}, "spec": {"nodeName": name}}
    api.create(POD, merge(pod, placed))
    api.patch_status(POD, name, world.namespace, _RUNNING)
