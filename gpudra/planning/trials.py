"""Simulates the manifests on one fleet, with the real agents: as they are written, or steered."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from adapters.k8s.api import CLAIM, DAEMON_SET, POD, Json, dig, ref_of
from adapters.k8s.codecs.pod_rules import REQUIRED_AFFINITY
from adapters.k8s.codecs.pods import is_allocated
from adapters.k8s.memory.api_server import MemoryApi, merge
from adapters.k8s.memory.workloads import WORKLOADS
from adapters.k8s.operators.objects import group_of
from core.errors import Problem
from core.model.document import Document
from core.model.immediate_claim import MODE_ANNOTATION
from core.model.mig_config import LayoutState
from core.planning.purchase.model import NodeCounts
from core.scheduling.filter.requirements import NODE_NAME, NodeInfo
from gpudra.planning.setup import Setup
from gpudra.planning.units import Unit, is_daemon, is_holder, status_problem, workload_of
from gpudra.simulation.cluster import EmbeddedCluster

_MAKE_PODS = {(kind.group, kind.name) for kind in (POD, *WORKLOADS) if kind is not DAEMON_SET}


@dataclass(frozen=True)
class Failure:
    subject: str
    problem: Problem
    unit: Unit | None = None
    """It is None for what belongs to a node: a daemon, or its MIG layout."""
    node_type: str | None = None
    """This is the type of the node that it was given, if it got one."""


@dataclass(frozen=True)
class Trial:
    embedded: EmbeddedCluster
    node_types: Mapping[str, str]
    """This has the type of each node."""
    failures: Sequence[Failure]


class _FleetFull(Exception):
    pass


def as_written(setup: Setup, nodes: NodeCounts, units: Iterable[Unit]) -> Trial:
    """Do what `gpudra simulate` does. Of the pods, only these units and the daemons have to run."""
    embedded = setup.new_cluster(nodes)
    embedded.apply(setup.manifests)
    return _trial(embedded, _node_types(setup, nodes, embedded), units)


def as_written_unless_full(
    setup: Setup, nodes: NodeCounts, units: Iterable[Unit], devices: Mapping[str, int]
) -> Trial | None:
    """Do the same, but return None as soon as a pod finds no node. The caller must know that to be final.

    It is not while an agent has yet to publish its `devices`, which are counted by type.
    """
    embedded = setup.new_cluster(nodes)
    node_types = _node_types(setup, nodes, embedded)

    def on_pod(_old: Json | None, pod: Json | None) -> None:
        if dig(pod, "status", "reason") and not dig(pod, "spec", "nodeName"):
            node_infos = embedded.cluster.scheduler.node_infos()
            if all(device_count(node_infos[name]) == devices[it] for name, it in node_types.items()):
                raise _FleetFull

    embedded.cluster.api.observe(POD, on_pod)
    try:
        embedded.apply(setup.manifests)
    except _FleetFull:
        return None
    return _trial(embedded, node_types, units)


def device_count(node_info: NodeInfo) -> int:
    return sum(len(pool.devices) for pool in node_info.pools) + sum(node_info.allocatable.values())


def steered(setup: Setup, nodes: NodeCounts, steps: Sequence[tuple[Unit, int | None]]) -> Trial:
    """Create the daemons, and then the units' pods in this order, each for the node at its position, if any.

    The scheduler still checks each pod and chooses its devices. It also allocates the immediate claims.
    """
    embedded = setup.new_cluster(nodes)
    node_types = _node_types(setup, nodes, embedded)
    embedded.cluster.apply(_not_immediate(it) for it in setup.manifests if not _makes_pods(it))
    embedded.cluster.create_pods()
    names = list(node_types)
    for unit, position in steps:
        for pod in unit.pods:
            embedded.cluster.api.create(POD, _steered_pod(pod, None if position is None else names[position]))
    embedded.settle()
    return _trial(embedded, node_types, (unit for unit, _ in steps))


def _node_types(setup: Setup, nodes: NodeCounts, embedded: EmbeddedCluster) -> dict[str, str]:
    in_order = (name for name in setup.catalog.types for _ in range(nodes[name]))
    return dict(zip(embedded.nodes, in_order, strict=True))


def _makes_pods(document: Document) -> bool:
    return (group_of(document.data), document.data["kind"]) in _MAKE_PODS


def _not_immediate(document: Document) -> Document:
    if not dig(document.data, "metadata", "annotations", MODE_ANNOTATION):
        return document
    return replace(
        document, data=merge(document.data, {"metadata": {"annotations": {MODE_ANNOTATION: None}}})
    )


def _steered_pod(pod: Json, node: str | None) -> Json:
    """Return the pod without its owner and its status and, given a node, with an affinity for only that."""
    metadata = {
        key: pod["metadata"][key]
        for key in ("name", "namespace", "labels", "annotations")
        if key in pod["metadata"]
    }
    spec = pod["spec"]
    if node:
        only = {"key": NODE_NAME, "operator": "In", "values": [node]}
        terms = dig(spec, "affinity", "nodeAffinity", REQUIRED_AFFINITY, "nodeSelectorTerms")
        terms = [
            {**it, "matchFields": [only, *(it.get("matchFields") or ())]} for it in filter(None, terms or ())
        ]
        required = {"nodeSelectorTerms": terms or [{"matchFields": [only]}]}
        spec = {
            **spec,
            "affinity": merge(spec.get("affinity"), {"nodeAffinity": {REQUIRED_AFFINITY: required}}),
        }
    return {"apiVersion": "v1", "kind": POD.name, "metadata": metadata, "spec": spec}


def _trial(embedded: EmbeddedCluster, node_types: Mapping[str, str], units: Iterable[Unit]) -> Trial:
    api = embedded.cluster.api
    wanted = [(pod, None) for pod in api.find(POD) if is_daemon(pod)] + [
        (pod, unit) for unit in units for pod in unit.pods
    ]
    failures = [it for pod, unit in wanted if (it := _failure(pod, unit, api, node_types))]
    for name, node_info in embedded.cluster.scheduler.node_infos().items():
        layout = node_info.report and node_info.report.layout
        if layout and layout.problem and layout.state != LayoutState.SUCCESS:
            failures.append(Failure(f"The MIG layout of {name}", layout.problem, None, node_types[name]))
    return Trial(embedded, node_types, failures)


def _failure(
    wanted: Json, unit: Unit | None, api: MemoryApi, node_types: Mapping[str, str]
) -> Failure | None:
    ref = ref_of(wanted)
    pod = api.lookup(POD, ref.name, ref.namespace) or {}
    if dig(pod, "status", "phase") == "Running":
        return None
    subject = f"Pod {ref}"
    if is_holder(wanted):
        subject = f"Claim {ref.namespace}/{workload_of(wanted)[2]}"
        if is_allocated(api.lookup(CLAIM, workload_of(wanted)[2], ref.namespace) or {}):
            return None
    return Failure(subject, status_problem(pod), unit, node_types.get(dig(pod, "spec", "nodeName")))
