"""What came of a simulation, as JSON."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from adapters.k8s.api import CLAIM, EVENT, POD, Json, dig, ref_of
from adapters.k8s.claims import allocated_devices
from adapters.k8s.memory.control_plane import stored
from adapters.k8s.memory.kubelet import containers_of
from adapters.k8s.memory.recorded import RecordedHost, is_recorded
from adapters.k8s.memory.slips import slips
from adapters.k8s.memory.unmodelled import unmodelled
from adapters.k8s.requests import allocated_node
from adapters.k8s.wants import is_allocated
from core.immediate.claims import IMMEDIATE, MODE_ANNOTATION
from gpudra.cli.simulation_notes import replica_notes, rule_notes
from gpudra.embedded import EmbeddedCluster
from gpudra.embedded_node import EmbeddedNode

Report = dict[str, Any]

_NOT_MODELLED = ("CPU and memory", "volumes and ports", "quotas", "preemption", "pods that end")
_RECORDED = "No agent runs on the nodes of a real fleet, so their pods are placed, and taken to start"


def report_on(embedded: EmbeddedCluster, passed_over: Counter[str], more_notes: Sequence[str] = ()) -> Report:
    cluster, api = embedded.cluster, embedded.cluster.api
    notes = [*slips(api), *cluster.dropped_fields(), *unmodelled(api), *more_notes]
    notes += [*rule_notes(api), *replica_notes(api)]
    notes += [_RECORDED] * bool(cluster.recorded)
    if passed_over:
        kinds = ", ".join(f"{count} {kind}" for kind, count in sorted(passed_over.items()))
        notes.append(f"Passed over, as kinds that are not simulated: {kinds}")
    return {
        "kubeVersion": api.server_version(),
        "pods": [_pod(pod, cluster.gpus_seen(pod)) for pod in api.find(POD)],
        "claims": [_claim(claim) for claim in stored(api, CLAIM) if not is_recorded(claim)],
        "events": [_event(event) for event in api.find(EVENT)],
        "nodes": [
            *({"name": name, "gpus": _recorded_gpus(host)} for name, host in cluster.recorded.items()),
            *({"name": name, "gpus": list(_gpus(node))} for name, node in embedded.nodes.items()),
        ],
        "use": [
            {
                "offer": use.offer,
                "api": use.api,
                "total": use.total,
                "used": use.used,
                "stranded": use.stranded,
                "free": max(use.total - use.used, 0),
            }
            for use in cluster.use()
        ],
        "notes": notes,
        "notModelled": _NOT_MODELLED,
    }


def all_is_well(report: Report) -> bool:
    pods_run = all(pod["phase"] == "Running" for pod in report["pods"])
    return pods_run and all(claim["allocated"] for claim in report["claims"] if claim["immediate"])


def _pod(pod: Json, seen: dict[str, list[str]]) -> Report:
    status, ref = pod.get("status") or {}, ref_of(pod)
    owners = pod["metadata"].get("ownerReferences") or ()
    return {
        "namespace": ref.namespace,
        "name": ref.name,
        "owner": next((owner["name"] for owner in owners), None),
        "phase": status.get("phase", "Pending"),
        "node": pod["spec"].get("nodeName"),
        "reason": f"{status['reason']}: {status['message']}" if "reason" in status else None,
        "code": status.get("reason"),
        "containers": [{"name": c["name"], "gpus": seen.get(c["name"], [])} for c in containers_of(pod)],
    }


def _claim(claim: Json) -> Report:
    return {
        "namespace": claim["metadata"]["namespace"],
        "name": claim["metadata"]["name"],
        "immediate": dig(claim, "metadata", "annotations", MODE_ANNOTATION) == IMMEDIATE,
        "allocated": is_allocated(claim),
        "node": allocated_node(claim),
        "devices": [each.device for each in allocated_devices(claim)],
    }


def _event(event: Json) -> Report:
    subject = {name: dig(event, "involvedObject", name) for name in ("kind", "namespace", "name")}
    return {"type": event["type"], "reason": event["reason"], "message": event["message"], "object": subject}


def _gpus(node: EmbeddedNode) -> Iterator[Report]:
    cards = {card.hardware.uuid: card for card in node.machine.state().cards}
    for device in node.agent.stock.inventory.devices:
        card = cards[device.card.uuid]
        yield {
            "name": device.name,
            "index": device.card.index,
            "uuid": device.card.uuid,
            "productName": device.card.product_name,
            "timeSlice": card.settings.time_slice.value,
            "migInstances": [
                {"profile": each.placement.profile.name, "uuid": each.uuid} for each in card.mig_instances
            ],
        }


def _recorded_gpus(host: RecordedHost) -> list[Report]:
    gpus = ({"name": name, "uuid": uuid, "productName": kind} for name, (uuid, kind) in host.cards().items())
    return list({gpu["uuid"]: gpu for gpu in gpus}.values())
