"""The agent's own Node object, and what the cluster says about that node's pods and their claims."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from adapters.k8s.api import (
    CLAIM,
    GPUDRA,
    NODE,
    POD,
    RUNTIME_CLASS,
    SLICE,
    Api,
    Conflict,
    Json,
    NotFound,
    WatchableApi,
    dig,
    label_managers,
    ref_of,
)
from adapters.k8s.codecs.claims import (
    claims_used,
    decode_claim,
    pods_using,
)
from adapters.k8s.codecs.health_overrides import read_health_overrides
from adapters.k8s.codecs.node_conditions import condition_changes, read_conditions
from adapters.k8s.codecs.pod_specs import decode_pod_info, decode_pod_spec, uses_device_plugin
from core.errors import Code, GpudraError, Refusal
from core.model.claim import Claim, ObjectRef
from core.model.health import HealthOverrides
from core.model.mig_config import LAYOUT_LABEL, LAYOUT_STATE_LABEL, LayoutState
from core.model.resource_slice import DRIVER_NAME
from core.node.conditions import Conditions
from core.ports.cluster import GpuPod, PodInfo, PodSpec

_log = logging.getLogger(__name__)

# A failed discovery of DRA's API is cached for this long.
_DRA_NOT_SERVED_SECONDS = 60
_RETRY_SECONDS = 5


class OwnNode:
    """Caches the agent's Node through a watch, and patches only what differs."""

    def __init__(self, api: Api, name: str) -> None:
        self._api = api
        self._name = name
        self._lock = threading.RLock()
        self._cached: Json | None = None
        self._warned: set[tuple[str, str]] = set()
        self.on_change: Callable[[], None] = lambda: None
        """It is called when the labels, the annotations or gpudra's conditions change."""

    def read(self) -> Json:
        """Return the cached Node, or read it from the server if there is none yet."""
        return self._cached or self.refresh()

    def labels(self) -> Mapping[str, str]:
        return dig(self.read(), "metadata", "labels") or {}

    def annotations(self) -> Mapping[str, str]:
        return dig(self.read(), "metadata", "annotations") or {}

    def conditions(self) -> Conditions:
        return read_conditions(self.read())

    def runtime_version(self) -> str:
        return dig(self._cached, "status", "nodeInfo", "containerRuntimeVersion") or ""

    def kubelet_version(self) -> str:
        return dig(self._cached, "status", "nodeInfo", "kubeletVersion") or ""

    def refresh(self) -> Json:
        try:
            return self._update_cache(self._api.get(NODE, self._name))
        except NotFound as error:
            cause = f"The cluster has no node named {self._name}"
            raise Refusal(
                Code.BAD_FLAG, cause, "Give this node's name with --node-name or NODE_NAME"
            ) from error

    def watch(self, api: WatchableApi) -> None:
        """Keep the cache current. Block until the watch ends."""
        for event in api.watch(NODE, {"metadata.name": self._name}):
            if event["type"] in ("ADDED", "MODIFIED"):
                self._update_cache(event["object"])

    def patch_metadata(
        self, annotations: Mapping[str, str | None], labels: Mapping[str, str | None] | None = None
    ) -> None:
        """Set annotations and labels, where None removes one. Leave a label that someone else wrote."""
        try:
            self._patch_metadata(annotations, labels or {})
        except Conflict:
            self.refresh()
            self._patch_metadata(annotations, labels or {})

    def write_layout_state(self, name: str | None, state: LayoutState | None, take_over: bool) -> bool:
        """Implement `LayoutStateWriter`."""
        try:
            self._write_layout_state(name, state, take_over)
        except Conflict:
            self.refresh()
            return False
        return True

    def _write_layout_state(self, name: str | None, state: LayoutState | None, take_over: bool) -> None:
        before, wanted = self.read(), {LAYOUT_STATE_LABEL: state and state.value}
        present = before["metadata"].get("labels") or {}
        if present.get(LAYOUT_LABEL) != name:
            return
        if state and take_over:  # MIG Manager leaves its last answer behind when it is removed.
            self._patch(before, {}, _differing(wanted, present))
        elif not state or label_managers(before).get(LAYOUT_STATE_LABEL, set()) <= {GPUDRA}:
            self._patch(before, {}, self._label_changes(before, wanted))

    def _patch_metadata(
        self, annotations: Mapping[str, str | None], labels: Mapping[str, str | None]
    ) -> None:
        before = self.read()
        differing = _differing(annotations, before["metadata"].get("annotations") or {})
        self._patch(before, differing, self._label_changes(before, labels))

    def _patch(
        self, before: Json, annotations: Mapping[str, str | None], labels: Mapping[str, str | None]
    ) -> None:
        changes: Json = {"annotations": annotations, "labels": labels}
        if changes["labels"]:
            # Someone may have taken a label over since the Node was last seen.
            changes["resourceVersion"] = before["metadata"]["resourceVersion"]
        if patch := {section: entries for section, entries in changes.items() if entries}:
            self._cache_answer(before, self._api.patch(NODE, self._name, "", {"metadata": patch}, GPUDRA))

    def patch_conditions(self, wanted: Conditions) -> None:
        """Leave the Node with just these of gpudra's conditions."""
        before = self.read()
        if changes := condition_changes(before, wanted, _timestamp()):
            self._cache_answer(before, self._api.patch_conditions(self._name, changes))

    def _cache_answer(self, before: Json, answer: Json) -> None:
        with self._lock:
            # Otherwise the watch has updated the cache meanwhile, perhaps with a newer Node.
            if self._cached is before:
                self._update_cache(answer)

    def _label_changes(self, node: Json, wanted: Mapping[str, str | None]) -> dict[str, str | None]:
        """Return the label changes that we may make. A label with no manager is updated, never removed."""
        present = node["metadata"].get("labels") or {}
        differing = _differing(wanted, present)
        managers = label_managers(node) if differing else {}
        changes: dict[str, str | None] = {}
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

    def _update_cache(self, node: Json) -> Json:
        with self._lock:
            before, self._cached = self._cached, node
        if _followed(before) != _followed(node):
            self.on_change()
        return node


def _followed(node: Json | None) -> object:
    return dig(node, "metadata", "labels"), dig(node, "metadata", "annotations"), read_conditions(node)


def _timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _differing(wanted: Mapping[str, str | None], present: Mapping[str, str]) -> dict[str, str | None]:
    return {name: value for name, value in wanted.items() if present.get(name) != value}


class ApiNodeReader:
    """Reads one node's pods and their claims. Pods are not watched: each call lists them."""

    def __init__(self, api: Api, node: OwnNode, node_name: str) -> None:
        self._api = api
        self._node = node
        self._node_name = node_name
        self._started = _timestamp()
        self._dra_failure: tuple[float, GpudraError] | None = None
        """It holds the time at which to ask about DRA again, and the error of the last attempt."""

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
        if not self._dra_failure or self._dra_failure[0] < time.monotonic():
            try:
                self._api.version_of(SLICE)
            except GpudraError as error:
                is_not_served = error.problem.code is Code.DRA_NOT_SERVED
                seconds = _DRA_NOT_SERVED_SECONDS if is_not_served else _RETRY_SECONDS
                self._dra_failure = time.monotonic() + seconds, error
            else:
                self._dra_failure = None
                return True
        if self._dra_failure[1].problem.code is not Code.DRA_NOT_SERVED:
            raise self._dra_failure[1].with_traceback(None)
        return False

    def pods(self) -> Sequence[PodInfo]:
        return [decode_pod_info(pod) for pod in self._pods()]

    def gpu_pods(self) -> Sequence[GpuPod]:
        # Init containers keep their GPUs, since they run again whenever the pod's sandbox is recreated.
        return [
            GpuPod(ref_of(pod), has_init_gpus=in_init)
            for pod in self._pods()
            if (in_init := uses_device_plugin(pod, "initContainers")) or uses_device_plugin(pod, "containers")
        ]

    def new_pods(self) -> Sequence[PodSpec]:
        # The kubelet writes startTime by this machine's clock, and in this form.
        pods = self._api.find(POD, fields={"spec.nodeName": self._node_name})
        return [
            decode_pod_spec(pod)
            for pod in pods
            if (dig(pod, "status", "startTime") or self._started) >= self._started
        ]

    def runtime_handler(self, runtime_class: str) -> str:
        try:
            return str(self._api.get(RUNTIME_CLASS, runtime_class)["handler"])
        except GpudraError as error:
            if error.problem.code is Code.API_UNREACHABLE:
                raise
            return runtime_class

    def pods_using(self, claims: Collection[ObjectRef]) -> Mapping[ObjectRef, Sequence[ObjectRef]]:
        pods = self._pods()
        return {claim: pods_using(claim, pods) for claim in claims}

    def claims(self, excluding: Collection[ObjectRef] = ()) -> Sequence[Claim]:
        names = {(ref_of(pod).namespace, name) for pod in self._pods() for name in claims_used(pod)}
        claims = []
        for namespace, name in sorted(names - {(ref.namespace, ref.name) for ref in excluding}):
            with suppress(NotFound):
                claim = decode_claim(self._api.get(CLAIM, name, namespace))
                ours = (it for it in claim.devices if (it.driver, it.pool) == (DRIVER_NAME, self._node_name))
                claims.append(replace(claim, devices=tuple(it for it in ours if not it.admin_access)))
        return claims

    def _pods(self) -> list[Json]:
        pods = self._api.find(POD, fields={"spec.nodeName": self._node_name})
        return [pod for pod in pods if dig(pod, "status", "phase") not in ("Succeeded", "Failed")]
