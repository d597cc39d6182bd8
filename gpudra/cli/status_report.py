"""The fleet's status as JSON. docs/operating.md lists the keys, and scripts rely on them."""

from collections import Counter
from typing import Any

from core.fleet.snapshot import Fleet
from core.fleet.status import CardHolder, CardStatus, NodeStatus, State, fleet_status
from core.report import ConfigReport

Report = dict[str, Any]


def report_on(fleet: Fleet) -> Report:
    nodes = fleet_status(fleet)
    return {
        "nodes": [_node(node) for node in nodes],
        "totals": _totals(nodes),
        "forbidden": [{"resource": source, **vars(problem)} for source, problem in fleet.forbidden.items()],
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
        "gpus": [_card(card) for card in node.cards],
        "strandedHolders": [_holder(holder) for holder in node.stranded],
        "problems": [vars(problem) for problem in node.problems],
    }


def _config(config: ConfigReport) -> Report:
    return {
        "inForce": config.in_force,
        "available": config.available,
        "outcome": config.outcome,
        "apiReason": config.api_reason,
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
        "replicas": card.replicas,
        "offered": status.offered,
        "held": status.held,
        "free": status.free,
        "holders": [_holder(holder) for holder in status.holders],
        "problem": card.problem and vars(card.problem),
    }


def _holder(holder: CardHolder) -> Report:
    return {
        "claim": holder.claim,
        "pods": holder.pods,
        "shares": holder.shares,
        "adminAccess": holder.admin_access,
    }


def _totals(nodes: list[NodeStatus]) -> Report:
    states = Counter(node.state for node in nodes)
    uses = Counter(_use(card) for node in nodes for card in node.cards)
    return {
        "nodes": {state: states[state] for state in State},
        "gpus": {use: uses[use] for use in ("held", "free", "unavailable", "unknown")},
    }


def _use(card: CardStatus) -> str:
    if not card.offered:
        return "unavailable"
    return "unknown" if card.held is None else "held" if card.held else "free"
