"""What the cluster says about one node and its pods. Pods are listed only when something has happened."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from adapters.k8s.api import CLAIM, POD, SLICE, Api, Json, Kind, NotFound, dig, ref_of
from adapters.k8s.claims import allocated_devices, claim_names
from adapters.k8s.orders import read_orders
from adapters.k8s.own_node import OwnNode
from core.claims import AllocatedDevice
from core.devices import DRIVER_NAME
from core.pods import ContainerSpec, PodSpec
from core.ports.cluster import GpuPod
from core.problems import Code, GpudraError
from core.verdicts import Orders

_ASK_AGAIN_SECONDS = {Code.DRA_NOT_SERVED: 60}
_RETRY_SECONDS = 5
_RUNTIME_CLASS = Kind("RuntimeClass", "node.k8s.io", "runtimeclasses", namespaced=False)


class ApiNodeView:
    def __init__(self, api: Api, node: OwnNode, node_name: str) -> None:
        self._api = api
        self._node = node
        self._node_name = node_name
        self._started = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        self._no_dra: tuple[float, GpudraError] | None = None

    def labels(self) -> Mapping[str, str]:
        return self._node.labels()

    def orders(self) -> Mapping[str, Orders]:
        return read_orders(self._node.annotations())

    def runtime_version(self) -> str:
        return self._node.runtime_version()

    def kubelet_version(self) -> str:
        return self._node.kubelet_version()

    def serves_dra(self) -> bool:
        if not self._no_dra or self._no_dra[0] < time.monotonic():
            try:
                self._api.version_of(SLICE)
            except GpudraError as error:
                self._no_dra = (
                    time.monotonic() + _ASK_AGAIN_SECONDS.get(error.problem.code, _RETRY_SECONDS),
                    error,
                )
            else:
                self._no_dra = None
                return True
        if self._no_dra[1].problem.code is not Code.DRA_NOT_SERVED:
            raise self._no_dra[1].with_traceback(None)
        return False

    def gpu_pods(self) -> Sequence[GpuPod]:
        return [
            GpuPod(ref_of(pod), has_init_gpus=_init_containers_hold_gpus(pod))
            for pod in self._pods()
            if any(
                map(_asks_for_gpus, (*(pod["spec"].get("initContainers") or ()), *pod["spec"]["containers"]))
            )
        ]

    def new_pods(self) -> Sequence[PodSpec]:
        # The kubelet writes startTime by this machine's clock, and in this form.
        pods = self._api.find(POD, fields={"spec.nodeName": self._node_name})
        return [
            _pod_spec(pod)
            for pod in pods
            if (dig(pod, "status", "startTime") or self._started) >= self._started
        ]

    def runtime_handler(self, runtime_class: str) -> str:
        try:
            return str(self._api.get(_RUNTIME_CLASS, runtime_class)["handler"])
        except GpudraError as error:
            if error.problem.code is Code.API_UNREACHABLE:
                raise
            return runtime_class

    def claimed_devices(self) -> Sequence[str]:
        names = {(ref_of(pod).namespace, name) for pod in self._pods() for name in claim_names(pod).values()}
        devices: list[AllocatedDevice] = []
        for namespace, name in sorted(names):
            with suppress(NotFound):
                devices += allocated_devices(self._api.get(CLAIM, name, namespace))
        return [
            d.device
            for d in devices
            if (d.driver, d.pool) == (DRIVER_NAME, self._node_name) and not d.admin_access
        ]

    def _pods(self) -> list[Json]:
        pods = self._api.find(POD, fields={"spec.nodeName": self._node_name})
        return [pod for pod in pods if dig(pod, "status", "phase") not in ("Succeeded", "Failed")]


def _pod_spec(pod: Json) -> PodSpec:
    spec, claims = pod["spec"], claim_names(pod)
    containers = (*(spec.get("initContainers") or ()), *spec["containers"])
    return PodSpec(
        ref_of(pod), spec.get("runtimeClassName"), tuple(_container_spec(it, claims) for it in containers)
    )


def _container_spec(container: Json, claims: Mapping[str, str]) -> ContainerSpec:
    uses = (use for use in dig(container, "resources", "claims") or () if use["name"] in claims)
    return ContainerSpec(
        container["name"],
        _gpu_resources(container),
        {claims[use["name"]]: not use.get("request") for use in uses},
        {
            it["name"]: None if it.get("valueFrom") else it.get("value", "")
            for it in container.get("env") or ()
        },
        tuple(mount["mountPath"] for mount in container.get("volumeMounts") or ()),
    )


def _gpu_resources(container: Json) -> tuple[str, ...]:
    limits = dig(container, "resources", "limits") or {}
    return tuple(
        name for name, amount in limits.items() if name.startswith("nvidia.com/") and str(amount) != "0"
    )


def _asks_for_gpus(container: Json) -> bool:
    return bool(_gpu_resources(container))


def _init_containers_hold_gpus(pod: Json) -> bool:
    """For as long as the pod lives: they run again, with the same cards, whenever its sandbox is remade."""
    return any(map(_asks_for_gpus, pod["spec"].get("initContainers") or ()))
