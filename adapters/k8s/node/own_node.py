"""The agent's own Node object: followed through a watch, and written only where it differs."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from adapters.k8s.api import (
    CLAIM,
    GPUDRA,
    NODE,
    POD,
    SLICE,
    Api,
    Conflict,
    Json,
    Kind,
    NotFound,
    WatchableApi,
    dig,
    label_managers,
    ref_of,
)
from adapters.k8s.codecs.claims import (
    claim_names,
    claims_used,
    decode_claim,
    extended_claim_name,
    extended_requests,
    pods_using,
)
from adapters.k8s.codecs.node_annotations import read_health_overrides
from core.errors import Code, GpudraError, Refusal
from core.model.claim import Claim, ObjectRef
from core.model.health import HealthOverrides
from core.model.resource_slice import DRIVER_NAME
from core.ports.cluster import ContainerSpec, GpuPod, PodSpec

# MERGED: The agent's own Node object: followed through a watch, and written only where it differs.


_log = logging.getLogger(__name__)


class OwnNode:
    def __init__(self, api: Api, name: str) -> None:
        self._api = api
        self._name = name
        self._seeing = threading.RLock()
        self._seen: Json | None = None
        self._warned: set[tuple[str, str]] = set()
        self.on_change: Callable[[], None] = lambda: None

    def read(self) -> Json:
        """As last seen, or from the server if it never was."""
        return self._seen or self.refresh()

    def labels(self) -> Mapping[str, str]:
        return dig(self.read(), "metadata", "labels") or {}

    def annotations(self) -> Mapping[str, str]:
        return dig(self.read(), "metadata", "annotations") or {}

    def runtime_version(self) -> str:
        return dig(self._seen, "status", "nodeInfo", "containerRuntimeVersion") or ""

    def kubelet_version(self) -> str:
        return dig(self._seen, "status", "nodeInfo", "kubeletVersion") or ""

    def refresh(self) -> Json:
        try:
            return self._see(self._api.get(NODE, self._name))
        except NotFound as error:
            cause = f"The cluster has no node named {self._name}"
            raise Refusal(
                Code.BAD_FLAG, cause, "Give this node's name with --node-name or NODE_NAME"
            ) from error

    def watch(self, api: WatchableApi) -> None:
        """Blocks for the length of one watch."""
        for event in api.watch(NODE, {"metadata.name": self._name}):
            if event["type"] in ("ADDED", "MODIFIED"):
                self._see(event["object"])

    def mark(
        self, annotations: Mapping[str, str | None], labels: Mapping[str, str | None] | None = None
    ) -> None:
        """Set these, where None removes one. A label that someone else wrote is left as it is."""
        try:
            self._mark(annotations, labels or {})
        except Conflict:
            self.refresh()
            self._mark(annotations, labels or {})

    def _mark(self, annotations: Mapping[str, str | None], labels: Mapping[str, str | None]) -> None:
        before = self.read()
        changes: Json = {
            "annotations": _differing(annotations, before["metadata"].get("annotations") or {}),
            "labels": self._label_changes(before, labels),
        }
        if changes["labels"]:
            # Someone may have taken a label over since the Node was last seen.
            changes["resourceVersion"] = before["metadata"]["resourceVersion"]
        if patch := {section: entries for section, entries in changes.items() if entries}:
            answer = self._api.patch(NODE, self._name, "", {"metadata": patch}, GPUDRA)
            with self._seeing:
                # Otherwise the watch has spoken meanwhile, perhaps of something newer than this answer.
                if self._seen is before:
                    self._see(answer)

    def _label_changes(self, node: Json, wanted: Mapping[str, str | None]) -> dict[str, str | None]:
        """A label whose writer is not recorded is kept current, but never removed."""
        present = node["metadata"].get("labels") or {}
        differing = _differing(wanted, present)
        managers = label_managers(node) if differing else {}
        changes = {}
        for key, value in differing.items():
            if others := managers.get(key, set()) - {GPUDRA}:
                self._warn_once(f"{key}={present.get(key)}", " and ".join(sorted(others)), value)
            elif value is not None or key in managers:
                changes[key] = value
        return changes

    def _warn_once(self, label: str, writers: str, wanted: str | None) -> None:
        if wanted is not None and (label, wanted) not in self._warned:
            self._warned.add((label, wanted))
            message = "The label %s was written by %s, so it stays. Remove it to have gpudra's value, %s"
            _log.warning(message, label, writers, wanted)

    def _see(self, node: Json) -> Json:
        with self._seeing:
            before, self._seen = self._seen, node
        if any(
            dig(before, "metadata", part) != node["metadata"].get(part) for part in ("labels", "annotations")
        ):
            self.on_change()
        return node


def _differing(wanted: Mapping[str, str | None], present: Mapping[str, str]) -> dict[str, str | None]:
    return {name: value for name, value in wanted.items() if present.get(name) != value}


# MERGED: What the cluster says about one node and its pods. Pods are listed only when something has happened.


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

    def health_overrides(self) -> Mapping[str, HealthOverrides]:
        metadata = self._node.read()["metadata"]
        return read_health_overrides(metadata.get("annotations") or {}, metadata.get("uid"))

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
        # Init containers keep their GPUs, since they run again whenever the pod's sandbox is remade.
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

    def pods_using(self, claims: Collection[ObjectRef]) -> Mapping[ObjectRef, Sequence[ObjectRef]]:
        pods = self._pods()
        return {claim: pods_using(claim, pods) for claim in claims}

    def claims(self, but: Collection[ObjectRef] = ()) -> Sequence[Claim]:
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
