"""Simulates one node's kubelet, with its device manager and its container runtime.

The kubelet admits pods, gives them devices of the device-plugin API, and keeps a claim prepared for as long
as a pod on the node uses it.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Protocol

from adapters.k8s.api import CLAIM, NODE, POD, Json, dig, ref_of
from adapters.k8s.codecs.claims import claim_names, extended_claim_name, extended_requests, pods_of
from adapters.k8s.codecs.compute import in_starting_order
from adapters.k8s.codecs.pods import container_extended_resources
from adapters.k8s.memory.api_server import MemoryApi
from adapters.k8s.memory.workloads import (
    endless_init_container,
    has_failed,
    is_terminating,
    reject,
    set_status,
)
from core.errors import Code, GpudraError, Refusal
from core.model.claim import ObjectRef, PreparedDevice
from core.model.device_plugin import ContainerAllocation, PluginDevice, PodDevice
from core.node.device_plugin.preferred_allocation import FreePluginDevices
from core.ports.container_runtime import RuntimeInfo
from core.ports.kubelet import AllocateService

_EXTENDED_CLAIM = ""
"""This key stands for a pod's extended-resource claim, which has no name in `spec.resourceClaims`."""


class KubeletHost(AllocateService, Protocol):
    """A host is the driver and the container runtime beside the kubelet. Its calls raise GpudraError."""

    def prepare(self, ref: ObjectRef) -> list[PreparedDevice]: ...

    def unprepare(self, uid: str) -> None: ...

    def visible_gpus(self, devices: Sequence[tuple[str, PreparedDevice]]) -> list[str]:
        """Return the UUIDs that a container sees, given each of its devices with its claim's UID."""

    def granted_gpus(self, grant: ContainerAllocation) -> list[str]:
        """Return the UUIDs that a container sees, given a device plugin's answer."""


class Kubelet:
    """A kubelet starts and stops the pods of one node, and prepares and unprepares their claims."""

    def __init__(self, store: MemoryApi, node_name: str, host: KubeletHost) -> None:
        self._store = store
        self._node_name = node_name
        self._host = host
        self.devices = DeviceManager(store, node_name, host)
        self._pods_by_claim: dict[str, set[str]] = {}
        """Claims and pods are named by UID. Like a real kubelet's checkpoint, this survives a reboot."""
        self._claims_by_pod: dict[str, dict[str, None]] = {}
        self._prepared: dict[str, list[PreparedDevice]] = {}
        self._running: dict[str, dict[str, list[str]]] = {}
        self._settled: list[Json] | None = None
        """The last run left all these pods running, and nothing else to do."""

    def run(self) -> None:
        listed = self._pods()
        if listed == self._settled:
            return
        pods = {ref_of(pod): pod for pod in sorted(listed, key=is_terminating, reverse=True)}
        for force_deleted in {*self._running, *self._claims_by_pod} - {ref.uid for ref in pods}:
            with suppress(GpudraError):
                self._stop(force_deleted)
        self.devices.release_all_except({ref for ref, pod in pods.items() if not is_terminating(pod)})
        for ref, pod in pods.items():
            try:
                if is_terminating(pod):
                    self._stop(ref.uid)
                    self._store.delete(POD, ref.name, ref.namespace)
                elif ref.uid not in self._running and self._admit(pod):
                    self._start(pod)
            except GpudraError as error:
                set_status(self._store, pod, "Pending", error.problem)
        is_done = self._claims_by_pod.keys() <= self._running.keys() == {ref.uid for ref in pods}
        self._settled = self._pods() if is_done else None

    def gpus_seen(self, pod_uid: str) -> dict[str, list[str]]:
        """Return the UUIDs that each container sees. A container that has not started is left out."""
        return self._running.get(pod_uid, {})

    def devices_given(self, pod: Json, name: str) -> list[tuple[str, PreparedDevice]]:
        """Return the DRA devices of one container of a running pod, each with its claim's UID."""
        container = next(it for it in containers_of(pod) if it["name"] == name)
        return self._devices_of(pod, container, self._claims_of(pod))

    def restart(self, rebooted: bool) -> None:
        self._prepared.clear()
        self._settled = None
        self.devices.stop()
        if rebooted:
            self._running.clear()
            for pod in (pod for pod in self._pods() if not has_failed(pod)):
                set_status(self._store, pod, "Pending")

    def _admit(self, pod: Json) -> bool:
        """Return whether the pod is admitted. A rejected pod is never tried again."""
        if has_failed(pod):
            return False
        try:
            self.devices.admit(pod)
        except GpudraError as error:
            reject(self._store, pod, error.problem)
            return False
        return True

    def _start(self, pod: Json) -> None:
        ref, claims = ref_of(pod), self._claims_of(pod)
        for claim in claims.values():
            self._pods_by_claim.setdefault(claim.uid, set()).add(ref.uid)
            self._claims_by_pod.setdefault(ref.uid, {})[claim.uid] = None
            if claim.uid not in self._prepared:
                self._prepared[claim.uid] = self._host.prepare(claim)
        self._running[ref.uid] = {
            c["name"]: self._seen_by(ref, pod, c, claims) for c in _started_containers(pod)
        }
        set_status(self._store, pod, "Pending" if endless_init_container(pod) else "Running")

    def _seen_by(self, ref: ObjectRef, pod: Json, container: Json, claims: dict[str, ObjectRef]) -> list[str]:
        claimed = self._host.visible_gpus(self._devices_of(pod, container, claims))
        grants = self.devices.grants(ref, container["name"])
        return list(dict.fromkeys(chain(claimed, *map(self._host.granted_gpus, grants))))

    def _claims_of(self, pod: Json) -> dict[str, ObjectRef]:
        """Return the pod's claims, by the pod's own names for them."""
        known = claim_names(pod)
        names = {it["name"]: known.get(it["name"], "") for it in pod["spec"].get("resourceClaims") or ()}
        if extended := extended_claim_name(pod):
            names[_EXTENDED_CLAIM] = extended
        return {own: self._reserved_claim(ref_of(pod), own, name) for own, name in names.items()}

    def _reserved_claim(self, pod: ObjectRef, own_name: str, name: str) -> ObjectRef:
        claim = self._store.lookup(CLAIM, name, pod.namespace)
        if claim is None or pod not in pods_of(claim):
            cause = f"The pod names its own node, so no scheduler allocates its claim {own_name or name}"
            raise Refusal(Code.CLAIM_NOT_ALLOCATED, cause, "Replace nodeName with a nodeSelector")
        return ref_of(claim)

    def _devices_of(
        self, pod: Json, container: Json, claims: dict[str, ObjectRef]
    ) -> list[tuple[str, PreparedDevice]]:
        uses = [(use["name"], use.get("request")) for use in dig(container, "resources", "claims") or ()]
        uses += ((_EXTENDED_CLAIM, it) for user, _, it in extended_requests(pod) if user == container["name"])
        return [
            (claims[name].uid, device)
            for name, request in uses
            for device in self._prepared[claims[name].uid]
            if request in (None, "", device.request)
        ]

    def _stop(self, pod_uid: str) -> None:
        self._running.pop(pod_uid, None)
        for claim_uid in list(self._claims_by_pod.get(pod_uid, ())):
            if (users := self._pods_by_claim[claim_uid]) == {pod_uid}:
                self._host.unprepare(claim_uid)
                del self._pods_by_claim[claim_uid]
                self._prepared.pop(claim_uid, None)
            users.discard(pod_uid)
            del self._claims_by_pod[pod_uid][claim_uid]
        self._claims_by_pod.pop(pod_uid, None)

    def _pods(self) -> list[Json]:
        return self._store.find(POD, fields={"spec.nodeName": self._node_name})


def containers_of(pod: Json) -> list[Json]:
    return [*(pod["spec"].get("initContainers") or ()), *pod["spec"]["containers"]]


def _started_containers(pod: Json) -> Iterator[Json]:
    last = endless_init_container(pod)
    for container in containers_of(pod):
        yield container
        if container["name"] == last:
            return


@dataclass(frozen=True)
class _Assignment:
    """An assignment is the devices of one resource that one container was given."""

    container: str
    long_running: bool
    """The container runs as long as its pod: it is an ordinary container or a sidecar."""
    resource: str
    device_ids: tuple[str, ...]
    allocation: ContainerAllocation


class DeviceManager:
    """The device manager is the kubelet's side of the device-plugin API."""

    def __init__(self, store: MemoryApi, node_name: str, service: AllocateService) -> None:
        self._store = store
        self._node_name = node_name
        self._service = service
        self.plugin_devices: dict[str, tuple[PluginDevice, ...]] = {}
        self._assignments: dict[ObjectRef, list[_Assignment]] = {}
        """Like a real kubelet's checkpoint, this survives a reboot, and Allocate is not called again."""
        self._free_cache: dict[str, FreePluginDevices] = {}
        """This holds each resource's free devices. It is cleared whenever a device may have become free."""

    def advertise(self, resources: Mapping[str, Sequence[PluginDevice]]) -> None:
        """Replace the plugin's devices. A resource that is dropped stays on the Node, at 0."""
        devices = {
            resource: tuple(resources.get(resource, ())) for resource in (*self.plugin_devices, *resources)
        }
        if devices != self.plugin_devices:
            self.plugin_devices = devices
            self._free_cache.clear()
            self._update_node()

    def stop(self) -> None:
        """Mark every device unhealthy, because the plugin has gone away, until it advertises again."""
        self.advertise(
            {
                name: [replace(it, healthy=False) for it in devices]
                for name, devices in self.plugin_devices.items()
            }
        )

    def pod_devices(self) -> Sequence[PodDevice]:
        return [
            PodDevice(pod.namespace, pod.name, assignment.resource, device_id, assignment.container)
            for pod, assignments in self._assignments.items()
            for assignment in assignments
            if assignment.long_running
            for device_id in assignment.device_ids
        ]

    def admit(self, pod: Json) -> None:
        """Give each container its devices, once. On a GpudraError, the pod holds nothing."""
        if (ref := ref_of(pod)) in self._assignments:
            return
        assigned: list[_Assignment] = []
        try:
            self._assign(pod, assigned)
        except GpudraError:
            if assigned:
                self._free_cache.clear()
            raise
        self._assignments[ref] = assigned

    def grants(self, pod: ObjectRef, container: str) -> list[ContainerAllocation]:
        """Return the plugin's answers to Allocate for one container."""
        return [each.allocation for each in self._assignments[pod] if each.container == container]

    def release_all_except(self, pods: set[ObjectRef]) -> None:
        """Free the devices of every other pod. The API has no release call, so the plugin is not notified."""
        for pod in self._assignments.keys() - pods:
            del self._assignments[pod]
            self._free_cache.clear()

    def _assign(self, pod: Json, assigned: list[_Assignment]) -> None:
        if not self.plugin_devices:
            return
        by_dra = {resource for _, resource, _ in extended_requests(pod)}
        for container, long_running in in_starting_order(pod):
            for resource, count in container_extended_resources(container).items():
                # A real kubelet, too, skips a resource that no plugin has ever registered.
                if resource in self.plugin_devices and resource not in by_dra:
                    device_ids = self._pick(resource, count, assigned)
                    allocation = self._service.allocate(resource, device_ids)
                    assigned.append(
                        _Assignment(container["name"], long_running, resource, tuple(device_ids), allocation)
                    )
                    if long_running:
                        self._take(assigned[-1])
        for assignment in assigned:
            self._take(assignment)

    def _take(self, assignment: _Assignment) -> None:
        for device_id in assignment.device_ids:
            self._free(assignment.resource).discard(device_id)

    def _pick(self, resource: str, count: int, assigned: Sequence[_Assignment]) -> list[str]:
        reused = _reusable(resource, assigned)[:count]
        if len(reused) == count:
            return reused
        free = self._free(resource)
        if len(free) < count:
            cause = f"A container asks for {count} {resource}, and the node has {len(free)} free"
            raise Refusal(Code.NO_DEVICES_FIT, cause, "Create the pod again once enough are free and healthy")
        preferred: Sequence[str] = ()
        with suppress(GpudraError):
            preferred = self._service.prefer(resource, free, reused, count)
        still_free = (device_id for device_id in preferred if device_id in free)
        return list(dict.fromkeys((*reused, *still_free, *islice(free, count))))[:count]

    def _free(self, resource: str) -> FreePluginDevices:
        """Return the free devices. An init container's stay free, for reuse, until its pod is admitted."""
        if resource not in self._free_cache:
            assignments = (each for some in self._assignments.values() for each in some)
            taken = {it for each in assignments if each.resource == resource for it in each.device_ids}
            free = (it.id for it in self.plugin_devices[resource] if it.healthy and it.id not in taken)
            self._free_cache[resource] = FreePluginDevices(free)
        return self._free_cache[resource]

    def _update_node(self) -> None:
        lists = self.plugin_devices.items()
        status = {
            "capacity": {name: str(len(devices)) for name, devices in lists},
            "allocatable": {name: str(sum(it.healthy for it in devices)) for name, devices in lists},
        }
        node = self._store.get(NODE, self._node_name)
        if any(dig(node, "status", field) != amounts for field, amounts in status.items()):
            self._store.patch(NODE, self._node_name, "", {"status": status})


def _reusable(resource: str, assigned: Sequence[_Assignment]) -> list[str]:
    """Return the devices of the pod's init containers that no long-running container has taken."""
    in_use = {
        it: each.long_running for each in assigned if each.resource == resource for it in each.device_ids
    }
    return [device_id for device_id, still_used in in_use.items() if not still_used]


class MemoryRuntime:
    """This simulated container runtime applies every CDI spec that it is asked for."""

    def describe(self, runtime_version: str) -> RuntimeInfo:
        return RuntimeInfo(
            "simulated",
            cdi_enabled=True,
            reads_our_specs=True,
            handlers={"runc": False},
            default_handler="runc",
        )
