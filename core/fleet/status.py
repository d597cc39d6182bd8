"""The fleet at a glance: each node's cards, joined with whoever holds them."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from enum import StrEnum

from core.fleet.checks.agents import unseen
from core.fleet.checks.reported import problems_of
from core.fleet.presence import NODE_NOT_READY, absence, live_report, sign_of_gpus
from core.fleet.snapshot import Fleet, Holding, Node, Source
from core.problems import Problem
from core.report import CardReport, Door, NodeReport, Readiness

SOURCES = frozenset({Source.PODS, Source.SLICES, Source.CLAIMS})

_REPLICA_SUFFIX = re.compile("-replica-[0-9]+$")


class State(StrEnum):
    READY = "Ready"
    NOT_READY = "NotReady"
    IDLE = "Idle"
    NO_AGENT = "NoAgent"
    """No agent speaks for a node that should have one."""
    NO_GPUS = "NoGpus"
    """It has neither an agent nor any sign of a card."""


@dataclass(frozen=True)
class CardHolder:
    """A claim and its pods or, under the device-plugin API, one pod."""

    claim: str | None
    pods: tuple[str, ...]
    shares: int
    admin_access: bool = False


@dataclass(frozen=True)
class CardStatus:
    card: CardReport
    holders: tuple[CardHolder, ...]
    held: int | None
    """Of the card's replicas. None if claims may not be read."""
    offered: bool

    @property
    def free(self) -> int:
        return max(self.card.replicas - self.held, 0) if self.offered and self.held is not None else 0


@dataclass(frozen=True)
class NodeStatus:
    name: str
    state: State
    report: NodeReport | None
    """Under NO_AGENT, the last that was known."""
    cards: tuple[CardStatus, ...]
    problems: tuple[Problem, ...]
    stranded: tuple[CardHolder, ...]
    """Those who hold a device that the node no longer reports."""


def fleet_status(fleet: Fleet) -> list[NodeStatus]:
    return [_node_status(fleet, node) for node in fleet.nodes]


def _node_status(fleet: Fleet, node: Node) -> NodeStatus:
    state, problems = _condition(fleet, node)
    holdings = defaultdict[str, list[Holding]](list)
    for holding in node.holdings:
        holdings[_REPLICA_SUFFIX.sub("", holding.device)].append(holding)
    cards = tuple(
        _card_status(fleet, card, holdings.pop(card.name, []), state)
        for card in (node.report.cards if node.report else ())
    )
    stranded = _by_claim([holding for left in holdings.values() for holding in left])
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


def _card_status(fleet: Fleet, card: CardReport, holdings: list[Holding], state: State) -> CardStatus:
    pods = (CardHolder(None, (pod,), shares) for pod, shares in Counter(card.pods).items())
    holders = (*_by_claim(holdings), *pods)
    known = card.api is not Door.DRA or Source.CLAIMS not in fleet.forbidden
    offered = state is State.READY and card.api is not Door.NONE and not card.problem
    return CardStatus(card, holders, sum(holder.shares for holder in holders) if known else None, offered)


def _by_claim(holdings: list[Holding]) -> tuple[CardHolder, ...]:
    shares = Counter[tuple[str, tuple[str, ...], bool]]()
    for holding in holdings:
        # Admin access takes nothing from anyone.
        shares[holding.claim, holding.pods, holding.admin_access] += (
            0 if holding.admin_access else holding.shares
        )
    return tuple(CardHolder(claim, pods, count, admin) for (claim, pods, admin), count in shares.items())
