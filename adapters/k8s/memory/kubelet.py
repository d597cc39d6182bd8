"""One node's kubelet: prepares a claim before its first pod starts, and unprepares it after its last."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

from adapters.k8s.api import CLAIM, POD, Json, dig, ref_of
from adapters.k8s.claims import pods_of
from adapters.k8s.memory.pods import claim_names, is_ending, set_status
from adapters.k8s.memory.store import MemoryApi
from core.claims import PreparedDevice, Ref
from core.problems import Code, GpudraError, Refusal


class Host(Protocol):
    """The driver and the container runtime beside the kubelet. Calls raise GpudraError."""

    def prepare(self, ref: Ref) -> list[PreparedDevice]: ...

    def unprepare(self, uid: str) -> None: ...

    def visible_gpus(self, devices: Sequence[tuple[str, PreparedDevice]]) -> list[str]:
        """The UUIDs that a container sees, given each of its devices with its claim's UID."""


class Kubelet:
    def __init__(self, store: MemoryApi, node_name: str, host: Host) -> None:
        self._store = store
        self._node_name = node_name
        self._host = host
        self._users: dict[str, set[str]] = {}
        """By claim UID, the UIDs of its pods here. Like a real kubelet's checkpoint, it outlasts a reboot."""
        self._prepared: dict[str, list[PreparedDevice]] = {}
        self._running: dict[str, dict[str, list[str]]] = {}

    def run(self) -> None:
        pods = self._pods()
        known = {*self._running, *(uid for users in self._users.values() for uid in users)}
        for forced_out in known - {ref_of(pod).uid for pod in pods}:
            with suppress(GpudraError):
                self._stop(forced_out)
        for pod in sorted(pods, key=is_ending, reverse=True):
            try:
                if is_ending(pod):
                    self._stop(ref_of(pod).uid)
                    self._store.delete(POD, ref_of(pod).name, ref_of(pod).namespace)
                elif ref_of(pod).uid not in self._running:
                    self._start(pod)
            except GpudraError as error:
                set_status(self._store, pod, "Pending", error.problem)

    def gpus_seen(self, pod_uid: str) -> dict[str, list[str]]:
        """By container; nothing unless the pod is running."""
        return self._running.get(pod_uid, {})

    def restart(self, rebooted: bool) -> None:
        self._prepared.clear()
        if rebooted:
            self._running.clear()
            for pod in self._pods():
                set_status(self._store, pod, "Pending")

    def _start(self, pod: Json) -> None:
        ref = ref_of(pod)
        claims = {
            entry["name"]: self._reserved(pod, entry) for entry in pod["spec"].get("resourceClaims") or ()
        }
        for claim in claims.values():
            self._users.setdefault(claim.uid, set()).add(ref.uid)
            if claim.uid not in self._prepared:
                self._prepared[claim.uid] = self._host.prepare(claim)
        self._running[ref.uid] = {
            container["name"]: self._host.visible_gpus(self._devices_of(container, claims))
            for container in containers_of(pod)
        }
        set_status(self._store, pod, "Running")

    def _reserved(self, pod: Json, entry: Json) -> Ref:
        ref = ref_of(pod)
        claim = self._store.lookup(CLAIM, claim_names(pod).get(entry["name"], ""), ref.namespace)
        if claim is None or ref not in pods_of(claim):
            cause = f"The pod names its own node, so no scheduler allocates its claim {entry['name']}"
            raise Refusal(Code.CLAIM_NOT_ALLOCATED, cause, "Replace nodeName with a nodeSelector")
        return ref_of(claim)

    def _devices_of(self, container: Json, claims: dict[str, Ref]) -> list[tuple[str, PreparedDevice]]:
        return [
            (claims[use["name"]].uid, device)
            for use in dig(container, "resources", "claims") or ()
            for device in self._prepared[claims[use["name"]].uid]
            if use.get("request") in (None, "", device.request)
        ]

    def _stop(self, pod_uid: str) -> None:
        self._running.pop(pod_uid, None)
        for claim_uid, users in list(self._users.items()):
            if users == {pod_uid}:
                self._host.unprepare(claim_uid)
                del self._users[claim_uid]
                self._prepared.pop(claim_uid, None)
            users.discard(pod_uid)

    def _pods(self) -> list[Json]:
        return self._store.find(POD, fields={"spec.nodeName": self._node_name})


def containers_of(pod: Json) -> list[Json]:
    return [*(pod["spec"].get("initContainers") or ()), *pod["spec"]["containers"]]
