"""Which of a node's devices DeviceTaintRules taint. The scheduler matches a device's name exactly."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from core.config import Sharing
from core.devices import DRIVER_NAME, TaintRule, card_name_of, replica_name, without_replica
from core.fleet.presence import offered_by_dra
from core.fleet.snapshot import Fleet, Node, Source
from core.problems import Code, Problem


@dataclass(frozen=True)
class RuleTaint:
    rule: TaintRule
    devices: tuple[str, ...]
    """These are the published devices that the rule selects."""


def published_names(fleet: Fleet, node: Node) -> Sequence[str]:
    """Return the names in the node's slices or, if those may not be read, those that its report implies."""
    if Source.SLICES not in fleet.forbidden or not node.report:
        return node.slices.names
    cards = offered_by_dra(node.report)
    return [
        replica_name(it.name, number) if it.replicas > 1 and it.sharing != Sharing.MEMORY.value else it.name
        for card in cards
        for it in card.partitions or (card,)
        for number in range(1 if it.sharing == Sharing.MEMORY.value else it.replicas)
    ]


def rules_on(fleet: Fleet, node: Node) -> list[TaintRule]:
    """Return the rules that select the node's pool, whichever device they name."""
    return [it for it in fleet.taint_rules or () if it.selects((DRIVER_NAME, node.name, it.device or ""))]


def taints_of(rules: Sequence[TaintRule], names: Sequence[str]) -> tuple[RuleTaint, ...]:
    """Return what the rules of one pool do to these devices of it."""
    found = (RuleTaint(rule, tuple(it for it in names if rule.device in (None, it))) for rule in rules)
    return tuple(taint for taint in found if taint.devices)


def rules_that_miss(rules: Sequence[TaintRule], names: Sequence[str]) -> Iterator[tuple[TaintRule, Problem]]:
    """Yield each rule of one pool that names a card, and leaves its replicas or partitions untainted."""
    for rule in (rule for rule in rules if rule.device and rule.taint.repels):
        # Other rules may make up for this one.
        alike = {other.device for other in rules if other.taint.effect == rule.taint.effect}
        parts = (it for it in names if rule.device in (card_name_of(it), without_replica(it)))
        if None not in alike and (missed := [it for it in parts if it not in alike]):
            cause = (
                f"Rule {rule.name} names {rule.device}, and so has no effect on the replicas or partitions "
                f"that it is published as, such as {missed[0]}"
            )
            remedy = (
                "Withdraw the card with `gpudra cordon`, write a rule for each of those devices, "
                "or leave `device` out to taint the whole node"
            )
            yield rule, Problem(Code.DEVICE_TAINTED, cause, remedy)


def repelled(taints: Collection[RuleTaint]) -> set[str]:
    """Return the devices that only a claim with a toleration can have."""
    return {name for taint in taints if taint.rule.taint.repels for name in taint.devices}
