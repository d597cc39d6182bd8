"""Fails a pod that names its own node and has no room there, as that node's kubelet would."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from adapters.k8s.api import POD, Json, ref_of
from adapters.k8s.codecs.pods import decode_requirements, occupied_node
from adapters.k8s.memory.api_server import MemoryApi
from adapters.k8s.memory.workloads import fail
from core.errors import Code, Problem
from core.model.resources import is_gpu_resource
from core.scheduling.filter.compute import compute_rejection, short_resource
from core.scheduling.filter.requirements import (
    CPU,
    MEMORY,
    PODS,
    NodeInfo,
    PodRequirements,
    affinity_rejection,
    taint_rejection,
)

_REMEDY = "Replace nodeName with a nodeSelector, so that the scheduler finds it a node"
_CHECKED_FIRST = (PODS, CPU, MEMORY, "ephemeral-storage")


class PinnedPods:
    """Admits the pods that were created with a `nodeName`, which no scheduler has checked.

    It works from the scheduler's nodes, because those also count a copied fleet's pods. GPUs are left to
    the kubelet's device manager.
    """

    def __init__(self, store: MemoryApi, node_infos: Callable[[], Mapping[str, NodeInfo]]) -> None:
        self._store = store
        self._node_infos = node_infos
        self._unchecked: dict[str, Json] = {}
        store.observe(POD, self._on_pod)

    def run(self) -> None:
        node_infos = self._node_infos() if self._unchecked else {}
        for name, pod in list(self._unchecked.items()):
            if node_info := node_infos.get(pod["spec"]["nodeName"]):
                admitted = {
                    it: use for it, use in node_info.pod_resources.items() if it not in self._unchecked
                }
                before = NodeInfo(**vars(replace(node_info, pod_resources=admitted)))
                del self._unchecked[name]
                if refusal := _refusal(decode_requirements(pod), before):
                    fail(self._store, pod, *refusal)

    def _on_pod(self, old: Json | None, new: Json | None) -> None:
        if new and not old and occupied_node(new):
            self._unchecked[str(ref_of(new))] = new
        elif old and not new and self._unchecked:
            self._unchecked.pop(str(ref_of(old)), None)


def _refusal(requirements: PodRequirements, node_info: NodeInfo) -> tuple[str, str] | None:
    """Return the reason and the message for the pod's status, if the kubelet rejects it."""
    asked = dict(requirements.compute)
    in_order = {name: asked[name] for name in _CHECKED_FIRST if name in asked} | asked
    requirements = replace(requirements, compute=tuple(in_order.items()))
    if rejection := compute_rejection(requirements, node_info):
        return f"OutOf{short_resource(requirements, node_info)}", _message(node_info, rejection.problem.cause)
    for resource, count in requirements.resources:
        # A kubelet skips an extended resource that its node does not list.
        listed = resource in node_info.allocatable and not is_gpu_resource(resource)
        if listed and count > (room := node_info.room(resource)):
            cause = f"The pod asks for {count} {resource}, and it has {max(room, 0)} free"
            return f"OutOf{resource}", _message(node_info, cause)
    if rejection := affinity_rejection(requirements, node_info):
        return "NodeAffinity", _message(node_info, rejection.problem.cause)
    evicting = tuple(taint for taint in node_info.taints if taint.effect == "NoExecute")
    if rejection := taint_rejection(requirements, replace(node_info, taints=evicting)):
        return "TaintToleration", _message(node_info, rejection.problem.cause)
    return None


def _message(node_info: NodeInfo, cause: str) -> str:
    return Problem(Code.NO_NODE_FITS, f"{node_info.name}: {cause}", _REMEDY).message
