"""The parts of the in-memory cluster, run in turn until nothing more happens."""

from collections import Counter
from collections.abc import Callable, Iterable

from adapters.k8s.api import CLAIM, DEVICE_CLASS, NODE, POD, SLICE, Json, Kind, dig, ref_of
from adapters.k8s.memory.admission import Admission
from adapters.k8s.memory.control_plane import ControlPlane, stored
from adapters.k8s.memory.controllers import Controllers
from adapters.k8s.memory.kubelet import DeviceManager, Kubelet, KubeletHost
from adapters.k8s.memory.recorded import RecordedHost, is_recorded
from adapters.k8s.memory.scheduler import Scheduler
from adapters.k8s.memory.validation.manifests import CheckSelector, name_faults
from adapters.k8s.memory.workloads import (
    WORKLOADS,
    bare_sites,
    daemon_nodes,
    is_ending,
    require_few_nodes,
    require_within_limits,
)
from core.diagnostics.utilization import ResourceUtilization
from core.errors import BadInput, Code, GpudraError
from core.model.document import Document
from core.scheduling.allocator.allocator import Allocator

# An agent may be waiting for a pod that never ends, so its wish for more rounds is granted only so far.
_MOST_IDLE_ROUNDS = 20
_MOST_ROUNDS = 1000


class MemoryCluster:
    def __init__(
        self, allocator: Allocator, check_selector: CheckSelector, control_plane: ControlPlane | None = None
    ) -> None:
        self.api = (control_plane or ControlPlane()).new_api()
        self._admission = Admission(self.api, check_selector, simulating=True)
        self._controllers = Controllers(self.api)
        self._scheduler = Scheduler(self.api, allocator)
        self._kubelets: dict[str, Kubelet] = {}
        self._changed = False
        self.recorded: dict[str, RecordedHost] = {}
        self.stirred: set[str] = set()
        """The nodes whose Node or slices have changed, or where a pod has ended or cannot start."""
        # Not Events: a prepare that keeps failing counts its Event up for ever.
        for kind in POD, CLAIM, SLICE, NODE:
            self.api.observe(kind, self._note_change)

    def add_node(self, name: str, host: KubeletHost) -> None:
        labels = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
        node = {"apiVersion": "v1", "kind": NODE.name, "metadata": {"name": name, "labels": labels}}
        if fault := next(name_faults(node), None):
            raise BadInput(Code.BAD_FLAG, f"{name!r} is not a valid node name", fault.remedy)
        require_few_nodes(len(self._kubelets) - len(self.recorded) + 1)
        self._add(node, host)

    def load(self, objects: Iterable[tuple[Kind, Json]]) -> None:
        """A recorded fleet, whose classes replace any others. Of an object given twice, the last counts."""
        unique = {(kind, str(ref_of(body))): body for kind, body in objects}
        if any(kind is DEVICE_CLASS for kind, _ in unique):
            for body in stored(self.api, DEVICE_CLASS):
                self.api.delete(DEVICE_CLASS, ref_of(body).name)
        for (kind, name), body in unique.items():
            if kind is POD:
                self._scheduler.count_in(body)
            elif kind is NODE:
                self.recorded[name] = RecordedHost(self.api, name)
                self._add(body, self.recorded[name])
            else:
                self.api.delete(kind, ref_of(body).name, ref_of(body).namespace)
                self.api.create(kind, body)

    def use(self) -> list[ResourceUtilization]:
        return self._scheduler.use()

    def dropped_fields(self) -> list[str]:
        """Return a note for each field of the manifests that the release's API server would drop."""
        return list(self._admission.dropped.values())

    def kubelet(self, node_name: str) -> Kubelet:
        return self._kubelets[node_name]

    def device_manager(self, node_name: str) -> DeviceManager:
        return self._kubelets[node_name].devices

    def apply(self, documents: Iterable[Document]) -> Counter[str]:
        """Returns how many objects of each unrelated kind were skipped."""
        passed_over = self._admission.apply(documents)
        bodies = (body for kind in (*WORKLOADS, POD, CLAIM) for body in stored(self.api, kind))
        node_infos = bare_sites(self.api)
        require_within_limits(
            (_named(body) for body in bodies if not is_recorded(body)),
            lambda daemon_set: len(daemon_nodes(daemon_set, node_infos)),
        )
        return passed_over

    def delete(self, kind: Kind, name: str, namespace: str) -> None:
        self._controllers.delete(kind, name, namespace)

    def restart_kubelet(self, node_name: str, rebooted: bool = False) -> None:
        self._kubelets[node_name].restart(rebooted)
        for body in stored(self.api, SLICE, node_name):
            self.api.delete(SLICE, ref_of(body).name)

    def settle(self, agents: Callable[[], bool | None]) -> None:
        """`agents` takes the turn of whatever runs on the nodes, and returns True if it wants another."""
        agents()
        idle_rounds = 0
        for _ in range(_MOST_ROUNDS):
            self._changed = False
            self._take_turn()
            waiting = agents()  # Last, to send the Events of this round.
            idle_rounds = 0 if self._changed else idle_rounds + 1
            if idle_rounds >= (_MOST_IDLE_ROUNDS if waiting else 1):
                return
        cause = f"The simulated cluster is still changing after {_MOST_ROUNDS} rounds"
        raise GpudraError(Code.INTERNAL_ERROR, cause, "Report it with the manifests and the config")

    def _add(self, node: Json, host: KubeletHost) -> None:
        if (name := ref_of(node).name) in self._kubelets:
            raise BadInput(Code.BAD_FLAG, f"Two nodes are named {name}", "Give each its own name")
        self.api.create(NODE, node)
        self._kubelets[name] = Kubelet(self.api, name, host)

    def _take_turn(self) -> None:
        self._controllers.run()
        self._scheduler.run()
        for kubelet in self._kubelets.values():
            kubelet.run()

    def _note_change(self, old: Json | None, new: Json | None) -> None:
        self._changed = True
        if not (new and new.get("kind") == POD.name and _goes_well(new)):
            self.stirred.add(dig(new or old, "spec", "nodeName") or dig(new or old, "metadata", "name"))

    def gpus_seen(self, pod: Json) -> dict[str, list[str]]:
        kubelet = self._kubelets.get(pod["spec"].get("nodeName", ""))
        return kubelet.gpus_seen(ref_of(pod).uid) if kubelet else {}


def _named(body: Json) -> Document:
    return Document(f"{body['kind']} {ref_of(body)}", body)


def _goes_well(pod: Json) -> bool:
    return not is_ending(pod) and not dig(pod, "status", "reason")
