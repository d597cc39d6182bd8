"""Runs the parts of the in-memory cluster in rounds, until nothing more changes."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from adapters.k8s.api import CLAIM, DEVICE_CLASS, NODE, POD, SLICE, Json, Kind, dig, ref_of
from adapters.k8s.memory.admission import Admission
from adapters.k8s.memory.control_plane import ControlPlane, stored
from adapters.k8s.memory.controllers import Controllers
from adapters.k8s.memory.kubelet import DeviceManager, Kubelet, KubeletHost
from adapters.k8s.memory.pinned_pods import PinnedPods
from adapters.k8s.memory.pod_admission import PodAdmission
from adapters.k8s.memory.quotas import Quotas
from adapters.k8s.memory.recorded import RecordedHost, is_recorded
from adapters.k8s.memory.scheduler import Scheduler
from adapters.k8s.memory.validation.manifests import CheckSelector, name_faults
from adapters.k8s.memory.workloads import (
    WORKLOADS,
    daemon_nodes,
    is_terminating,
    nodes_for_daemon_sets,
    require_within_limits,
    require_within_node_limit,
)
from core.diagnostics.utilization import ResourceUtilization
from core.errors import BadInput, Code, GpudraError
from core.model.document import Document
from core.model.resource_slice import DRIVER_NAME
from core.scheduling.allocator.allocator import Allocator

# An agent may be waiting for a pod that never ends, so the extra rounds that it can ask for are limited.
_MAX_IDLE_ROUNDS = 20
_MAX_ROUNDS = 1000


class MemoryCluster:
    """A memory cluster joins the API server, the controllers, the scheduler and a kubelet for each node."""

    def __init__(
        self, allocator: Allocator, check_selector: CheckSelector, control_plane: ControlPlane | None = None
    ) -> None:
        self.api = (control_plane or ControlPlane()).new_api()
        self._admission = Admission(self.api, check_selector, simulating=True)
        self._controllers = Controllers(self.api)
        self.quotas = Quotas(self.api, PodAdmission(self.api).refusals)
        self.scheduler = Scheduler(self.api, allocator, self.quotas)
        self._pinned_pods = PinnedPods(self.api, self.scheduler.node_infos)
        self._kubelets: dict[str, Kubelet] = {}
        self._changed = False
        self.recorded: dict[str, RecordedHost] = {}
        self.changed_nodes: set[str] = set()
        """These nodes' Node or slices have changed, or a pod on them has ended or cannot start."""
        # Events are not watched: a prepare that keeps failing updates its Event's count for ever.
        for kind in POD, CLAIM, SLICE, NODE:
            self.api.observe(kind, self._note_change)

    def add_node(
        self,
        name: str,
        host: KubeletHost,
        labels: Mapping[str, str] | None = None,
        status: Json | None = None,
    ) -> None:
        """Add a node, which has these labels as well as those that every kubelet sets."""
        usual = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
        metadata = {"name": name, "labels": {**usual, **(labels or {})}}
        node: Json = {"apiVersion": "v1", "kind": NODE.name, "metadata": metadata}
        if status:
            node["status"] = status
        if fault := next(name_faults(node), None):
            raise BadInput(Code.BAD_FLAG, f"{name!r} is not a valid node name", fault.remedy)
        require_within_node_limit(len(self._kubelets) - len(self.recorded) + 1)
        self._add(node, host)

    def load(self, objects: Iterable[tuple[Kind, Json]]) -> None:
        """Add a recorded fleet, whose classes replace any others. The last copy of an object counts."""
        unique = {(kind, str(ref_of(body))): body for kind, body in objects}
        if any(kind is DEVICE_CLASS for kind, _ in unique):
            for body in stored(self.api, DEVICE_CLASS):
                self.api.delete(DEVICE_CLASS, ref_of(body).name)
        for (kind, name), body in unique.items():
            self.quotas.add_recorded(kind, body)
            if kind is POD:
                self.scheduler.add_recorded_pod(body)
            elif kind is NODE:
                self.recorded[name] = RecordedHost(self.api, name)
                self._add(body, self.recorded[name])
            else:
                self.api.delete(kind, ref_of(body).name, ref_of(body).namespace)
                self.api.create(kind, body)

    def remove_node(self, name: str) -> None:
        """Remove a node that has no pods, with all its ResourceSlices."""
        for body in stored(self.api, SLICE, name):
            self.api.delete(SLICE, ref_of(body).name)
        self.api.delete(NODE, name)
        self.recorded.pop(name, None)
        del self._kubelets[name]

    def replace_recorded_host(self, name: str, host: KubeletHost) -> None:
        """Give a copied node a host that runs an agent, which will publish its own ResourceSlices."""
        for body in (it for it in stored(self.api, SLICE, name) if it["spec"]["driver"] == DRIVER_NAME):
            self.api.delete(SLICE, ref_of(body).name)
        del self.recorded[name]
        self._kubelets[name] = Kubelet(self.api, name, host)

    def utilization(self) -> list[ResourceUtilization]:
        return self.scheduler.utilization()

    def dropped_fields(self) -> list[str]:
        """Return a note for each field of the manifests that the release's API server would drop."""
        return list(self._admission.dropped.values())

    def kubelet(self, node_name: str) -> Kubelet:
        return self._kubelets[node_name]

    def device_manager(self, node_name: str) -> DeviceManager:
        return self._kubelets[node_name].devices

    def gpus_seen(self, pod: Json) -> dict[str, list[str]]:
        kubelet = self._kubelets.get(pod["spec"].get("nodeName", ""))
        return kubelet.gpus_seen(pod["metadata"]["uid"]) if kubelet else {}

    def apply(self, documents: Iterable[Document]) -> Counter[str]:
        """Apply the manifests, and return how many objects of each unrelated kind were skipped."""
        skipped = self._admission.apply(documents)
        bodies = (body for kind in (*WORKLOADS, POD, CLAIM) for body in stored(self.api, kind))
        node_infos = nodes_for_daemon_sets(self.api)
        require_within_limits(
            (_as_document(body) for body in bodies if not is_recorded(body)),
            lambda daemon_set: len(daemon_nodes(daemon_set, node_infos)),
        )
        self.quotas.admit_claims()
        return skipped

    def create_pods(self) -> None:
        """Let the controllers create the workloads' pods and claims, and schedule none."""
        self._controllers.run()
        self.quotas.run()

    def delete(self, kind: Kind, name: str, namespace: str) -> None:
        self._controllers.delete(kind, name, namespace)

    def restart_kubelet(self, node_name: str, rebooted: bool = False) -> None:
        self._kubelets[node_name].restart(rebooted)
        for body in stored(self.api, SLICE, node_name):
            self.api.delete(SLICE, ref_of(body).name)

    def settle(self, agents: Callable[[], bool | None]) -> None:
        """Run rounds until nothing changes.

        `agents` runs the nodes' agents once, and returns True if one of them needs another round.
        """
        agents()
        idle_rounds = 0
        for _ in range(_MAX_ROUNDS):
            self._changed = False
            self._run_round()
            waiting = agents()  # The agents run last, to send this round's Events.
            idle_rounds = 0 if self._changed else idle_rounds + 1
            if idle_rounds >= (_MAX_IDLE_ROUNDS if waiting else 1):
                return
        cause = f"The simulated cluster is still changing after {_MAX_ROUNDS} rounds"
        raise GpudraError(Code.INTERNAL_ERROR, cause, "Report it with the manifests and the config")

    def _add(self, node: Json, host: KubeletHost) -> None:
        if (name := ref_of(node).name) in self._kubelets:
            raise BadInput(Code.BAD_FLAG, f"Two nodes are named {name}", "Give each its own name")
        self.api.create(NODE, node)
        self._kubelets[name] = Kubelet(self.api, name, host)

    def _run_round(self) -> None:
        self._controllers.run()
        self.quotas.run()
        self._pinned_pods.run()
        self.scheduler.run()
        for kubelet in self._kubelets.values():
            kubelet.run()

    def _note_change(self, old: Json | None, new: Json | None) -> None:
        self._changed = True
        is_routine = new and new.get("kind") == POD.name and _is_proceeding(new)
        if not is_routine:
            self.changed_nodes.add(dig(new or old, "spec", "nodeName") or dig(new or old, "metadata", "name"))


def _as_document(body: Json) -> Document:
    return Document(f"{body['kind']} {ref_of(body)}", body)


def _is_proceeding(pod: Json) -> bool:
    return not is_terminating(pod) and not dig(pod, "status", "reason")
