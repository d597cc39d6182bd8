"""Builds the JSON of `gpudra simulate`.

Its notes point out what the simulation did as a cluster would, but probably not as the manifests meant.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from adapters.k8s.api import CLAIM, EVENT, NODE, POD, SLICE, TAINT_RULE, Json, dig, ref_of
from adapters.k8s.codecs.claim_specs import allocated_node
from adapters.k8s.codecs.claims import allocated_devices, claim_names
from adapters.k8s.codecs.node_annotations import read_report
from adapters.k8s.codecs.pods import decode_holder, is_allocated
from adapters.k8s.codecs.resource_slices import decode_taint_rules, pools_by_node
from adapters.k8s.memory.api_server import MemoryApi
from adapters.k8s.memory.cluster import MemoryCluster
from adapters.k8s.memory.control_plane import stored
from adapters.k8s.memory.kubelet import containers_of
from adapters.k8s.memory.recorded import RecordedHost, is_recorded
from adapters.k8s.memory.warnings import manifest_warnings, unsimulated_notes
from adapters.k8s.memory.workloads import reason_of
from core.diagnostics.nodes import rules_that_miss, taints_of
from core.diagnostics.utilization import ResourceUtilization
from core.errors import Problem
from core.model.claim import AllocatedDevice
from core.model.config import ServingApi
from core.model.immediate_claim import IMMEDIATE, MODE_ANNOTATION
from core.model.mig_config import LAYOUT_LABEL, LayoutState
from core.model.resource_slice import DRIVER_NAME, Device, DeviceId, TaintRule, gpu_name_of, without_replica
from core.planning.shortfall.slots import is_shared_by_memory, memory_taken
from core.scheduling.filter.resource_reasons import gpu_resources
from gpudra.simulation.cluster import EmbeddedCluster
from gpudra.simulation.node import EmbeddedNode
from gpudra.simulation.run import Simulation
from gpudra.views.simulate_outcomes import all_pods_survive, outcomes_report
from gpudra.views.simulate_waiting import waiting_report

Report = dict[str, Any]

_NOT_MODELLED = ("volumes and ports", "preemption", "pods that end")
_ADVICE_FOR_LIMITS = "The config's failRequestsGreaterThanOne applies only to the device-plugin API"
_ADVICE_FOR_CLAIMS = f"For different GPUs, add the constraint `distinctAttribute: {DRIVER_NAME}/uuid`"


def report_on(simulation: Simulation) -> Report:
    embedded = simulation.embedded
    cluster, api = embedded.cluster, embedded.cluster.api
    shares, uses = _MemoryShares(cluster), cluster.utilization()
    return {
        "kubeVersion": api.server_version(),
        "pods": [_pod(pod, cluster.gpus_seen(pod), shares) for pod in api.find(POD)],
        "claims": [
            *(_claim(claim) for claim in stored(api, CLAIM) if not is_recorded(claim)),
            *(_claim(claim, why) for claim, why in cluster.quotas.refused_claims()),
        ],
        "events": [_event(event) for event in api.find(EVENT)],
        "nodes": list(_nodes(embedded)),
        "use": list(map(_use, uses)),
        "gpuMemory": _memory(uses),
        **waiting_report(cluster),
        **outcomes_report(simulation),
        "notes": notes_on(embedded, simulation.skipped_kinds, simulation.notes),
        "notModelled": _NOT_MODELLED,
    }


def notes_on(embedded: EmbeddedCluster, skipped_kinds: Counter[str], more_notes: Sequence[str]) -> list[str]:
    cluster, api = embedded.cluster, embedded.cluster.api
    notes = [*manifest_warnings(api), *cluster.dropped_fields(), *unsimulated_notes(api), *more_notes]
    notes += [*_rule_notes(api), *_replica_notes(api)]
    if skipped_kinds:
        kinds = ", ".join(f"{count} {kind}" for kind, count in sorted(skipped_kinds.items()))
        notes.append(f"Skipped, because these kinds are not simulated: {kinds}")
    return notes


def all_is_well(report: Report) -> bool:
    """Return whether every pod runs, no claim is refused, and immediate claims and layouts are done."""
    layouts = filter(None, (node["migLayout"] for node in report["nodes"]))
    if any(layout["state"] != LayoutState.SUCCESS for layout in layouts) or not all_pods_survive(report):
        return False
    if any(claim["refusal"] for claim in report["claims"]):
        return False
    pods_run = all(pod["phase"] == "Running" for pod in report["pods"])
    return pods_run and all(claim["allocated"] for claim in report["claims"] if claim["immediate"])


class _MemoryShares:
    """Finds how much memory a container has of each device that is shared by memory."""

    def __init__(self, cluster: MemoryCluster) -> None:
        self._cluster = cluster
        self._api = cluster.api

    @cached_property
    def _devices(self) -> dict[DeviceId, Device]:
        pools = (
            pool for node_info in self._cluster.scheduler.node_infos().values() for pool in node_info.pools
        )
        return {
            (pool.driver, pool.name, device.name): device
            for pool in pools
            for device in filter(is_shared_by_memory, pool.devices)
        }

    def of(self, pod: Json, container: Json) -> list[Report]:
        if not self._devices:
            return []
        taken = Counter[str]()
        for allocated in self._allocations(pod, container):
            if allocated.share_id and (device := self._devices.get(allocated.id)):
                taken[str(device.attributes.get("uuid"))] += memory_taken(allocated, device)
        return [{"uuid": uuid, "memoryBytes": memory} for uuid, memory in sorted(taken.items()) if memory]

    def _allocations(self, pod: Json, container: Json) -> set[AllocatedDevice]:
        found = set[AllocatedDevice]()
        for use in dig(container, "resources", "claims") or ():
            claim = self._api.lookup(CLAIM, claim_names(pod).get(use["name"], ""), ref_of(pod).namespace)
            for allocated in allocated_devices(claim) if claim else ():
                if use.get("request") in (None, "", allocated.request.partition("/")[0]):
                    found.add(allocated)
        return found


def _pod(pod: Json, seen: dict[str, list[str]], shares: _MemoryShares) -> Report:
    status, ref = pod.get("status") or {}, ref_of(pod)
    owners = pod["metadata"].get("ownerReferences") or ()
    return {
        "namespace": ref.namespace,
        "name": ref.name,
        "owner": next((owner["name"] for owner in owners), None),
        "phase": status.get("phase", "Pending"),
        "node": pod["spec"].get("nodeName"),
        "reason": reason_of(pod),
        "code": status.get("reason"),
        "containers": [
            {"name": it["name"], "gpus": seen.get(it["name"], []), "shares": shares.of(pod, it)}
            for it in containers_of(pod)
        ],
    }


def _use(use: ResourceUtilization) -> Report:
    return {
        "offer": use.offer,
        "api": use.api,
        "total": use.total,
        "used": use.used,
        "stranded": use.stranded,
        "free": max(use.total - use.used, 0),
        "sharedMemoryBytes": use.shared_memory_bytes or None,
        "freeMemoryBytes": use.free_memory_bytes if use.shared_memory_bytes else None,
        "gpuMemory": _memory([use]),
    }


def _memory(uses: Sequence[ResourceUtilization]) -> Report | None:
    total, used = sum(use.memory_bytes for use in uses), sum(use.used_memory_bytes for use in uses)
    return {"totalBytes": total, "usedBytes": used, "freeBytes": total - used} if total else None


def _claim(claim: Json, refusal: Problem | None = None) -> Report:
    return {
        "namespace": claim["metadata"]["namespace"],
        "name": claim["metadata"]["name"],
        "immediate": dig(claim, "metadata", "annotations", MODE_ANNOTATION) == IMMEDIATE,
        "allocated": is_allocated(claim),
        "node": allocated_node(claim),
        "devices": [each.device for each in allocated_devices(claim)],
        "refusal": refusal and str(refusal),
    }


def _event(event: Json) -> Report:
    subject = {name: dig(event, "involvedObject", name) for name in ("kind", "namespace", "name")}
    return {"type": event["type"], "reason": event["reason"], "message": event["message"], "object": subject}


def _nodes(embedded: EmbeddedCluster) -> Iterator[Report]:
    cluster = embedded.cluster
    node_infos = cluster.scheduler.node_infos()
    for name, host in cluster.recorded.items():
        has_plugin = bool(gpu_resources(node_infos[name]))
        yield {"name": name, "gpus": _recorded_gpus(host), "hasUnlistedGpus": has_plugin, "migLayout": None}
    for name, node in embedded.nodes.items():
        layout = _layout(cluster.api, name)
        yield {"name": name, "gpus": list(_gpus(node)), "hasUnlistedGpus": False, "migLayout": layout}


def _layout(api: MemoryApi, name: str) -> Report | None:
    node = api.get(NODE, name)
    report = read_report(node) if dig(node, "metadata", "labels", LAYOUT_LABEL) else None
    if not (layout := report and report.layout):
        return None
    problem = layout.problem
    return {
        "name": layout.name,
        "state": layout.state,
        "code": problem and problem.code,
        "reason": problem and str(problem),
    }


def _gpus(node: EmbeddedNode) -> Iterator[Report]:
    for gpu in node.installed_gpus():
        yield {
            "name": gpu.name,
            "index": gpu.index,
            "uuid": gpu.uuid,
            "productName": gpu.product_name,
            "timeSlice": gpu.time_slice.value,
            "migInstances": [{"profile": profile, "uuid": uuid} for profile, uuid in gpu.mig_instances],
        }


def _recorded_gpus(host: RecordedHost) -> list[Report]:
    gpus = ({"name": name, "uuid": uuid, "productName": kind} for name, (uuid, kind) in host.gpus().items())
    return list({gpu["uuid"]: gpu for gpu in gpus}.values())


def _replica_notes(api: MemoryApi) -> list[str]:
    """Name the first limit and the first claim whose one request got several replicas of one GPU."""
    notes: dict[bool, str] = {}
    for claim in (claim for claim in stored(api, CLAIM) if not is_recorded(claim)):
        if len(dig(claim, "status", "allocation", "devices", "results") or ()) < 2:
            continue
        ours = (it for it in allocated_devices(claim) if it.driver == DRIVER_NAME and not it.admin_access)
        for (_, gpu), count in Counter((it.request, without_replica(it.device)) for it in ours).items():
            if count > 1:
                holder = decode_holder(claim, lambda _: None)
                who = f"Pod {holder.pods[0]}" if holder.for_limits else f"Claim {ref_of(claim)}"
                advice = _ADVICE_FOR_LIMITS if holder.for_limits else _ADVICE_FOR_CLAIMS
                note = f"{who} got {count} replicas of {gpu}, and not {count} GPUs. {advice}"
                notes.setdefault(holder.for_limits, note)
    return list(notes.values())


def _rule_notes(api: MemoryApi) -> list[str]:
    """Return one note for each DeviceTaintRule that taints nothing, or only a part of what it names."""
    if not (bodies := stored(api, TAINT_RULE)):
        return []
    rules = [rule for rule in decode_taint_rules(bodies) if not rule.unsupported]
    notes = {
        name: f"DeviceTaintRule {name} has no deviceSelector, so it taints nothing. `{{}}` selects all"
        for name in (ref_of(it).name for it in bodies if dig(it, "spec", "deviceSelector") is None)
    }
    unmatched = {rule.name for rule in rules}
    for pool in (pool for pools in pools_by_node(stored(api, SLICE)).values() for pool in pools):
        own = [rule for rule in rules if rule.selects((pool.driver, pool.name, rule.device or ""))]
        names = [device.name for device in pool.devices]
        unmatched -= {taint.rule.name for taint in taints_of(own, names)}
        for rule, problem in rules_that_miss(own, names) if pool.driver == DRIVER_NAME else ():
            notes.setdefault(rule.name, f"{problem.cause}. {problem.remedy}")
    for rule, gpu in _rules_on_plugin_gpus(rules, api):
        note = f"DeviceTaintRule {rule.name} has no effect on GPUs of the device-plugin API, such as {gpu}"
        notes.setdefault(rule.name, note)
    for name in sorted(unmatched):
        notes.setdefault(name, f"DeviceTaintRule {name} selects no device. Check its driver, pool and device")
    return list(notes.values())


def _rules_on_plugin_gpus(rules: list[TaintRule], api: MemoryApi) -> Iterator[tuple[TaintRule, str]]:
    """Yield each rule with each GPU of the device-plugin API that it selects, and so cannot taint."""
    for node in api.find(NODE):
        name, report = ref_of(node).name, read_report(node)
        for gpu in (it for it in (report.gpus if report else ()) if it.api is ServingApi.DEVICE_PLUGIN):
            for rule in rules:
                device = rule.device or gpu.name
                if gpu_name_of(device) == gpu.name and rule.selects((DRIVER_NAME, name, device)):
                    yield rule, f"{gpu.name} on {name}"
