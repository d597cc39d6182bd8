"""Rehearses a change of config on a copied fleet, by giving its GPU nodes simulated hardware and agents."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from adapters.k8s.api import NODE, POD, SLICE, Json, dig, ref_of
from adapters.k8s.codecs.claims import claims_used
from adapters.k8s.codecs.health_overrides import cordon_key
from adapters.k8s.codecs.node_annotations import RECORD_ANNOTATIONS, read_report, report_annotations
from adapters.k8s.codecs.pods import decode_node_info, pod_extended_resources
from adapters.k8s.codecs.resource_slices import pools_by_node
from adapters.k8s.memory.api_server import merge
from adapters.k8s.memory.restarts import PodRestarter, StoppedPod
from core.errors import BadInput
from core.model.mig_config import LAYOUT_STATE_LABEL
from core.model.node_status import Readiness
from core.model.resources import is_gpu_resource
from core.text import counted, some_of
from gpudra.settings import Settings
from gpudra.simulation.cluster import EmbeddedCluster
from gpudra.simulation.copied_hardware import CopiedHardware, hardware_of, has_gpus
from gpudra.simulation.fleet import FleetCopy
from gpudra.simulation.outcomes import Outcome, PodOutcome, outcome_of

# The agent writes these from its config. It leaves alone the other labels of GPU Feature Discovery.
_FROM_CONFIG = re.compile(
    r"nvidia\.com/(gpu\.(product|count|memory|replicas|sharing-strategy|multiprocessors|(slices|engines)\..+)"
    r"|mig-[0-9]+g\..+|mig\.strategy|mps\.capable)"
)


@dataclass(frozen=True)
class RehearsalPlan:
    copy: FleetCopy
    """Its nodes that will be rebuilt have lost what their agents and plugins wrote."""
    hardware: Mapping[str, CopiedHardware]
    not_rebuilt: Mapping[str, str]
    """This says why each of the other nodes that have GPUs is left as it was."""


@dataclass(frozen=True)
class Rehearsal:
    rebuilt: Sequence[str]
    not_rebuilt: Mapping[str, str]
    pods: Sequence[PodOutcome]
    notes: Sequence[str]
    has_added_nodes: bool
    """The config may then be meant for those alone, so a node that was not rebuilt is no failure."""


def plan_rehearsal(copy: FleetCopy) -> RehearsalPlan:
    pools = pools_by_node({ref_of(body).name: body for kind, body in copy.objects if kind is SLICE}.values())
    bodies = {ref_of(body).name: body for kind, body in copy.objects if kind is NODE}
    nodes = (decode_node_info(body, pools.get(name, ()), {}) for name, body in bodies.items())
    hardware, not_rebuilt = {}, {}
    for node in filter(has_gpus, nodes):
        try:
            hardware[node.name] = hardware_of(node)
            bodies[node.name] = _before_agent(bodies[node.name], hardware[node.name])
        except BadInput as error:
            not_rebuilt[node.name] = error.problem.cause
    objects = [(kind, bodies[ref_of(body).name] if kind is NODE else body) for kind, body in copy.objects]
    return RehearsalPlan(replace(copy, objects=objects), hardware, not_rebuilt)


def rehearse(
    plan: RehearsalPlan, embedded: EmbeddedCluster, restarter: PodRestarter, settings: Settings
) -> Rehearsal:
    """Stop the pods that hold GPUs, start the agents, and start those pods again."""
    has_added_nodes = bool(embedded.nodes)
    stopped = restarter.stop(plan.hardware, _holds_devices)
    unknown = dict(restarter.free_claims(plan.hardware))
    for name, hardware in plan.hardware.items():
        embedded.rebuild_node(replace(settings, node_name=name), hardware.gpus, hardware.driver_version)
    embedded.settle()
    pods = _start_again(stopped, embedded, restarter)
    pods += (PodOutcome(pod, node, Outcome.UNKNOWN) for pod, node in unknown.items())
    return Rehearsal(
        list(plan.hardware), plan.not_rebuilt, pods, list(_notes(plan, embedded)), has_added_nodes
    )


def _start_again(
    pods: Sequence[StoppedPod], embedded: EmbeddedCluster, restarter: PodRestarter
) -> list[PodOutcome]:
    api, refs = embedded.cluster.api, [restarter.start(pod, on_own_node=True) for pod in pods]
    embedded.settle()
    for position, (pod, ref) in enumerate(zip(pods, refs, strict=True)):
        if not (pod.is_tied_to_node or dig(api.lookup(POD, ref.name, ref.namespace), "spec", "nodeName")):
            refs[position] = restarter.start(restarter.withdraw(ref, pod.node))
    embedded.settle()
    return [outcome_of(ref, pod.node, api) for pod, ref in zip(pods, refs, strict=True)]


def _holds_devices(pod: Json) -> bool:
    return bool(claims_used(pod)) or any(map(is_gpu_resource, pod_extended_resources(pod)))


def _before_agent(node: Json, hardware: CopiedHardware) -> Json:
    """Return the Node as a new agent would find it. A GPU that was withdrawn is cordoned."""
    labels = [*filter(_FROM_CONFIG.fullmatch, node["metadata"].get("labels") or ()), LAYOUT_STATE_LABEL]
    annotations = report_annotations(None) | dict.fromkeys(RECORD_ANNOTATIONS)
    annotations |= {
        cordon_key(gpu): f"{fault.code} on the real node" for gpu, fault in hardware.faults.items()
    }
    status = {
        part: dict.fromkeys(filter(is_gpu_resource, dig(node, "status", part) or ()))
        for part in ("capacity", "allocatable")
    }
    changed: Json = merge(
        node, {"metadata": {"labels": dict.fromkeys(labels), "annotations": annotations}, "status": status}
    )
    return changed


def _notes(plan: RehearsalPlan, embedded: EmbeddedCluster) -> Iterator[str]:
    if plan.hardware:
        yield (
            "Simulated GPUs and agents stand in for those of "
            f"{counted(len(plan.hardware), 'copied node')}. The agents have only this command's flags, and "
            "not the fleet's present config. Every pod that holds their GPUs is assumed to be started again, "
            "on its own node if it fits there"
        )
    if faulty := [f"{gpu} on {name}" for name, it in plan.hardware.items() for gpu in it.faults]:
        yield f"These GPUs are withdrawn on the real nodes, and are cordoned here: {some_of(faulty)}"
    reports = {name: read_report(embedded.cluster.api.get(NODE, name)) for name in plan.hardware}
    not_ready = {name: it for name, it in reports.items() if it and it.readiness is Readiness.NOT_READY}
    if problems := [problem for report in not_ready.values() for problem in report.problems]:
        yield f"The agent would not be ready on {some_of(list(not_ready))}: {problems[0].cause}"
