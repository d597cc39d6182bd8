"""Whether each node with GPUs has an agent, and whether the cluster has heard from it."""

from collections import Counter
from collections.abc import Iterator

from core.fleet.checks.reported import REGISTRATION, gravity, reported
from core.fleet.findings import Finding, Outcome, Verdict, failure, judged, skipped, warning
from core.fleet.presence import (
    NODE_NOT_READY,
    absence,
    gpu_nodes,
    is_left_out,
    live_report,
    offers,
    reporting,
    serving,
)
from core.fleet.snapshot import DaemonSet, Fleet, Node
from core.fleet.wording import NO_REPORTS, nodes, tally
from core.problems import Code, Problem
from core.report import Door, NodeReport, Readiness

_NOT_INSTALLED = Problem(
    Code.NOT_INSTALLED,
    "The cluster has no gpudra DaemonSet, and no agent reports from any node",
    "Install the Helm chart, or check that the kubeconfig names the right cluster",
)


def check_installation(fleet: Fleet) -> Verdict:
    if fleet.daemon_sets:
        summary = "; ".join(
            f"DaemonSet {each.namespace}/{each.name} has {each.ready} of {each.wanted} pods ready"
            for each in fleet.daemon_sets
        )
        return judged(summary, *(_daemon_set_faults(fleet, each) for each in fleet.daemon_sets))
    if reporting(fleet) or any(node.pod for node in fleet.nodes):
        return judged("Agents run without a DaemonSet")
    return judged("Found no DaemonSet and no agent", [failure(_NOT_INSTALLED)])


def check_agents(fleet: Fleet) -> Verdict:
    with_gpus, served = len(gpu_nodes(fleet)), len(serving(fleet))
    summary = f"Running on {served} of {nodes(with_gpus)} with GPUs"
    if idle := len(reporting(fleet)) - served:
        summary += f", and idle on {idle} without"
    if left_out := sum(map(is_left_out, fleet.nodes)):
        summary += f"; disabled by label on {nodes(left_out)}"
    return judged(summary, *(_agent_faults(fleet, node) for node in fleet.nodes))


def check_versions(fleet: Fleet) -> Verdict:
    versions = {node.name: report.agent_version for node, report in reporting(fleet)}
    if not versions:
        return skipped("No agent reports")
    ((usual, _),) = Counter(versions.values()).most_common(1)
    odd = (warning(_mixed(version, usual), name) for name, version in versions.items() if version != usual)
    return judged(f"gpudra {tally(versions.values())}", odd)


def check_registration(fleet: Fleet) -> Verdict:
    if not (agents := serving(fleet)):
        return skipped(NO_REPORTS)
    if not (agents := [(node, report) for node, report in agents if not _excludes_every_card(report)]):
        return skipped("The config excludes every card")
    shown = sum(any(shows for _, shows in offers(fleet, node, report)) for node, report in agents)
    missing = (
        failure(problem, node.name) for node, report in agents for problem in unseen(fleet, node, report)
    )
    summary = f"The scheduler sees the cards of {shown} of {nodes(len(agents))}"
    verdict = judged(summary, reported(fleet, REGISTRATION), missing)
    if shown < len(agents) and verdict.outcome is Outcome.PASS:
        return Verdict(Outcome.WARN, f"{summary}; other checks say why the rest offer none")
    return verdict


def _excludes_every_card(report: NodeReport) -> bool:
    return bool(report.cards) and all(card.api is Door.NONE and not card.problem for card in report.cards)


def unseen(fleet: Fleet, node: Node, report: NodeReport) -> Iterator[Problem]:
    for what in (what for what, shows in offers(fleet, node, report) if not shows):
        yield Problem(
            Code.NOT_PUBLISHED,
            f"The agent offers cards, but they do not show as {what}",
            "If this lasts a minute, read the agent's log, and check that it has the kubelet's real folders",
        )


def _daemon_set_faults(fleet: Fleet, daemon_set: DaemonSet) -> Iterator[Finding]:
    name, namespace = daemon_set.name, daemon_set.namespace
    if not daemon_set.wanted:
        cause = f"DaemonSet {namespace}/{name} wants no pods, because no node suits it"
        remedy = "Loosen the chart's nodeSelector, affinity or tolerations, or label the nodes to match"
        others_run = any(other.wanted for other in fleet.daemon_sets)
        yield Finding(
            Outcome.WARN if others_run else Outcome.FAIL, Problem(Code.NO_NODE_SELECTED, cause, remedy)
        )
    elif daemon_set.scheduled < daemon_set.wanted:
        cause = f"DaemonSet {namespace}/{name} has made {daemon_set.scheduled} of {daemon_set.wanted} pods"
        remedy = f"Look for a quota or Pod Security refusal in `kubectl describe -n {namespace} ds/{name}`"
        yield failure(Problem(Code.AGENT_PODS_MISSING, cause, remedy))
    elif daemon_set.ready < daemon_set.wanted:
        # The check `agents` weighs each pod, and fails for those that deserve it.
        unready = daemon_set.wanted - daemon_set.ready
        cause = f"DaemonSet {namespace}/{name} waits for {unready} of its pods to be ready"
        remedy = "Unless they have only just started, the check `agents` names their nodes"
        yield warning(Problem(Code.AGENT_NOT_READY, cause, remedy))


def _agent_faults(fleet: Fleet, node: Node) -> Iterator[Finding]:
    report, missing = live_report(fleet, node), absence(fleet, node)
    if not node.ready and (missing or (report and report.readiness is not Readiness.IDLE)):
        # Nothing that is done to gpudra would help.
        yield warning(NODE_NOT_READY, node.name)
    elif missing:
        yield failure(missing, node.name)
    elif node.ready and report and node.pod and not node.pod.ready:
        yield _not_ready(node, report)


def _not_ready(node: Node, report: NodeReport) -> Finding:
    if report.readiness is Readiness.NOT_READY and report.problems:
        why = report.problems[0]
        remedy = f"Follow the remedy of {why.code}, which is given under its own check"
        problem = Problem(Code.AGENT_NOT_READY, f"The agent's pod is not Ready: {why.code}", remedy)
        return Finding(gravity(why, stops_service=True), problem, (node.name,))
    cause = "The agent's pod is not Ready, and its report does not say why"
    remedy = "Look at its readiness probe with `kubectl describe pod`"
    return failure(Problem(Code.AGENT_NOT_READY, cause, remedy), node.name)


def _mixed(version: str, usual: str) -> Problem:
    return Problem(
        Code.MIXED_VERSIONS,
        f"The agent is version {version}, while most are {usual}",
        "Let the upgrade finish; `kubectl rollout status` on the DaemonSet shows whether it is stuck",
    )
