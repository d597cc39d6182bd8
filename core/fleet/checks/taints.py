"""The DeviceTaintRules that bear on our devices."""

from collections import Counter

from core.devices import Feature, TaintRule
from core.fleet.findings import Finding, Verdict, judged, skipped, warning
from core.fleet.snapshot import Fleet, Node, Server
from core.fleet.taints import published_names, rules_on, rules_that_miss, taints_of
from core.fleet.wording import NO_DRA, counted, some_of
from core.problems import Code, Problem

_GATE_OFF = Problem(
    Code.DEVICE_TAINTED,
    "DeviceTaintRules select our devices, but have no effect while their feature gates are off",
    "Turn on DRADeviceTaints and, from Kubernetes 1.35, DRADeviceTaintRules; or use `gpudra cordon`",
)


def check_taints(fleet: Fleet, server: Server) -> Verdict:
    if not fleet.dra_version:
        return skipped(NO_DRA)
    if fleet.taint_rules is None:
        return judged("The cluster does not serve DeviceTaintRules")
    devices = Counter[TaintRule]()
    for node in fleet.nodes:
        for taint in taints_of(rules_on(fleet, node), published_names(fleet, node)):
            devices[taint.rule] += len(taint.devices)
    phrases = [f"{rule.name} puts {rule.taint} on {counted(n, 'device')}" for rule, n in devices.items()]
    summary = f"Rule {some_of(phrases)}" if phrases else "No DeviceTaintRule taints a device of ours"
    idle = [warning(_GATE_OFF)] if devices and server.has(Feature.TAINT_RULES) is False else []
    return judged(summary, idle, *(_rules_that_miss(fleet, node) for node in fleet.nodes))


def _rules_that_miss(fleet: Fleet, node: Node) -> list[Finding]:
    rules = rules_on(fleet, node)
    misses = rules_that_miss(rules, published_names(fleet, node)) if rules else ()
    return [warning(problem, node.name) for _, problem in misses]
