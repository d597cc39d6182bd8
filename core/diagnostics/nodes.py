"""Interprets a node of a snapshot: whether it has GPUs, whether its agent runs, and what rules taint.

A report has no heartbeat, and an agent need not run in a pod. So a report is trusted unless the agent's pod
has stopped, or there is no pod and the cluster shows none of the GPUs that the report claims to offer.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from core.diagnostics.snapshot import AgentPod, FleetSnapshot, NodeSnapshot, SnapshotListKind
from core.errors import Code, Problem
from core.model.config import ServingApi, Sharing
from core.model.node_status import GpuReport, NodeReport, PartitionReport, Readiness
from core.model.resource_slice import DRIVER_NAME, TaintRule, gpu_name_of, replica_name, without_replica
from core.model.resources import is_gpu_resource
from core.node.config_manager import CONFIG_LABEL

_AGENT_LABEL = "gpudra.dev/agent"
_GPU_LABELS = {
    "nvidia.com/gpu.present": "true",
    "feature.node.kubernetes.io/pci-10de.present": "true",
    "feature.node.kubernetes.io/pci-0300_10de.present": "true",
    "feature.node.kubernetes.io/pci-0302_10de.present": "true",
    "feature.node.kubernetes.io/cpu-model.vendor_id": "NVIDIA",
}

NODE_NOT_READY = Problem(
    Code.NODE_NOT_READY,
    "The node is not Ready, so its agent's report may be out of date",
    "Look at its conditions with `kubectl describe node`",
)


def hardware_label(node: NodeSnapshot) -> str | None:
    """Return a label that says that the node has an NVIDIA GPU, if there is one."""
    return next((name for name, value in _GPU_LABELS.items() if node.labels.get(name) == value), None)


def gpu_resources(node: NodeSnapshot) -> dict[str, int]:
    return {name: count for name, count in node.resources.items() if is_gpu_resource(name)}


def is_agent_disabled(node: NodeSnapshot) -> bool:
    """Return whether the node has no agent because a label tells the chart to keep it off."""
    return _is_labelled_disabled(node) and not node.report


def disabled_agent(node: NodeSnapshot) -> Problem | None:
    """Return the problem of a node with GPUs whose agent is kept off by the label, which may be forgotten."""
    if not (_is_labelled_disabled(node) and (sign := sign_of_gpus(node) or _sign_without_report(node))):
        return None
    return Problem(
        Code.AGENT_DISABLED,
        f"The label {_AGENT_LABEL}=disabled keeps the agent off the node, which has {sign}",
        "Remove the label, unless the NVIDIA driver is being replaced or another plugin serves the node",
    )


def _is_labelled_disabled(node: NodeSnapshot) -> bool:
    return node.labels.get(_AGENT_LABEL) == "disabled" and not node.pod


def sign_of_gpus(node: NodeSnapshot) -> str | None:
    """Return the evidence that the node has GPUs, in words that follow "the node has".

    An agent that found no GPU outweighs any label.
    """
    if node.report:
        return None if node.report.readiness is Readiness.IDLE else "an agent's report"
    return None if is_agent_disabled(node) else _sign_without_report(node)


def _sign_without_report(node: NodeSnapshot) -> str | None:
    if label := hardware_label(node):
        return f"the label {label}"
    if CONFIG_LABEL in node.labels:
        return f"the label {CONFIG_LABEL}"
    if resources := gpu_resources(node):
        return f"the resource {min(resources)}"
    return f"ResourceSlices of {DRIVER_NAME}" if node.published else None


def gpu_nodes(fleet: FleetSnapshot) -> list[NodeSnapshot]:
    return [node for node in fleet.nodes if sign_of_gpus(node)]


def live_report(fleet: FleetSnapshot, node: NodeSnapshot) -> NodeReport | None:
    """Return the node's report, unless the agent that wrote it seems to be gone."""
    if node.pod:
        return None if node.pod.stopped_by else node.report
    return None if _is_report_stale(fleet, node) else node.report


def reporting_nodes(fleet: FleetSnapshot) -> list[tuple[NodeSnapshot, NodeReport]]:
    return [(node, report) for node in fleet.nodes if (report := live_report(fleet, node))]


def serving_nodes(fleet: FleetSnapshot) -> list[tuple[NodeSnapshot, NodeReport]]:
    """Return the nodes with a live report whose agent is not idle."""
    return [
        (node, report) for node, report in reporting_nodes(fleet) if report.readiness is not Readiness.IDLE
    ]


def serving_apis(fleet: FleetSnapshot) -> set[ServingApi]:
    return {gpu.api for _, report in reporting_nodes(fleet) for gpu in report.gpus} - {ServingApi.NONE}


def plugin_devices(report: NodeReport) -> Iterator[tuple[GpuReport, GpuReport | PartitionReport]]:
    """Yield each GPU or partition that is served through the device-plugin API, after its GPU."""
    for gpu in (gpu for gpu in report.gpus if gpu.api is ServingApi.DEVICE_PLUGIN):
        yield gpu, gpu
        yield from ((gpu, partition) for partition in gpu.partitions)


def _offered_by_dra(report: NodeReport) -> list[GpuReport]:
    return [gpu for gpu in report.gpus if gpu.api is ServingApi.DRA and not gpu.problem]


def offered_resources(report: NodeReport) -> Counter[str]:
    """Return how much of each resource the device-plugin API should have made allocatable."""
    offered = Counter[str]()
    for gpu, device in plugin_devices(report):
        if device.resource and not (gpu.problem or device.problem):
            offered[device.resource] += device.replicas
    return offered


def expected_offers(
    fleet: FleetSnapshot, node: NodeSnapshot, report: NodeReport
) -> Iterator[tuple[str, bool]]:
    """Yield each place in the cluster where the report's GPUs should show, and whether they do."""
    if report.readiness is not Readiness.READY:
        return
    if _offered_by_dra(report) and SnapshotListKind.SLICES not in fleet.forbidden:
        yield "a ResourceSlice", bool(node.published)
    for resource in offered_resources(report):
        yield f"allocatable {resource}", bool(node.resources.get(resource))


def missing_agent(fleet: FleetSnapshot, node: NodeSnapshot) -> Problem | None:
    """Return why a node that should have an agent has no live report, or None if all is well."""
    if live_report(fleet, node):
        return None
    if node.pod:
        return _pod_without_report(node.pod)
    sign = sign_of_gpus(node)
    if node.report:
        sign = "an old report, whose GPUs are no longer offered"
    if not sign:
        return None
    remedy = (
        "Make the chart's nodeSelector, affinity and tolerations cover the node, or start `gpudra run` on it"
    )
    if not node.report and (node.published or any(gpu_resources(node).values())):
        remedy += f"; if one of NVIDIA's plugins is meant to serve it, label it {_AGENT_LABEL}=disabled"
    return Problem(Code.NO_AGENT, f"No agent runs on the node, which has {sign}", remedy)


def _is_report_stale(fleet: FleetSnapshot, node: NodeSnapshot) -> bool:
    shown = [shows for _, shows in expected_offers(fleet, node, node.report)] if node.report else []
    return bool(shown) and not any(shown) and SnapshotListKind.PODS not in fleet.forbidden


def _pod_without_report(pod: AgentPod) -> Problem:
    # The pod's name is left out, so that similar nodes share one problem.
    find_it = f"`kubectl get pods -n {pod.namespace} -o wide` names the pod"
    if pod.stopped_by:
        cause = f"The agent's pod is not running: {pod.stopped_by}"
        return Problem(Code.AGENT_NOT_RUNNING, cause, f"Read its events and its last log; {find_it}")
    cause = "The agent's pod is running, but has left no report that can be read on its Node"
    remedy = f"Unless it has only just started, look in its log for a missing permission; {find_it}"
    return Problem(Code.AGENT_SILENT, cause, remedy)


@dataclass(frozen=True)
class RuleTaint:
    """The effect of one DeviceTaintRule on one node. The scheduler matches a device's name exactly."""

    rule: TaintRule
    devices: tuple[str, ...]
    """These are the published devices that the rule selects."""


def published_names(fleet: FleetSnapshot, node: NodeSnapshot) -> Sequence[str]:
    """Return the names in the node's slices or, if those may not be read, those that its report implies."""
    if SnapshotListKind.SLICES not in fleet.forbidden or not node.report:
        return node.slices.names
    gpus = _offered_by_dra(node.report)
    return [name for gpu in gpus for device in gpu.partitions or (gpu,) for name in _implied_names(device)]


def _implied_names(device: GpuReport | PartitionReport) -> list[str]:
    if device.sharing == Sharing.MEMORY.value or device.replicas == 1:
        return [device.name]
    return [replica_name(device.name, number) for number in range(device.replicas)]


def rules_on(fleet: FleetSnapshot, node: NodeSnapshot) -> list[TaintRule]:
    """Return the rules that select the node's pool, whichever device they name."""
    return [it for it in fleet.taint_rules or () if it.selects((DRIVER_NAME, node.name, it.device or ""))]


def taints_of(rules: Sequence[TaintRule], names: Sequence[str]) -> tuple[RuleTaint, ...]:
    """Return what the rules of one pool do to these devices of it."""
    found = (RuleTaint(rule, tuple(it for it in names if rule.device in (None, it))) for rule in rules)
    return tuple(taint for taint in found if taint.devices)


def rules_that_miss(rules: Sequence[TaintRule], names: Sequence[str]) -> Iterator[tuple[TaintRule, Problem]]:
    """Yield each rule of one pool that names a GPU, and leaves its replicas or partitions untainted."""
    for rule in (rule for rule in rules if rule.device and rule.taint.blocks_scheduling):
        # Other rules may make up for this one.
        alike = {other.device for other in rules if other.taint.effect == rule.taint.effect}
        parts = (it for it in names if rule.device in (gpu_name_of(it), without_replica(it)))
        if None not in alike and (missed := [it for it in parts if it not in alike]):
            cause = (
                f"Rule {rule.name} names {rule.device}, and so has no effect on the replicas or partitions "
                f"that it is published as, such as {missed[0]}"
            )
            remedy = (
                "Withdraw the GPU with `gpudra cordon`, write a rule for each of those devices, "
                "or leave `device` out to taint the whole node"
            )
            yield rule, Problem(Code.DEVICE_TAINTED, cause, remedy)


def barred_devices(taints: Collection[RuleTaint]) -> set[str]:
    """Return the devices that only a claim with a toleration can have."""
    return {name for taint in taints if taint.rule.taint.blocks_scheduling for name in taint.devices}
