"""One node's kubelet: admits pods, and keeps a claim prepared for as long as a pod here uses it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Protocol

from adapters.k8s.api import CLAIM, POD, Json, dig, ref_of
from adapters.k8s.claims import claim_names, extended_claim_name, extended_requests, pods_of
from adapters.k8s.memory.device_manager import DeviceManager
from adapters.k8s.memory.pods import (
    endless_init_container,
    has_failed,
    is_ending,
    reject,
    set_status,
)
from adapters.k8s.memory.store import MemoryApi
from core.claims import PreparedDevice, Ref
from core.ports.kubelet import UnitService
from core.problems import Code, GpudraError, Refusal
from core.units import Grant

_FOR_LIMITS = ""
"""Stands for the claim of a pod's limits among the pod's own names for its claims."""


class Host(UnitService, Protocol):
    """The driver and the container runtime beside the kubelet. Calls raise GpudraError."""

    def prepare(self, ref: Ref) -> list[PreparedDevice]: ...

    def unprepare(self, uid: str) -> None: ...

    def visible_gpus(self, devices: Sequence[tuple[str, PreparedDevice]]) -> list[str]:
        """The UUIDs that a container sees, given each of its devices with its claim's UID."""

    def granted_gpus(self, grant: Grant) -> list[str]:
        """The UUIDs that a container sees, given a device plugin's answer."""


class Kubelet:
    def __init__(self, store: MemoryApi, node_name: str, host: Host) -> None:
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

    def _seen_by(self, pod: Json, container: Json, claims: dict[str, Ref]) -> list[str]:
        claimed = self._host.visible_gpus(self._devices_of(pod, container, claims))
        grants = self.devices.grants(ref_of(pod), container["name"])
        return list(dict.fromkeys(chain(claimed, *map(self._host.granted_gpus, grants))))

    def _claims_of(self, pod: Json) -> dict[str, Ref]:
        known = claim_names(pod)
        names = {it["name"]: known.get(it["name"], "") for it in pod["spec"].get("resourceClaims") or ()}
        if made := extended_claim_name(pod):
            names[_FOR_LIMITS] = made
        return {own: self._reserved(ref_of(pod), own, name) for own, name in names.items()}

    def _reserved(self, pod: Ref, own_name: str, name: str) -> Ref:
        claim = self._store.lookup(CLAIM, name, pod.namespace)
        if claim is None or pod not in pods_of(claim):
            cause = f"The pod names its own node, so no scheduler allocates its claim {own_name or name}"
            raise Refusal(Code.CLAIM_NOT_ALLOCATED, cause, "Replace nodeName with a nodeSelector")
        return ref_of(claim)

    def _devices_of(
        self, pod: Json, container: Json, claims: dict[str, Ref]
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
