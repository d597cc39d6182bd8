"""What the cluster says about one node and its pods. Pods are listed only when something has happened."""

import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from adapters.k8s.api import CLAIM, POD, SLICE, Api, Json, Kind, NotFound, dig, ref_of
from adapters.k8s.claims import (
    claim_names,
    claims_used,
    decode_claim,
    extended_claim_name,
    extended_requests,
    pods_using,
)
from adapters.k8s.orders import read_orders
from adapters.k8s.own_node import OwnNode
from core.claims import Claim, Ref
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
        metadata = self._node.read()["metadata"]
        return read_orders(metadata.get("annotations") or {}, metadata.get("uid"))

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
        # Init containers keep their cards, since they run again whenever the pod's sandbox is remade.
        return [
            GpuPod(ref_of(pod), has_init_gpus=in_init)
            for pod in self._pods()
            if (in_init := _asks_a_plugin(pod, "initContainers")) or _asks_a_plugin(pod, "containers")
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

    def pods_using(self, claims: Collection[Ref]) -> Mapping[Ref, Sequence[Ref]]:
        pods = self._pods()
        return {claim: pods_using(claim, pods) for claim in claims}

    def claims(self, but: Collection[Ref] = ()) -> Sequence[Claim]:
        names = {(ref_of(pod).namespace, name) for pod in self._pods() for name in claims_used(pod)}
        claims = []
        for namespace, name in sorted(names - {(ref.namespace, ref.name) for ref in but}):
            with suppress(NotFound):
                claim = decode_claim(self._api.get(CLAIM, name, namespace))
                ours = (it for it in claim.devices if (it.driver, it.pool) == (DRIVER_NAME, self._node_name))
                claims.append(replace(claim, devices=tuple(it for it in ours if not it.admin_access)))
        return claims

    def _pods(self) -> list[Json]:
        pods = self._api.find(POD, fields={"spec.nodeName": self._node_name})
        return [pod for pod in pods if dig(pod, "status", "phase") not in ("Succeeded", "Failed")]


def _pod_spec(pod: Json) -> PodSpec:
    spec = pod["spec"]
    containers = (*(spec.get("initContainers") or ()), *spec["containers"])
    return PodSpec(
        ref_of(pod), spec.get("runtimeClassName"), tuple(_container_spec(pod, it) for it in containers)
    )


def _container_spec(pod: Json, container: Json) -> ContainerSpec:
    return ContainerSpec(
        container["name"],
        _plugin_resources(pod, container),
        _requests_by_claim(pod, container),
        {
            it["name"]: None if it.get("valueFrom") else it.get("value", "")
            for it in container.get("env") or ()
        },
        tuple(mount["mountPath"] for mount in container.get("volumeMounts") or ()),
    )


def _requests_by_claim(pod: Json, container: Json) -> dict[str, frozenset[str] | None]:
    names, requests = claim_names(pod), defaultdict[str, set[str]](set)
    for use in dig(container, "resources", "claims") or ():
        if use["name"] in names:
            requests[names[use["name"]]].add(use.get("request") or "")
    if claim := extended_claim_name(pod):
        for container_name, _, request in extended_requests(pod):
            if container_name == container["name"]:
                requests[claim].add(request)
    return {name: None if "" in some else frozenset(some) for name, some in requests.items()}


def _plugin_resources(pod: Json, container: Json) -> tuple[str, ...]:
    """Return the GPU resources in the container's limits that the scheduler has left to a device plugin."""
    limits = dig(container, "resources", "limits") or {}
    by_claim = {resource for _, resource, _ in extended_requests(pod)}
    return tuple(
        name
        for name, amount in limits.items()
        if name.startswith("nvidia.com/") and str(amount) != "0" and name not in by_claim
    )


def _asks_a_plugin(pod: Json, part: str) -> bool:
    return any(_plugin_resources(pod, container) for container in pod["spec"].get(part) or ())
