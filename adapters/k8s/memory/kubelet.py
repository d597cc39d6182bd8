"""One node's kubelet: admits pods, and keeps a claim prepared for as long as a pod here uses it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Protocol

from adapters.k8s.api import CLAIM, NODE, POD, Json, dig, ref_of
from adapters.k8s.codecs.claims import claim_names, extended_claim_name, extended_requests, pods_of
from adapters.k8s.codecs.pods import asked_by_container, in_starting_order
from adapters.k8s.memory.api_server import MemoryApi
from adapters.k8s.memory.workloads import endless_init_container, has_failed, is_ending, reject, set_status
from core.errors import Code, GpudraError, Refusal
from core.model.claim import ObjectRef, PreparedDevice
from core.model.device_plugin import ContainerAllocation, PluginDevice, PodDevice
from core.node.device_plugin.preferred_allocation import FreePluginDevices
from core.ports.container_runtime import RuntimeInfo
from core.ports.kubelet import AllocateService

# MERGED: The kubelet's side of the device-plugin API, for one node.


@dataclass(frozen=True)
class _Allotment:
    container: str
    lasts: bool
    resource: str
    units: tuple[str, ...]
    grant: ContainerAllocation


class DeviceManager:
    def __init__(self, store: MemoryApi, node_name: str, service: AllocateService) -> None:
        self._store = store
        self._node_name = node_name
        self._service = service
        self._units: dict[str, tuple[PluginDevice, ...]] = {}
        self._allotted: dict[ObjectRef, list[_Allotment]] = {}
        """Like a real kubelet's checkpoint, it outlasts a reboot, and its grants are used again unasked."""
        self._known_free: dict[str, FreePluginDevices] = {}
        """By resource. It is dropped whenever a unit may have come free."""

    def advertise(self, resources: Mapping[str, Sequence[PluginDevice]]) -> None:
        """A resource that is dropped stays on the Node, at 0."""
        units = {resource: tuple(resources.get(resource, ())) for resource in (*self._units, *resources)}
        if units != self._units:
            self._units = units
            self._known_free.clear()
            self._update_node()

    def stop(self) -> None:
        """The plugin has gone away: its units are unhealthy until it advertises again."""
        self.advertise(
            {name: [replace(unit, healthy=False) for unit in units] for name, units in self._units.items()}
        )

    def assignments(self) -> Sequence[PodDevice]:
        return [
            PodDevice(pod.namespace, pod.name, allotment.resource, unit)
            for pod, allotments in self._allotted.items()
            for allotment in allotments
            if allotment.lasts
            for unit in allotment.units
        ]

    def admit(self, pod: Json) -> None:
        """Give each container its units, once. Raises GpudraError, and the pod then holds nothing."""
        if ref_of(pod) in self._allotted:
            return
        made: list[_Allotment] = []
        try:
            self._allot(pod, made)
        except GpudraError:
            if made:
                self._known_free.clear()
            raise
        self._allotted[ref_of(pod)] = made

    def grants(self, pod: ObjectRef, container: str) -> list[ContainerAllocation]:
        return [allotment.grant for allotment in self._allotted[pod] if allotment.container == container]

    def keep_only(self, pods: set[ObjectRef]) -> None:
        """There is no release call: a plugin is never told."""
        for pod in self._allotted.keys() - pods:
            del self._allotted[pod]
            self._known_free.clear()

    def _allot(self, pod: Json, made: list[_Allotment]) -> None:
        by_dra = {resource for _, resource, _ in extended_requests(pod)}
        for container, lasts in in_starting_order(pod):
            for resource, count in asked_by_container(container).items():
                # A real kubelet, too, skips a resource that no plugin has ever registered.
                if resource in self._units and resource not in by_dra:
                    units = self._pick(resource, count, made)
                    grant = self._service.allocate(resource, units)
                    made.append(_Allotment(container["name"], lasts, resource, tuple(units), grant))
                    if lasts:
                        self._take(made[-1])
        for allotment in made:
            self._take(allotment)

    def _take(self, allotment: _Allotment) -> None:
        for unit in allotment.units:
            self._free(allotment.resource).discard(unit)

    def _pick(self, resource: str, count: int, made: Sequence[_Allotment]) -> list[str]:
        reused = _reusable(resource, made)[:count]
        if len(reused) == count:
            return reused
        free = self._free(resource)
        if len(free) < count:
            cause = f"A container asks for {count} {resource}, and {len(free)} can be had"
            raise Refusal(Code.NO_DEVICES_FIT, cause, "Create the pod again once enough are free and healthy")
        preferred: Sequence[str] = ()
        with suppress(GpudraError):
            preferred = self._service.prefer(resource, free, reused, count)
        advised = (unit for unit in preferred if unit in free)
        return list(dict.fromkeys((*reused, *advised, *islice(free, count))))[:count]

    def _free(self, resource: str) -> FreePluginDevices:
        """Those of an init container stay among them until its pod is admitted, for its other containers."""
        if resource not in self._known_free:
            allotments = (each for some in self._allotted.values() for each in some)
            taken = {unit for each in allotments if each.resource == resource for unit in each.units}
            free = (unit.id for unit in self._units[resource] if unit.healthy and unit.id not in taken)
            self._known_free[resource] = FreePluginDevices(free)
        return self._known_free[resource]

    def _update_node(self) -> None:
        lists = self._units.items()
        status = {
            "capacity": {name: str(len(units)) for name, units in lists},
            "allocatable": {name: str(sum(unit.healthy for unit in units)) for name, units in lists},
        }
        node = self._store.get(NODE, self._node_name)
        if any(dig(node, "status", field) != amounts for field, amounts in status.items()):
            self._store.patch(NODE, self._node_name, "", {"status": status})


def _reusable(resource: str, made: Sequence[_Allotment]) -> list[str]:
    """What the pod's init containers will have finished with, and no lasting container has taken."""
    kept = {unit: each.lasts for each in made if each.resource == resource for unit in each.units}
    return [unit for unit, lasts in kept.items() if not lasts]


# MERGED: One node's kubelet: admits pods, and keeps a claim prepared for as long as a pod here uses it.


_FOR_LIMITS = ""
"""Stands for the claim of a pod's limits among the pod's own names for its claims."""


class KubeletHost(AllocateService, Protocol):
    """The driver and the container runtime beside the kubelet. Calls raise GpudraError."""

    def prepare(self, ref: ObjectRef) -> list[PreparedDevice]: ...

    def unprepare(self, uid: str) -> None: ...

    def visible_gpus(self, devices: Sequence[tuple[str, PreparedDevice]]) -> list[str]:
        """The UUIDs that a container sees, given each of its devices with its claim's UID."""

    def granted_gpus(self, grant: ContainerAllocation) -> list[str]:
        """The UUIDs that a container sees, given a device plugin's answer."""


class Kubelet:
    def __init__(self, store: MemoryApi, node_name: str, host: KubeletHost) -> None:
        self._store = store
        self._node_name = node_name
        self._host = host
        self.devices = DeviceManager(store, node_name, host)
        self._users: dict[str, set[str]] = {}
        """By claim UID, the UIDs of its pods here. Like a real kubelet's checkpoint, it outlasts a reboot."""
        self._uses: dict[str, dict[str, None]] = {}
        """The same, by pod UID."""
        self._prepared: dict[str, list[PreparedDevice]] = {}
        self._running: dict[str, dict[str, list[str]]] = {}

    def run(self) -> None:
        pods = {ref_of(pod): pod for pod in sorted(self._pods(), key=is_ending, reverse=True)}
        for forced_out in {*self._running, *self._uses} - {ref.uid for ref in pods}:
            with suppress(GpudraError):
                self._stop(forced_out)
        self.devices.keep_only({ref for ref, pod in pods.items() if not is_ending(pod)})
        for ref, pod in pods.items():
            try:
                if is_ending(pod):
                    self._stop(ref.uid)
                    self._store.delete(POD, ref.name, ref.namespace)
                elif ref.uid not in self._running and self._admit(pod):
                    self._start(pod)
            except GpudraError as error:
                set_status(self._store, pod, "Pending", error.problem)

    def gpus_seen(self, pod_uid: str) -> dict[str, list[str]]:
        """By container; nothing for one that has not started."""
        return self._running.get(pod_uid, {})

    def devices_given(self, pod: Json, name: str) -> list[tuple[str, PreparedDevice]]:
        """To one container of a running pod, each with its claim's UID."""
        container = next(it for it in containers_of(pod) if it["name"] == name)
        return self._devices_of(pod, container, self._claims_of(pod))

    def restart(self, rebooted: bool) -> None:
        self._prepared.clear()
        self.devices.stop()
        if rebooted:
            self._running.clear()
            for pod in (pod for pod in self._pods() if not has_failed(pod)):
                set_status(self._store, pod, "Pending")

    def _admit(self, pod: Json) -> bool:
        """A pod that is turned away is never tried again."""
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
            self._users.setdefault(claim.uid, set()).add(ref.uid)
            self._uses.setdefault(ref.uid, {})[claim.uid] = None
            if claim.uid not in self._prepared:
                self._prepared[claim.uid] = self._host.prepare(claim)
        self._running[ref.uid] = {c["name"]: self._seen_by(pod, c, claims) for c in _started_containers(pod)}
        set_status(self._store, pod, "Pending" if endless_init_container(pod) else "Running")

    def _seen_by(self, pod: Json, container: Json, claims: dict[str, ObjectRef]) -> list[str]:
        claimed = self._host.visible_gpus(self._devices_of(pod, container, claims))
        grants = self.devices.grants(ref_of(pod), container["name"])
        return list(dict.fromkeys(chain(claimed, *map(self._host.granted_gpus, grants))))

    def _claims_of(self, pod: Json) -> dict[str, ObjectRef]:
        known = claim_names(pod)
        names = {it["name"]: known.get(it["name"], "") for it in pod["spec"].get("resourceClaims") or ()}
        if made := extended_claim_name(pod):
            names[_FOR_LIMITS] = made
        return {own: self._reserved(ref_of(pod), own, name) for own, name in names.items()}

    def _reserved(self, pod: ObjectRef, own_name: str, name: str) -> ObjectRef:
        claim = self._store.lookup(CLAIM, name, pod.namespace)
        if claim is None or pod not in pods_of(claim):
            cause = f"The pod names its own node, so no scheduler allocates its claim {own_name or name}"
            raise Refusal(Code.CLAIM_NOT_ALLOCATED, cause, "Replace nodeName with a nodeSelector")
        return ref_of(claim)

    def _devices_of(
        self, pod: Json, container: Json, claims: dict[str, ObjectRef]
    ) -> list[tuple[str, PreparedDevice]]:
        uses = [(use["name"], use.get("request")) for use in dig(container, "resources", "claims") or ()]
        uses += ((_FOR_LIMITS, it) for user, _, it in extended_requests(pod) if user == container["name"])
        return [
            (claims[name].uid, device)
            for name, request in uses
            for device in self._prepared[claims[name].uid]
            if request in (None, "", device.request)
        ]

    def _stop(self, pod_uid: str) -> None:
        self._running.pop(pod_uid, None)
        for claim_uid in list(self._uses.get(pod_uid, ())):
            if (users := self._users[claim_uid]) == {pod_uid}:
                self._host.unprepare(claim_uid)
                del self._users[claim_uid]
                self._prepared.pop(claim_uid, None)
            users.discard(pod_uid)
            del self._uses[pod_uid][claim_uid]
        self._uses.pop(pod_uid, None)

    def _pods(self) -> list[Json]:
        return self._store.find(POD, fields={"spec.nodeName": self._node_name})


def _started_containers(pod: Json) -> Iterator[Json]:
    last = endless_init_container(pod)
    for container in containers_of(pod):
        yield container
        if container["name"] == last:
            return


def containers_of(pod: Json) -> list[Json]:
    return [*(pod["spec"].get("initContainers") or ()), *pod["spec"]["containers"]]


# MERGED: The container runtime of a node in memory, which applies every CDI spec that it is asked for.


class MemoryRuntime:
    def describe(self, node_says: str) -> RuntimeInfo:
        return RuntimeInfo(
            "simulated",
            cdi_enabled=True,
            reads_our_specs=True,
            handlers={"runc": False},
            default_handler="runc",
        )
