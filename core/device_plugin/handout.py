"""Allocate and its preferred allocation: the two things that the kubelet asks of a device plugin."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from core.config import PluginOptions, ReplicaPolicy
from core.device_plugin.grants import Wiring, grant
from core.device_plugin.preference import prefer
from core.offering.offers import Offer
from core.problems import Code, Refusal
from core.units import Grant, card_of


@dataclass(frozen=True)
class Counter:
    """What can be handed out at one moment. It is replaced whole, so a call needs no lock."""

    options: PluginOptions = field(default_factory=PluginOptions)
    cards: Mapping[str, Wiring] = field(default_factory=dict)
    """By UUID. Each is leased."""


class Handout:
    def __init__(self) -> None:
        self.counter = Counter()

    def prefer(
        self, resource: str, available: Sequence[str], required: Sequence[str], size: int
    ) -> Sequence[str]:
        counter = self.counter
        offers = {uuid: card.offer for uuid, card in counter.cards.items()}
        # A container can reach only one MPS daemon, so its replicas had best be of one device.
        one_daemon = size > 1 and any(offer.mps for offer in offers.values() if offer.resource == resource)
        policy = ReplicaPolicy.PACKED if one_daemon else counter.options.replica_policy
        return prefer(available, required, size, offers, policy)

    def allocate(self, resource: str, unit_ids: Sequence[str]) -> Grant:
        counter = self.counter
        cards = {card_of(unit): _wiring(counter, resource, unit) for unit in unit_ids}
        if len(unit_ids) > 1:
            _require_combinable([card.offer for card in cards.values()], len(unit_ids))
        wirings = list(cards.values())
        return grant(wirings, wirings[0].options if wirings else counter.options)


def _require_combinable(offers: Sequence[Offer], count: int) -> None:
    asked = f"The container asks for {count} of the shared {offers[0].resource}"
    if any(offer.one_each for offer in offers):
        raise Refusal(
            Code.TOO_MANY_REPLICAS,
            f"{asked}; the most is 1",
            "Ask for 1: more replicas would not buy more of the card",
        )
    if len(offers) > 1 and any(offer.mps for offer in offers):
        raise Refusal(Code.TOO_MANY_REPLICAS, f"{asked}, and MPS can give it only one device", "Ask for 1")


def _wiring(counter: Counter, resource: str, unit: str) -> Wiring:
    card = counter.cards.get(card_of(unit))
    if card is None or card.offer.resource != resource or card.offer.shared != (unit != card_of(unit)):
        raise Refusal(
            Code.GPU_NOT_OFFERED,
            f"{unit} is no longer offered as {resource}",
            "Create the pod again; `gpudra status` shows what the node offers now",
        )
    return card
