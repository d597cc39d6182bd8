"""The fleet at a glance: each node's cards, joined with whoever holds them."""

from collections import defaultdict
from dataclasses import dataclass
from enum import StrEnum

from core.devices import without_replica
from core.fleet.card_status import CardStatus, card_status, under_rules
from core.fleet.checks.agents import unseen
from core.fleet.checks.reported import problems_of
from core.fleet.presence import NODE_NOT_READY, absence, live_report, sign_of_gpus
from core.fleet.snapshot import Fleet, Holding, Node, Source
from core.fleet.taints import published_names, rules_on
from core.holders import Holder, merge_by_claim
from core.problems import Problem
from core.report import NodeReport, Readiness

SOURCES = frozenset({Source.PODS, Source.SLICES, Source.CLAIMS, Source.CLASSES, Source.TAINT_RULES})


class State(StrEnum):
    READY = "Ready"
    NOT_READY = "NotReady"
    IDLE = "Idle"
    NO_AGENT = "NoAgent"
    """No agent speaks for a node that should have one."""
    NO_GPUS = "NoGpus"
    """It has neither an agent nor any sign of a card."""


@dataclass(frozen=True)
class NodeStatus:
    name: str
    state: State
    report: NodeReport | None
    """Under NO_AGENT, the last that was known."""
    cards: tuple[CardStatus, ...]
    problems: tuple[Problem, ...]
    stranded: tuple[Holder, ...]
    """Those who hold a device that the node no longer reports."""


def fleet_status(fleet: Fleet) -> list[NodeStatus]:
    return [_node_status(fleet, node) for node in fleet.nodes]


def _node_status(fleet: Fleet, node: Node) -> NodeStatus:
    state, problems = _condition(fleet, node)
    holdings = defaultdict[str, list[Holding]](list)
    for holding in node.holdings:
        holdings[without_replica(holding.device)].append(holding)
    cards = tuple(
        card_status(card, holdings, state is State.READY, Source.CLAIMS not in fleet.forbidden)
        for card in (node.report.cards if node.report else ())
    )
    if rules := rules_on(fleet, node):
        names = published_names(fleet, node)
        cards = tuple(under_rules(card, rules, names, holdings) for card in cards)
    listed = {name for card in cards for name in card.device_names}
    stranded = merge_by_claim(
        holding.holder for name, left in holdings.items() if name not in listed for holding in left
    )
    return NodeStatus(node.name, state, node.report, cards, tuple(problems), stranded)


def _condition(fleet: Fleet, node: Node) -> tuple[State, list[Problem]]:
    report = live_report(fleet, node)
    if not node.ready and sign_of_gpus(node):
        return State.NOT_READY, [NODE_NOT_READY]
    if report is None:
        missing = absence(fleet, node)
        return (State.NO_AGENT, [missing]) if missing else (State.NO_GPUS, [])
    if report.readiness is Readiness.READY and (unpublished := list(unseen(fleet, node, report))):
        return State.NOT_READY, [*unpublished, *problems_of(report)]
    return State(report.readiness), problems_of(report)
