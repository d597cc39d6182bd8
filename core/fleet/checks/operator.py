"""The components of NVIDIA's GPU Operator that must not run beside an agent."""

from dataclasses import dataclass, replace

from core.fleet.checks.gpus import check_plugins
from core.fleet.findings import Finding, Outcome, Verdict, judged, skipped
from core.fleet.snapshot import Fleet, Node, Source
from core.fleet.wording import nodes
from core.problems import Code, Problem


@dataclass(frozen=True)
class _Component:
    name: str
    harm: str
    remedy: str
    serves_gpus: bool = False


def _turn_off(value: str) -> str:
    return f"Upgrade the Operator's chart with {value}.enabled=false"


_MIG_MANAGER = "nvidia-mig-manager"
# By the `app` label of their pods.
_COMPONENTS = {
    "nvidia-device-plugin-daemonset": _Component(
        "device plugin",
        "and both would hand out the same cards",
        f"{_turn_off('devicePlugin')}, once the node is drained",
        serves_gpus=True,
    ),
    "nvidia-dra-driver-kubelet-plugin": _Component(
        "DRA driver",
        "and both would hand out the same cards",
        "Drain the node and label it nvidia.com/gpu.deploy.dra-driver=false, or use a ClusterPolicy",
        serves_gpus=True,
    ),
    "nvidia-device-plugin-mps-control-daemon": _Component(
        "MPS control daemon", "which runs MPS daemons of its own", _turn_off("devicePlugin")
    ),
    "gpu-feature-discovery": _Component(
        "GPU Feature Discovery", "whose labels it replaces with its own", _turn_off("gfd")
    ),
    _MIG_MANAGER: _Component(
        "MIG manager",
        "and would undo the partitions that are made on demand",
        f"{_turn_off('migManager')}, or label the node nvidia.com/gpu.deploy.mig-manager=false",
    ),
}
OPERATOR_APPS = tuple(_COMPONENTS)


def has_operator(node: Node) -> bool:
    """The Operator places each of its pods by one of these labels."""
    return any(label.startswith("nvidia.com/gpu.deploy.") for label in node.labels)


def check_operator(fleet: Fleet) -> Verdict:
    if not (managed := [node for node in fleet.nodes if has_operator(node)]):
        return judged("No node has the GPU Operator's labels")
    if Source.OPERATOR_PODS in fleet.forbidden:
        return skipped(f"Needs permission to list {Source.PODS} in the whole cluster")
    findings = (_finding(it, node) for node in managed for it in _rivals(fleet, node))
    return judged(f"The GPU Operator manages {nodes(len(managed))}", findings)


def check_plugins_but_the_operators(fleet: Fleet) -> Verdict:
    """The `plugins` check, without the nodes on which `operator` names the plugin and its remedy."""
    others = [node for node in fleet.nodes if not any(it.serves_gpus for it in _rivals(fleet, node))]
    verdict, left_out = check_plugins(replace(fleet, nodes=tuple(others))), len(fleet.nodes) - len(others)
    if left_out and not verdict.findings:
        return skipped(f"The GPU Operator's plugin is on {nodes(left_out)}: see the check named operator")
    return verdict


def _rivals(fleet: Fleet, node: Node) -> list[_Component]:
    if not (node.pod or node.report):
        return []
    # Partitions that an administrator lays out are still the MIG manager's to make.
    on_demand = node.report and any(card.on_demand for card in node.report.cards)
    running = fleet.operator_apps.get(node.name, ())
    return [it for app, it in _COMPONENTS.items() if app in running and (on_demand or app != _MIG_MANAGER)]


def _finding(component: _Component, node: Node) -> Finding:
    cause = f"The GPU Operator's {component.name} runs beside gpudra's agent, {component.harm}"
    problem = Problem(Code.OPERATOR_COMPONENT_RUNNING, cause, component.remedy)
    return Finding(Outcome.FAIL if component.serves_gpus else Outcome.WARN, problem, (node.name,))
