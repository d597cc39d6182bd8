"""Finds the devices that a request could be allocated, from its selectors and those of its class."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

from core.allocation.requests import Ask
from core.cards import Card
from core.config import GPU_RESOURCE, Config, MigStrategy, PluginOptions, Replication, Rule, Sharing
from core.devices import DRIVER_NAME, SHARES, Device
from core.offering.architectures import abilities
from core.offering.attributes import describe
from core.offering.offers import Offer
from core.ports.selectors import Selectors
from core.problems import GpudraError
from core.report import Door
from core.validation.findings import Budget
from core.validation.sample_cards import (
    BEST_CARD,
    RECENT_DRIVER,
    at_its_best,
    card_with_profile,
    divided,
    in_every_form,
)
from core.validation.selector_facts import UNSHARED, Facts, conditions_of, facts_of

# A condition on these says nothing of the model.
_OF_THE_NODE = re.compile(
    r"uuid|UUID|index|minor|numaNode|pci|nvlinkGroup|[dD]riverVersion|timeSliceConfigurable|addressingMode"
    r"|replicas|shares|memorySlice|allowMultipleAllocations"
)
# Only a loop can make a selector too slow to try on hundreds of devices.
_LOOP = re.compile(r"\.\s*(all|exists\w*|map|filter|transform\w+|sortBy|range)\s*\(")
_MOST_CACHED = 1024
_MOST_CARDS_TRIED = 500


class SampleDevices:
    """Each method returns the roomiest device of each sort that the rules tell apart, the best first."""

    def __init__(self, models: Sequence[Card], selectors: Selectors) -> None:
        self._models = models
        self._selectors = selectors
        self._matching = lru_cache(_MOST_CACHED)(self._evaluate)
        self._conceivable = lru_cache(_MOST_CACHED)(self._offers_of_best_cards)

    def conceivable(self, ask: Ask) -> list[Offer]:
        """Return devices at least as good as any that the request can get, or raise `OutOfTrials`."""
        return _roomiest(it for it in self._conceivable(ask.selectors) if _has_capacities(it, ask))

    def known(self, ask: Ask) -> list[Offer]:
        """Return those that it can get from the known models."""
        positions = set(range(len(self._known)))
        for condition in (condition for text in ask.selectors for condition in conditions_of(text)):
            if not (_OF_THE_NODE.search(condition) or _LOOP.search(condition)):
                positions &= self._matching(condition)
        replicas = _fewest_replicas(facts_of(ask.selectors))
        offers = [self._known[at][0] for at in sorted(positions) if _has_capacities(self._known[at][0], ask)]
        offers = [replace(it, replicas=replicas) if it.shared else it for it in offers]
        # A card that reports no memory size takes any limit, which would hide every mistake.
        return _roomiest([offer for offer in offers if offer.device.memory_bytes] or offers)

    @cached_property
    def _known(self) -> list[tuple[Offer, Device]]:
        offers = (offer for card in in_every_form(self._models) for offer in _offers(card, replicas=2))
        return [(offer, _published(offer)) for offer in offers]

    def _evaluate(self, condition: str) -> set[int]:
        matching, matches = set(), False
        for at, (offer, device) in enumerate(self._known):
            # A device's shared forms follow its unshared one, and differ from it only in `sharing`.
            if not offer.shared or "sharing" in condition:
                matches = self._matches(condition, device)
            if matches:
                matching.add(at)
        return matching

    def _matches(self, condition: str, device: Device) -> bool:
        try:
            return self._selectors.matches(condition, DRIVER_NAME, device)
        except GpudraError:
            return False

    def _offers_of_best_cards(self, selectors: tuple[str, ...]) -> list[Offer]:
        facts = facts_of(selectors)
        if DRIVER_NAME not in facts.get("driver", [DRIVER_NAME]):
            return []
        # Lists of products, architectures and profiles multiply.
        budget, cards = Budget(_MOST_CARDS_TRIED), []
        for card in in_every_form(self._best_cards(facts)):
            budget.spend(1)
            cards.append(card)
        return [it for card in cards for it in _offers(card, _fewest_replicas(facts)) if _agrees(it, facts)]

    def _best_cards(self, facts: Facts) -> Iterator[Card]:
        profiles = sorted(facts.get("profile", ()))
        unknown = [*filter(None, map(card_with_profile, profiles))] or [BEST_CARD]
        for product in _values(facts, "productName", None):
            if known := [model for model in self._models if model.product_name == product]:
                yield from map(at_its_best, known)
                continue
            for architecture in _values(facts, "architecture", BEST_CARD.architecture):
                for card in (replace(it, product_name=product, architecture=architecture) for it in unknown):
                    # No card that is older than Volta has MIG.
                    yield card if abilities(card).modern_mps else replace(card, mig_profiles=())


def _values(facts: Facts, name: str, otherwise: str | None) -> Sequence[str | None]:
    return sorted(facts[name]) if name in facts else [otherwise]


def _offers(card: Card, replicas: int) -> list[Offer]:
    """Return the card's one device as it is offered unshared, and in each way that it can be shared."""
    plain = Config(options=PluginOptions(mig_strategy=MigStrategy.SINGLE))
    entries = (Replication(GPU_RESOURCE, replicas, sharing=it) for it in (Sharing.MPS, Sharing.TIME_SLICING))
    configs = (
        plain,
        replace(plain, rules=(Rule(by_memory=True),)),
        *(replace(plain, replications=(entry,)) for entry in entries),
    )
    whole, *others = (divided([card], config, Door.DRA)[0][0] for config in configs)
    return [whole, *(offer for offer in others if offer.shared)]


def _fewest_replicas(facts: Facts) -> int:
    return max(min((int(it) for it in facts.get("replicas", ()) if it.isdecimal()), default=2), 2)


def _sharing(offer: Offer) -> str:
    return offer.sharing.value if offer.shared else UNSHARED


def _published(offer: Offer) -> Device:
    device = describe(offer.device, RECENT_DRIVER, 0)
    return (
        replace(device, attributes={**device.attributes, "sharing": _sharing(offer)})
        if offer.shared
        else device
    )


def _agrees(offer: Offer, facts: Facts) -> bool:
    attributes = {"sharing": UNSHARED, **_published(offer).attributes}
    names = facts.keys() & {"type", "profile", "architecture", "sharing"}
    return all(attributes.get(name) in facts[name] for name in names) and (
        offer.shared or "replicas" not in facts
    )


def _has_capacities(offer: Offer, ask: Ask) -> bool:
    asked = dict(ask.capacity)
    if SHARES in asked and not (offer.shared and (asked[SHARES] <= 1 or offer.sharing is not Sharing.MPS)):
        return False
    return asked.get("memory", 0) <= (offer.device.memory_bytes or 0)


def _roomiest(offers: Iterable[Offer]) -> list[Offer]:
    best: dict[object, Offer] = {}
    for offer in sorted(offers, key=lambda it: (it.shared, -(it.device.memory_bytes or 2**63))):
        best.setdefault((offer.device.kind, _sharing(offer), abilities(offer.device.card).modern_mps), offer)
    return list(best.values())
