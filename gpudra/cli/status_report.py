"""The fleet's status as JSON. docs/guides/operating.md lists the keys, and scripts rely on them."""

from collections import Counter
from typing import Any

from core.fleet.card_status import CardStatus, PartitionStatus, Use
from core.fleet.snapshot import Fleet
from core.fleet.status import NodeStatus, State, fleet_status
from core.holders import Holder
from core.report import ConfigReport, RuntimeReport
from gpudra.cli.output import problem_json

Report = dict[str, Any]


def report_on(fleet: Fleet) -> Report:
    nodes = fleet_status(fleet)
    return {
        "nodes": [_node(node) for node in nodes],
        "totals": _totals(nodes),
        "forbidden": [
            {"resource": source, **problem_json(problem)} for source, problem in fleet.forbidden.items()
        ],
    }


def _node(node: NodeStatus) -> Report:
    report = node.report
    return {
        "name": node.name,
        "state": node.state,
        "agentVersion": report and report.agent_version,
        "driverVersion": report and report.driver_version,
        "simulated": bool(report and report.simulated),
        "config": report and _config(report.config),
        "runtime": report and report.runtime and _runtime(report.runtime),
        "gpus": [_card(card) for card in node.cards],
        "strandedHolders": [_holder(holder) for holder in node.stranded],
        "problems": [problem_json(problem) for problem in node.problems],
    }


def _config(config: ConfigReport) -> Report:
    return {
        "inForce": config.in_force,
        "available": config.available,
        "outcome": config.outcome,
        "apiReason": config.api_reason,
    }


def _runtime(runtime: RuntimeReport) -> Report:
    return {
        "name": runtime.name or None,
        "listStrategies": runtime.list_strategies,
        "listReason": runtime.list_reason,
        "unknown": runtime.unknown and problem_json(runtime.unknown),
    }


def _card(status: CardStatus) -> Report:
    card = status.card
    return {
        "name": card.name,
        "index": card.index,
        "uuid": card.uuid,
        "productName": card.product_name,
        "memoryBytes": card.memory_bytes,
        "api": card.api,
        "resource": card.resource,
        **_use_of(status.use),
        "problem": card.problem and problem_json(card.problem),
        "monitored": card.monitored,
        "tainted": status.tainted,
        "onDemand": card.on_demand,
        "memorySlices": max((profile.memory_slices for profile in card.profiles), default=None),
        "partitions": list(map(_partition, status.partitions)),
    }


def _partition(status: PartitionStatus) -> Report:
    partition = status.partition
    return {
        "name": partition.name,
        "profile": partition.profile,
        "uuid": partition.uuid or None,
        "start": partition.slices.start,
        "size": len(partition.slices),
        "memoryBytes": status.use.memory_bytes,
        "resource": partition.resource,
        **_use_of(status.use),
        "problem": partition.problem and problem_json(partition.problem),
    }


def _use_of(use: Use) -> Report:
    return {
        "sharing": use.sharing,
        "replicas": use.replicas,
        "offered": use.offered,
        "held": use.held,
        "free": use.free,
        "holders": [_holder(holder) for holder in use.holders],
        "taints": [
            {
                "rule": it.rule.name,
                "key": it.rule.taint.key,
                "value": it.rule.taint.value,
                "effect": it.rule.taint.effect,
                "devices": it.devices,
            }
            for it in use.taints
        ],
    }


def _holder(holder: Holder) -> Report:
    return {
        "claim": holder.claim and str(holder.claim),
        "pods": tuple(map(str, holder.pods)),
        "shares": holder.shares,
        "adminAccess": holder.admin_access,
        "memoryBytes": holder.memory_bytes or None,
        "resource": next(iter(holder.resources), None),
        "podGroups": tuple(map(str, holder.pod_groups)),
    }


def _totals(nodes: list[NodeStatus]) -> Report:
    states = Counter(node.state for node in nodes)
    uses = Counter(_use(card) for node in nodes for card in node.cards)
    return {
        "nodes": {state: states[state] for state in State},
        "gpus": {use: uses[use] for use in ("held", "free", "unavailable", "unknown")},
    }


def _use(card: CardStatus) -> str:
    if not card.use.offered:
        return "unavailable"
    held = [card.use.held, *(partition.use.held for partition in card.partitions)]
    if None in held:
        return "unknown"
    return "held" if any(held) else "unavailable" if card.tainted else "free"
