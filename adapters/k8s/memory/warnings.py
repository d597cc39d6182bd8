"""Warns about the parts of manifests that have no effect, in a real cluster or only in the simulation."""

from collections.abc import Callable, Collection, Hashable, Iterator
from typing import Any

from adapters.k8s.api import CLAIM, DAEMON_SET, NODE, POD, Json, dig, ref_of
from adapters.k8s.codecs.claims import allocated_devices, claim_names, extended_requests
from adapters.k8s.codecs.compute import node_compute, pod_compute
from adapters.k8s.codecs.pod_rules import PREFERRED_AFFINITY
from adapters.k8s.codecs.pods import decode_resource_use, fractional_resources
from adapters.k8s.memory.api_server import MemoryApi
from adapters.k8s.memory.control_plane import stored
from adapters.k8s.memory.controllers import evictions
from adapters.k8s.memory.gangs import scheduling_group_notes, unsimulated_group_notes
from adapters.k8s.memory.kubelet import containers_of
from adapters.k8s.memory.pod_admission import unknown_runtime_class_notes
from adapters.k8s.memory.pod_labels import unsimulated_label_notes
from adapters.k8s.memory.recorded import is_recorded
from adapters.k8s.memory.replicas import template_key
from adapters.k8s.memory.validation.quotas import quota_warnings, unsimulated_quota_notes
from adapters.k8s.memory.workloads import endless_init_container, owner_uid
from core.scheduling.filter.extended_resources import CLASS_PREFIX, REVISED_IN
from core.scheduling.filter.requirements import PODS
from core.text import release_name

# A path goes through every item of a list. A field counts if it has a value that the test accepts.
_UNSIMULATED_POD_FIELDS: dict[str, Callable[[Any], bool]] = {
    f"affinity.podAffinity.{PREFERRED_AFFINITY}": bool,
    f"affinity.podAntiAffinity.{PREFERRED_AFFINITY}": bool,
    f"affinity.nodeAffinity.{PREFERRED_AFFINITY}": bool,
    "schedulingGates": bool,
    "priorityClassName": bool,
    "schedulerName": lambda name: name not in ("", "default-scheduler"),
    "volumes.persistentVolumeClaim": bool,
    "volumes.ephemeral": bool,
    "containers.ports.hostPort": bool,
    "initContainers.ports.hostPort": bool,
}


def manifest_warnings(store: MemoryApi) -> list[str]:
    """Return a warning for each likely mistake that a real cluster would accept and then ignore.

    Each is given once, however many replicas repeat it.
    """
    first_user: dict[str, str] = {}
    for pod in _unlike_pods(store):
        for warning in (*_unknown_requests(pod, store), *_unknown_resources(pod, store), *_fractions(pod)):
            first_user.setdefault(warning, f"pod {ref_of(pod)}")
    for claim in (claim for claim in stored(store, CLAIM) if not is_recorded(claim)):
        for warning in _configs_for_other_drivers(claim):
            first_user.setdefault(warning, f"claim {ref_of(claim)}")
    warnings = [f"In {user}, {warning}" for warning, user in first_user.items()]
    return [*warnings, *quota_warnings(store), *scheduling_group_notes(store), *_idle_daemon_sets(store)]


def _idle_daemon_sets(store: MemoryApi) -> Iterator[str]:
    daemon_sets = store.find(DAEMON_SET)
    owners = set(map(owner_uid, store.find(POD))) if daemon_sets else set()
    for ref in (ref for ref in map(ref_of, daemon_sets) if ref.uid not in owners):
        yield f"DaemonSet {ref} has no pod, because its selectors and tolerations allow no node"


def unsimulated_notes(api: MemoryApi) -> list[str]:
    """Return a note for each thing that manifests ask for and the in-memory cluster does not act on."""
    first_user: dict[str, str] = {}
    for pod in (pods := _unlike_pods(api)):
        for field in _unsimulated_fields(pod["spec"]):
            first_user.setdefault(field, f"pod {ref_of(pod)}")
    notes = [f"`{field}`, as in {user}, is not simulated" for field, user in first_user.items()]
    notes += _unchecked_requests(api, pods)
    notes += (*unsimulated_group_notes(api), *unsimulated_quota_notes(api))
    notes += (*unknown_runtime_class_notes(api, pods), *unsimulated_label_notes(pods))
    if stuck := next(filter(endless_init_container, pods), None):
        notes.append(
            f"An init container that runs `sleep`, as in pod {ref_of(stuck)}, is assumed to never end"
        )
    evicted = {rule.name: pod for pod, rule, _ in reversed(list(evictions(api)))}
    notes += (
        f"DeviceTaintRule {rule} would evict pods such as {pod}, sooner or later, which is not simulated"
        for rule, pod in evicted.items()
    )
    return notes


def _unsimulated_fields(spec: Json) -> Iterator[str]:
    for field, counts in _UNSIMULATED_POD_FIELDS.items():
        if any(map(counts, _values(spec, field))):
            yield field
    if "ScheduleAnyway" in _values(spec, "topologySpreadConstraints.whenUnsatisfiable"):
        yield "whenUnsatisfiable: ScheduleAnyway"
    if spec.get("hostNetwork") and any(_values(spec, "containers.ports")):
        yield "hostNetwork"  # Each of its ports is a host port.


def _values(body: Json, path: str) -> list[Any]:
    name, _, rest = path.partition(".")
    if (value := body.get(name)) is None:
        return []
    if not rest:
        return [value]
    return [it for item in (value if isinstance(value, list) else [value]) for it in _values(item, rest)]


def _unlike_pods(api: MemoryApi) -> Collection[Json]:
    """Return the first of each set of replicas that have the same claims, on nodes with the same amounts."""
    amounts = {
        ref_of(node).name: repr([dig(node, "status", part) for part in ("capacity", "allocatable")])
        for node in api.find(NODE)
    }
    first: dict[Hashable, Json] = {}
    for pod in api.find(POD):
        claims = len(dig(pod, "status", "resourceClaimStatuses") or ()), *extended_requests(pod)
        first.setdefault((template_key(pod), amounts.get(pod["spec"].get("nodeName")), claims), pod)
    return first.values()


def _unchecked_requests(api: MemoryApi, pods: Collection[Json]) -> Iterator[str]:
    """Yield a note if a pod was placed on a node that does not state a resource that the pod requests."""
    stated = {ref_of(node).name: {PODS, *node_compute(node)} for node in api.find(NODE)}
    for pod in pods:
        node = pod["spec"].get("nodeName")
        if node in stated and (unchecked := sorted(pod_compute(pod).keys() - stated[node])):
            yield (
                f"Requests for {' and '.join(unchecked)}, as in pod {ref_of(pod)}, are not checked on a node "
                f"that states none, such as {node}. Give it `status.allocatable` in a Node manifest"
            )
            return


def _unknown_requests(pod: Json, store: MemoryApi) -> Iterator[str]:
    for container in containers_of(pod):
        for use in dig(container, "resources", "claims") or ():
            claim = store.lookup(CLAIM, claim_names(pod).get(use["name"], ""), ref_of(pod).namespace)
            names = [request["name"] for request in dig(claim, "spec", "devices", "requests") or ()]
            if names and use.get("request") and use["request"] not in names:
                yield (
                    f"container {container['name']} gets nothing from request {use['request']!r}, "
                    f"because its claim has only {', '.join(names)}"
                )


def _unknown_resources(pod: Json, store: MemoryApi) -> Iterator[str]:
    if node := store.lookup(NODE, pod["spec"].get("nodeName") or ""):
        requested = decode_resource_use(pod).from_node
        for resource in (name for name in requested if not dig(node, "status", "capacity", name)):
            why = "nodeName bypasses the scheduler and the node has none"
            if resource.startswith(CLASS_PREFIX) and store.release < REVISED_IN:
                why = f"such names give devices only from Kubernetes {release_name(REVISED_IN)}"
            yield f"{resource} has no effect, because {why}"


def _fractions(pod: Json) -> Iterator[str]:
    for container in containers_of(pod):
        for resource in fractional_resources(container):
            yield f"{resource} gives no device, because its amount is not a whole number"


def _configs_for_other_drivers(claim: Json) -> Iterator[str]:
    for config in dig(claim, "status", "allocation", "devices", "config") or ():
        drivers = sorted({device.driver for device in allocated_devices(claim)})
        if drivers and (driver := config["opaque"]["driver"]) not in drivers:
            yield f"the config for driver {driver!r} has no effect, because the devices are {drivers[0]}'s"
