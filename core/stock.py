"""Keeps the node's inventory in step with its hardware."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from core.cards import Card, Survey, TimeSlice
from core.devices import card_name_of
from core.inventory import Inventory, name_cards, take_inventory
from core.ledger import Ledger
from core.policy import PolicyKeeper
from core.ports.cluster import Reporter
from core.ports.gpus import Gpus
from core.ports.node import CardFile
from core.problems import Code, GpudraError, NotSupported, Problem, Unreachable
from core.records import KnownCards, Probe
from core.report import Door

_NOT_YET = Problem(Code.DRIVER_UNAVAILABLE, "The GPUs are still being discovered", "Wait a moment")
_CARD_FILE_DAMAGED = Problem(
    Code.STATE_DAMAGED,
    "The file of device names was damaged and has been set aside; free cards are named by their minor again",
    "Nothing is needed, unless cards have been replaced on this node: then recreate its GPU pods",
)


class Stock:
    def __init__(
        self, gpus: Gpus, card_file: CardFile, ledger: Ledger, policies: PolicyKeeper, reporter: Reporter
    ) -> None:
        self._gpus = gpus
        self._card_file = card_file
        self._ledger = ledger
        self._policies = policies
        self._reporter = reporter
        self._lock = threading.Lock()
        self._known = KnownCards()
        self._survey: Survey | None = None
        self._tried: set[tuple[str, str]] = set()
        self.inventory = Inventory.without_driver(_NOT_YET)
        self.on_change: Callable[[], None] = lambda: None

    def load(self) -> None:
        known = self._card_file.load()
        if known is None:
            self._reporter.warn_node(_CARD_FILE_DAMAGED)
        self._known = known or KnownCards()

    def uuid_of(self, device: str) -> str | None:
        return next((uuid for uuid, name in self._known.names.items() if name == card_name_of(device)), None)

    def refresh(self) -> Inventory:
        """Look at the hardware again, and report each problem that is new."""
        before = self.inventory
        try:
            survey = self._gpus.survey()
            self._name(survey)
            self._probe_idle_cards(survey)
            with self._lock:
                self._take(survey, take_inventory(survey, self._known))
        except GpudraError as error:
            with self._lock:
                self._take(None, Inventory.without_driver(error.problem))
        for problem in self.inventory.problems:
            if problem not in before.problems and not self.inventory.vacant:
                self._reporter.warn_node(problem)
        return self.inventory

    def learn(self, card: Card, time_slice_configurable: bool) -> None:
        """Correct what is known of a card, from how it answered a claim."""
        with self._lock:
            if self._survey:
                self._remember(card, self._survey, time_slice_configurable)
                self._take(self._survey, take_inventory(self._survey, self._known))

    def _take(self, survey: Survey | None, inventory: Inventory) -> None:
        if not (inventory.gpus or inventory.faulty or self._gpus.any_installed()):
            inventory = replace(inventory, vacant=True)
        self._survey, before, self.inventory = survey, self.inventory, inventory
        if inventory != before:
            self.on_change()

    def _name(self, survey: Survey) -> None:
        with self._lock:
            named = replace(self._known, names=name_cards(survey.cards, self._names_in_use()))
            if named != self._known:
                # A name is published only once it is safely stored.
                self._card_file.save(named)
                self._known = named

    def _names_in_use(self) -> dict[str, str]:
        """If the file of names was lost, the ledger still knows what its claims call their cards."""
        names = dict(self._known.names)
        for hold in (hold for record in self._ledger.records() for hold in record.holds):
            if hold.uuid not in names and hold.device not in names.values():
                names[hold.uuid] = hold.device
        return names

    def _probe_idle_cards(self, survey: Survey) -> None:
        offered = take_inventory(survey, self._known).offered
        untried = [gpu.card for gpu in offered if gpu.time_slice_configurable is None]
        untried = [card for card in untried if (card.uuid, survey.driver.epoch) not in self._tried]
        # Only a claim can ask for a time slice, so no other card is written to.
        untried = [card for card in untried if self._policies.door_of(card) is Door.DRA]
        if untried:
            with ThreadPoolExecutor(len(untried)) as pool:
                list(pool.map(lambda card: self._probe(card, survey), untried))

    def _probe(self, card: Card, survey: Survey) -> None:
        """No read-only probe is known, so set the value that the card already has."""
        with self._ledger.locking([card.uuid]):
            try:
                if self._ledger.holds_on(card.uuid) or self._gpus.usage(card.uuid).processes:
                    return
                self._tried.add((card.uuid, survey.driver.epoch))
                configurable = self._accepts_its_time_slice(card)
            except GpudraError as error:
                self._reporter.warn_node(_probe_failed(card, error.problem))
                return
        with self._lock:
            self._remember(card, survey, configurable)

    def _accepts_its_time_slice(self, card: Card) -> bool:
        current = TimeSlice.DEFAULT
        with suppress(NotSupported):
            current = self._gpus.time_slice(card.uuid)
        try:
            self._gpus.set_time_slice(card.uuid, current)
        except NotSupported:
            return False
        return True

    def _remember(self, card: Card, survey: Survey, configurable: bool) -> None:
        probe = Probe(card.product_name, survey.driver.version, configurable)
        if self._known.probes.get(card.uuid) != probe:
            self._known = replace(self._known, probes={**self._known.probes, card.uuid: probe})
            # An answer that cannot be stored only costs another probe after a restart.
            with suppress(Unreachable):
                self._card_file.save(self._known)


def _probe_failed(card: Card, problem: Problem) -> Problem:
    cause = f"Whether {card} lets its time slice be set could not be learnt: {problem.cause}"
    return Problem(Code.TUNING_FAILED, cause, problem.remedy)
