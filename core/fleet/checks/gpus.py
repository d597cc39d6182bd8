"""The NVIDIA driver, the cards, who else serves them, and which config they are served by."""

from collections import Counter
from collections.abc import Iterator

from core.fleet.checks.reported import CARDS, CONFIG, CONFIG_SLIPS, DRIVER, PLUGINS, RUNTIME, reported
from core.fleet.findings import Finding, Verdict, failure, judged, skipped, warning
from core.fleet.presence import (
    gpu_nodes,
    gpu_resources,
    hardware_label,
    is_left_out,
    offered_resources,
    reporting,
    serving,
)
from core.fleet.snapshot import Fleet, Node
from core.fleet.wording import NO_REPORTS, nodes, tally
from core.node.config_choice import CONFIG_LABEL
from core.problems import Code, Problem
from core.report import NodeReport, Readiness


def check_driver(fleet: Fleet) -> Verdict:
    findings = [*reported(fleet, DRIVER), *_idle_though_labelled(fleet)]
    if not serving(fleet) and not findings:
        return skipped(NO_REPORTS)
    versions = (
        f"{report.driver_version or 'None'}{' (simulated)' * report.simulated}"
        for _, report in serving(fleet)
    )
    return judged(tally(versions) or "No agent has found one", findings)


def check_cards(fleet: Fleet) -> Verdict:
    cards = [card for _, report in serving(fleet) for card in report.cards]
    findings = list(reported(fleet, CARDS))
    if not cards and not findings:
        return skipped("No agent reports a card")
    withdrawn = [card.problem.code for card in cards if card.problem]
    for_the_host = sum(code in RUNTIME or code is Code.DRIVER_FILES_MISSING for code in withdrawn)
    summary = f"{len(cards) - len(withdrawn) + for_the_host} of {len(cards)} healthy"
    return judged(summary + f", {for_the_host} of them not on offer" * bool(for_the_host), findings)


def check_plugins(fleet: Fleet) -> Verdict:
    if not gpu_nodes(fleet):
        return skipped("No node is known to have GPUs")
    findings = [*reported(fleet, PLUGINS), *(each for node in fleet.nodes for each in _unaccounted(node))]
    shared = {name for finding in findings for name in finding.nodes}
    return judged(
        f"Another GPU plugin is on {nodes(len(shared))}" if shared else "No other GPU plugin seen", findings
    )


def check_config(fleet: Fleet) -> Verdict:
    if not (agents := serving(fleet)):
        return skipped(NO_REPORTS)
    summary = tally(report.config.in_force or "Built-in defaults" for _, report in agents)
    mislabelled = {node.name: problem for node, report in agents if (problem := _label_fault(node, report))}
    # The agent says the same of such a label, in its own words.
    others = (
        finding
        for finding in reported(fleet, CONFIG | CONFIG_SLIPS)
        if finding.problem.code is not Code.CONFIG_NOT_FOUND or finding.nodes[0] not in mislabelled
    )
    return judged(summary, (failure(problem, name) for name, problem in mislabelled.items()), others)


def _idle_though_labelled(fleet: Fleet) -> Iterator[Finding]:
    for node, report in reporting(fleet):
        if report.readiness is Readiness.IDLE and (label := hardware_label(node)):
            cause = f"The node has the label {label}, but its agent finds no NVIDIA card"
            remedy = "Look for the card with `lspci -d 10de:` on the node, or remove the label"
            yield warning(Problem(Code.NO_GPUS, cause, remedy), node.name)


def _unaccounted(node: Node) -> Iterator[Finding]:
    """The kubelet listens to whichever plugin registered a resource last, and tells neither."""
    if is_left_out(node):
        return
    ours = offered_resources(node.report) if node.report else Counter()
    for resource, count in gpu_resources(node).items():
        if count and count != ours[resource]:
            cause = (
                f"The node has {count} allocatable {resource}, while gpudra offers {ours[resource] or 'none'}"
            )
            remedy = (
                "If this lasts a minute, another device plugin serves it: drain the node, and remove that"
            )
            yield failure(Problem(Code.OTHER_PLUGIN_RESOURCE, cause, remedy), node.name)


def _label_fault(node: Node, report: NodeReport) -> Problem | None:
    wanted, available = node.labels.get(CONFIG_LABEL), report.config.available
    # An agent that is waiting for another plugin to go has not looked at its configs.
    has_looked = report.readiness is Readiness.READY or available or report.config.api_reason
    if not wanted or wanted in available or not has_looked:
        return None
    asks = f"The label {CONFIG_LABEL} asks for {wanted}"
    if available:
        cause = f"{asks}, but the agent's configs are {', '.join(available)}"
        return Problem(Code.CONFIG_NOT_FOUND, cause, "Correct the label, or add that config")
    remedy = "Give the chart its configs with the value config.map or config.name, or remove the label"
    return Problem(Code.NO_CONFIGS, f"{asks}, but the agent was given no configs", remedy)
