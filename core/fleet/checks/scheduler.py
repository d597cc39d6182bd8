"""The known faults of the cluster's scheduler, whose release is taken to be the API server's."""

from collections.abc import Callable, Iterator
from functools import partial

from core import releases
from core.explain.wording import release_name
from core.fleet.findings import Finding, Outcome, Verdict, judged, skipped, unknown
from core.fleet.snapshot import Fleet, Node, Server
from core.fleet.taints import rules_on, taints_of
from core.fleet.wording import NO_DRA, counted
from core.problems import Code, Problem
from core.releases import FIRST_WITH_DRA, GATES, NEWEST, SCHEDULER_FAULTS, Release, SchedulerFault, release


def check_scheduler(fleet: Fleet, server: Server) -> Verdict:
    if not fleet.dra_version:
        return skipped(NO_DRA)
    if (version := release(server.version)) < FIRST_WITH_DRA:
        cause = f"The API server gives its version as {server.version}, which names no release with DRA"
        remedy = "Find the scheduler's release, and look its faults up in docs/reference/kubernetes.md"
        return judged("Its release is not known", [unknown(Problem(Code.SCHEDULER_FAULT, cause, remedy))])
    found = (list(_findings(fault, fleet, server, version)) for fault in SCHEDULER_FAULTS)
    touching = [findings for findings in found if findings]
    summary = (
        f"{release_name(version)} has {counted(len(touching), 'known fault')} that can touch this cluster"
    )
    if version[:2] > NEWEST[:2]:
        summary += f", but this gpudra knows no release after {release_name(NEWEST[:2])}"
    return judged(summary, *touching)


def _findings(fault: SchedulerFault, fleet: Fleet, server: Server, version: Release) -> Iterator[Finding]:
    is_on = server.has(fault.needs) if fault.needs else True
    if not (mended := fault.mended_in(version)) or is_on is False:
        return
    outcome, condition = Outcome.WARN, "The"
    if fault.needs and is_on is None:
        condition = f"If {GATES[fault.needs].name} is on, the"
        outcome = Outcome.WARN if version >= GATES[fault.needs].on_from else Outcome.UNKNOWN
    for node in fleet.nodes:
        if node.slices.names and (advice := _ADVICE[fault](fleet, node)):
            remedy = f"Upgrade the control plane to {release_name(mended)} or newer; {advice}"
            problem = Problem(Code.SCHEDULER_FAULT, f"{condition} scheduler {fault.what}", remedy)
            yield Finding(outcome, problem, (node.name,))


def _if_devices(least: int, advice: str, _: Fleet, node: Node) -> str | None:
    return advice if len(node.slices.names) >= least else None


def _crash_on_all(_: Fleet, node: Node) -> str | None:
    if node.slices.has_counters:
        return "until then any claim can crash it, so upgrade gpudra, which publishes no counters there"
    if node.report and any(card.on_demand for card in node.report.cards):
        return "until then no counters are published, and `mig: dynamic` offers a fixed set of partitions"
    return None


def _counters_stay_charged(_: Fleet, node: Node) -> str | None:
    advice = "until then a claim for partitions may wait if it has constraints, or if a device is tainted"
    return advice if node.slices.has_counters else None


def _tolerations_dropped(fleet: Fleet, node: Node) -> str | None:
    taints = taints_of(rules_on(fleet, node), node.slices.names)
    evicts = any(it.rule.taint.effect == "NoExecute" for it in taints)
    return "until then use the effect NoSchedule in DeviceTaintRules" if evicts else None


def _empty_resource(fleet: Fleet, node: Node) -> str | None:
    if not any(node.resources.get(it.extended_resource or "") == 0 for it in fleet.classes):
        return None
    return (
        "or drain the node, delete the kubelet's device-plugins/kubelet_internal_checkpoint, restart the "
        "kubelet, and only then remove the resource from the Node's status"
    )


# Given a node that publishes devices, each returns how the remedy goes on, or None if the node is spared.
_ADVICE: dict[SchedulerFault, Callable[[Fleet, Node], str | None]] = {
    releases.WRONG_DEVICE_CHECKED: partial(
        _if_devices, 1, "until then placeholders keep gpudra's slices safe, but not those of other drivers"
    ),
    releases.DEVICE_GIVEN_TWICE: partial(
        _if_devices, 1, "until then the agent refuses the second pod, which waits for the first to end"
    ),
    releases.CRASH_ON_ALL: _crash_on_all,
    releases.COUNTERS_STAY_CHARGED: _counters_stay_charged,
    releases.CRASH_ON_TAINT_RULES: partial(_if_devices, 1, "until then use `gpudra cordon`, and no rules"),
    releases.TOLERATIONS_DROPPED: _tolerations_dropped,
    releases.DISTINCT_IGNORED: partial(_if_devices, 2, "until then do not rely on that constraint"),
    releases.DISTINCT_FORGETS: partial(
        _if_devices, 3, "until then give each device under that constraint a request of its own"
    ),
    releases.EMPTY_RESOURCE_HIDES_DRA: _empty_resource,
    releases.SIXTEEN_DEVICES_AT_MOST: partial(_if_devices, 17, "until then ask for more in two claims"),
}
