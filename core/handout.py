"""Allocate and its preferred allocation: the two things that the kubelet asks of a device plugin."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from core.config import Config
from core.grants import Wiring, grant
from core.preference import prefer
from core.problems import Code, Refusal
from core.units import Grant, card_of


@dataclass(frozen=True)
class Counter:
    """What can be handed out at one moment. It is replaced whole, so a call needs no lock."""

    config: Config = field(default_factory=Config)
    cards: Mapping[str, Wiring] = field(default_factory=dict)
    """By UUID. Each is leased."""


class Handout:
    def __init__(self) -> None:
        self.counter = Counter()
        self.on_allocate: Callable[[], None] = lambda: None

    def prefer(
        self, resource: str, available: Sequence[str], required: Sequence[str], size: int
    ) -> Sequence[str]:
        counter = self.counter
        offers = {uuid: card.offer for uuid, card in counter.cards.items()}
        return prefer(available, required, size, offers, counter.config.options.replica_policy)

    def allocate(self, resource: str, unit_ids: Sequence[str]) -> Grant:
        counter = self.counter
        cards = {card_of(unit): _wiring(counter, resource, unit) for unit in unit_ids}
        shared = any(card.offer.shared for card in cards.values())
        if shared and len(unit_ids) > 1 and counter.config.fail_requests_greater_than_one:
            raise Refusal(
                Code.TOO_MANY_REPLICAS,
                f"The container asks for {len(unit_ids)} of the shared {resource}; the most is 1",
                "Ask for 1: more replicas would not buy more of the card",
            )
        self.on_allocate()
        return grant(list(cards.values()), counter.config.options)


def _wiring(counter: Counter, resource: str, unit: str) -> Wiring:
    card = counter.cards.get(card_of(unit))
    if card is None or card.offer.resource != resource or card.offer.shared != (unit != card_of(unit)):
        raise Refusal(
            Code.GPU_NOT_OFFERED,
            f"{unit} is no longer offered as {resource}",
            "Create the pod again; `gpudra status` shows what the node offers now",
        )
    return card
