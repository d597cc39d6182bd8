"""Simulates the controllers: they make pods for workloads and claims for templates, and clean both up."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from adapters.k8s.api import CLAIM, CLAIM_TEMPLATE, DAEMON_SET, POD, TAINT_RULE, Json, Kind, dig, ref_of
from adapters.k8s.codecs.claims import allocated_devices, alternatives_of, claim_names, pods_of
from adapters.k8s.codecs.resource_slices import decode_taint_rules
from adapters.k8s.memory.api_server import MemoryApi
from adapters.k8s.memory.control_plane import stored
from adapters.k8s.memory.pod_labels import labelled_template
from adapters.k8s.memory.recorded import is_recorded
from adapters.k8s.memory.workloads import (
    WORKLOADS,
    daemon_templates,
    has_failed,
    is_terminating,
    nodes_for_daemon_sets,
    owned_by,
    owner_uid,
    wanted_pods,
)
from core.model.claim import AllocatedDevice, ObjectRef
from core.model.resource_slice import Taint, TaintRule
from core.scheduling.filter.requirements import NodeInfo

# A real Deployment replaces rejected pods without end. A simulation must stop changing.
_MAX_REPLACEMENTS = 3


class Controllers:
    """This class stands in for the workload, ResourceClaim and device taint eviction controllers."""

    def __init__(self, store: MemoryApi) -> None:
        self._store = store
        self._rules_changed = False
        store.observe(TAINT_RULE, self._on_rule)

    def run(self) -> None:
        self._evict()
        self._scale_workloads()
        for pod in self._store.find(POD):
            if not is_terminating(pod):
                self._make_claims(pod)
            elif not pod["spec"].get("nodeName"):
                self._store.delete(POD, ref_of(pod).name, ref_of(pod).namespace)
        pods = {pod["metadata"]["uid"] for pod in self._store.find(POD) if not has_failed(pod)}
        for claim in stored(self._store, CLAIM):
            if not is_recorded(claim):  # Its pods were not copied with it.
                self._release(claim, pods)

    def delete(self, kind: Kind, name: str, namespace: str) -> None:
        """Delete an object. A pod stays until its node releases it, and a claim until its pods are gone."""
        if kind in (POD, CLAIM):
            self._store.patch(
                kind, name, namespace, {"metadata": {"deletionTimestamp": "1970-01-01T00:00:00Z"}}
            )
        else:
            self._store.delete(kind, name, namespace)

    def _on_rule(self, _old: Json | None, _new: Json | None) -> None:
        self._rules_changed = True

    def _evict(self) -> None:
        """Evict only when rules change, or a claim that keeps its devices would lose pods without end."""
        if not self._rules_changed:
            return
        for pod, _, at_once in list(evictions(self._store)):
            current = self._store.lookup(POD, pod.name, pod.namespace)
            if at_once and dig(current, "metadata", "uid") == pod.uid:
                self.delete(POD, pod.name, pod.namespace)
        self._rules_changed = False

    def _scale_workloads(self) -> None:
        owned = defaultdict(list)
        for pod in self._store.find(POD):
            if (owner := owner_uid(pod)) and not (is_terminating(pod) or is_recorded(pod)):
                owned[owner].append(pod)
        surplus = []
        scale_daemon_set = partial(self._scale_daemon_set, nodes_for_daemon_sets(self._store))
        for kind in WORKLOADS:
            scale = scale_daemon_set if kind is DAEMON_SET else self._scale
            for workload in self._store.find(kind):
                surplus += scale(workload, owned.pop(ref_of(workload).uid, []))
        for pod in (*surplus, *(orphan for orphans in owned.values() for orphan in orphans)):
            self.delete(POD, ref_of(pod).name, ref_of(pod).namespace)

    def _scale(self, workload: Json, pods: list[Json]) -> list[Json]:
        """Create the workload's missing pods, and return its surplus ones."""
        live, wanted = [pod for pod in pods if not has_failed(pod)], wanted_pods(workload)
        self._add_pods(workload, wanted - max(len(live), len(pods) - _MAX_REPLACEMENTS))
        if workload["kind"] == "StatefulSet":  # Its highest ordinals go first, however old they are.
            live.sort(key=lambda pod: (len(ref_of(pod).name), ref_of(pod).name))
        return live[wanted:]

    def _scale_daemon_set(self, node_infos: list[NodeInfo], daemon_set: Json, pods: list[Json]) -> list[Json]:
        """Create a pod for each node that lacks one, and return the surplus pods."""
        ref, templates = ref_of(daemon_set), daemon_templates(daemon_set, node_infos)
        wanted = {f"{ref.name}-{node}": template for node, template in templates.items()}
        for name, template in wanted.items():
            if not self._store.lookup(POD, name, ref.namespace):
                self._store.create(POD, _from_template(POD.name, "v1", template, name, daemon_set))
        return [pod for pod in pods if ref_of(pod).name not in wanted]

    def _add_pods(self, workload: Json, count: int) -> None:
        if count <= 0:
            return
        ref, template, number = ref_of(workload), labelled_template(workload), 0
        while count:
            name, number = f"{ref.name}-{number}", number + 1
            if not (pod := self._store.lookup(POD, name, ref.namespace)):
                self._store.create(POD, _from_template(POD.name, "v1", template, name, workload))
                count -= 1
            elif workload["kind"] == "StatefulSet" and is_terminating(pod):
                count -= 1  # Its replacement waits for its name.

    def _make_claims(self, pod: Json) -> None:
        entries = pod["spec"].get("resourceClaims")
        if not entries or len(known := claim_names(pod)) == len(entries):
            return
        ref, made = ref_of(pod), []
        for entry in (each for each in entries if each["name"] not in known):
            if template := self._store.lookup(
                CLAIM_TEMPLATE, entry["resourceClaimTemplateName"], ref.namespace
            ):
                name = f"{ref.name}-{entry['name']}"
                while self._store.lookup(CLAIM, name, ref.namespace):
                    name += "x"
                claim = _from_template(
                    CLAIM.name, template["apiVersion"], template.get("spec") or {}, name, pod
                )
                self._store.create(CLAIM, claim)
                made.append({"name": entry["name"], "resourceClaimName": name})
        if made:
            statuses = [*(dig(pod, "status", "resourceClaimStatuses") or ()), *made]
            self._store.patch(POD, ref.name, ref.namespace, {"status": {"resourceClaimStatuses": statuses}})

    def _release(self, claim: Json, pods: set[str]) -> None:
        owner, reserved = owner_uid(claim), dig(claim, "status", "reservedFor") or []
        consumers = [each for each in reserved if each["resource"] != "pods" or each["uid"] in pods]
        orphaned = owner is not None and owner not in pods
        if not consumers and (is_terminating(claim) or orphaned):
            self._store.delete(CLAIM, ref_of(claim).name, ref_of(claim).namespace)
        elif consumers != reserved:
            ref, status = ref_of(claim), {"reservedFor": consumers} if consumers else None
            self._store.patch(CLAIM, ref.name, ref.namespace, {"status": status})


def evictions(store: MemoryApi) -> Iterator[tuple[ObjectRef, TaintRule, bool]]:
    """Yield each pod that a NoExecute DeviceTaintRule evicts, the rule, and whether it is evicted at once.

    A pod that is not evicted at once goes after its claim's `tolerationSeconds`.
    """
    rules = decode_taint_rules(stored(store, TAINT_RULE))
    rules = [rule for rule in rules if rule.taint.effect == "NoExecute" and not rule.unsupported]
    if not rules:
        return
    for claim in stored(store, CLAIM):
        for device in allocated_devices(claim):
            for rule in (rule for rule in rules if rule.selects(device.id)):
                if (seconds := _seconds_tolerated(rule.taint, device, claim)) is not None:
                    yield from ((pod, rule, seconds <= 0) for pod in pods_of(claim))


def _seconds_tolerated(taint: Taint, device: AllocatedDevice, claim: Json) -> int | None:
    """Return how long the device's request tolerates the taint, or None if it does for ever."""
    requests = dig(claim, "spec", "devices", "requests") or ()
    subrequest = next((it for each in requests if (it := alternatives_of(each).get(device.request))), {})
    pairs = zip(device.tolerations, subrequest.get("tolerations") or (), strict=False)
    tolerated_seconds = [
        body.get("tolerationSeconds") for toleration, body in pairs if toleration.covers(taint)
    ]
    return (
        min((each for each in tolerated_seconds if each is not None), default=None)
        if tolerated_seconds
        else 0
    )


def _from_template(kind: str, api_version: str, template: Json, name: str, owner: Json) -> Json:
    identity = {"name": name, "namespace": ref_of(owner).namespace, "ownerReferences": owned_by(owner)}
    metadata = {**(template.get("metadata") or {}), **identity}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": template.get("spec") or {}}
