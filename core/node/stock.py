"""Keeps the node's inventory in step with its hardware."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from core.cards import Card, Survey, TimeSlice
from core.devices import card_name_of
from core.node.inventory import Inventory, Withdrawal, as_left, name_cards, take_inventory
from core.node.ledger import Ledger
from core.node.locks import NamedLocks
from core.node.news import warn_of_new
from core.node.policy import PolicyKeeper
from core.ports.cluster import Reporter
from core.ports.gpus import Gpus
from core.ports.node import CardFile
from core.problems import Code, GpudraError, NotSupported, Problem, Unreachable
from core.records import KnownCards, Probe, Record
from core.report import Door
from core.triggers import Trigger, Triggers

_NOT_YET = Problem(Code.DRIVER_UNAVAILABLE, "The GPUs are still being discovered", "Wait a moment")
_CARD_FILE_DAMAGED = Problem(
    Code.STATE_DAMAGED,
    "The file of device names was damaged and has been set aside; free cards are named by their minor again",
    "Nothing is needed, unless cards have been replaced on this node: then recreate its GPU pods",
)


class Stock:
    """Any thread may call it. `withdraw`, `pause` and `resume` wait for no card and no disk."""

    def __init__(
        self,
        gpus: Gpus,
        card_file: CardFile,
        ledger: Ledger,
        policies: PolicyKeeper,
        reporter: Reporter,
        triggers: Triggers,
    ) -> None:
        self._gpus = gpus
        self._card_file = card_file
        self._ledger = ledger
        self._policies = policies
        self._reporter = reporter
        self._triggers = triggers
        self._lock = threading.Lock()
        self._turns = NamedLocks()
        self._known = KnownCards()
        self._survey: Survey | Problem = _NOT_YET
        self._described: dict[str, Card] = {}
        """By UUID, the cards that were described since the latest survey began, and so more recently."""
        self._any_installed = True
        self._pause: Problem | None = None
        self._withdrawals: tuple[Withdrawal, ...] = ()
        self._tried: set[tuple[str, str]] = set()
        self.has_surveyed = False
        self.inventory = Inventory.without_driver(_NOT_YET)

    def load(self) -> None:
        known = self._card_file.load()
        if known is None:
            self._reporter.warn_node(_CARD_FILE_DAMAGED)
        self._known = known or KnownCards()

    def uuid_of(self, device: str) -> str | None:
        return next((uuid for uuid, name in self._known.names.items() if name == card_name_of(device)), None)

    def name_of(self, uuid: str) -> str:
        return self._known.names.get(uuid, uuid)

    def uuids(self) -> list[str]:
        """Return those of every card that the node has ever had."""
        return list(self._known.names)

    def names(self) -> dict[str, str]:
        """Return, by UUID, the name of every card that the node has ever had or that a record names."""
        holds = (hold for record in self._ledger.records() for hold in record.holds)
        return {hold.uuid: card_name_of(hold.device) for hold in holds} | dict(self._known.names)

    def refresh(self) -> None:
        """Survey all of the cards."""
        with self._turns.hold(["survey"]):
            self._described = {}
            survey = self._surveyed()
            is_empty = not isinstance(survey, Survey) or not (survey.cards or survey.faulty)
            self._any_installed = not is_empty or self._gpus.any_installed()
            with self._lock:
                self._survey = _with_cards(survey, self._described)
        self.has_surveyed = True
        self._take_stock()

    def look_at(self, uuid: str) -> None:
        """Describe one card afresh, without waiting for any other. It may be called with the card locked."""
        try:
            with self._ledger.witnessing() as records:
                card = self._gpus.describe(uuid)
        except GpudraError:
            self._triggers.fire(Trigger.HARDWARE)  # It is for the survey to say whether the card is lost.
            return
        with self._lock:
            self._described[uuid] = card = _as_left(card, records)
            self._survey = _with_cards(self._survey, {uuid: card})
        self._take_stock()

    def probe(self, uuid: str) -> None:
        """Find out whether an idle card's time slice can be set, by setting the value that it already has."""
        inventory = self.inventory
        device = next((device for device in inventory.offered if device.card.uuid == uuid), None)
        if not device or device.time_slice_configurable is not None or device.card.mig_enabled:
            return
        attempt = uuid, inventory.working_driver().epoch
        # Only a claim can ask for a time slice, so no other card is written to.
        if attempt in self._tried or self._policies.door_of(device.card) is not Door.DRA:
            return
        if self._ledger.distinct_holds_on(uuid):
            return  # Its holder may have its lock, and be waiting for another card.
        with self._ledger.locking([uuid]):
            try:
                if self._ledger.holds_on(uuid) or self._gpus.usage(uuid).processes:
                    return
                self._tried.add(attempt)
                configurable = self._accepts_its_time_slice(device.card)
            except GpudraError as error:
                self._reporter.warn_node(_probe_failed(device.card, error.problem))
                return
        self.learn(device.card, configurable)

    def learn(self, card: Card, time_slice_configurable: bool) -> None:
        """Correct what is known of a card, from how it has answered."""
        if not isinstance(survey := self._survey, Survey):
            return
        probe = Probe(card.product_name, survey.driver.version, time_slice_configurable)
        if self._known.probes.get(card.uuid) == probe:
            return
        with self._turns.hold(["card file"]):
            self._known = replace(self._known, probes={**self._known.probes, card.uuid: probe})
            # An answer that cannot be stored only costs another probe after a restart.
            with suppress(Unreachable):
                self._card_file.save(self._known)
        self._take_stock()

    def withdraw(self, withdrawals: Sequence[Withdrawal]) -> None:
        """Replace the list of withdrawn cards and partitions."""
        if tuple(withdrawals) != self._withdrawals:
            self._withdrawals = tuple(withdrawals)
            self._take_stock()

    def pause(self, why: Problem) -> None:
        """Offer nothing, for this reason, until `resume`."""
        self._pause = why
        self._take_stock()

    def resume(self) -> None:
        """Offer nothing until the next survey, and ask for one."""
        self._survey, self._pause = _NOT_YET, None
        self._take_stock()
        self._triggers.fire(Trigger.HARDWARE)

    def _surveyed(self) -> Survey | Problem:
        try:
            with self._ledger.witnessing() as records:
                survey = self._gpus.survey()
            self._name(survey.cards)
        except GpudraError as error:
            return error.problem
        return replace(survey, cards=tuple(_as_left(card, records) for card in survey.cards))

    def _take_stock(self) -> None:
        """Make the inventory afresh, and report each problem that is new."""
        with self._lock:
            survey, before = self._pause or self._survey, self.inventory
            now = (
                take_inventory(survey, self._known, self._withdrawals)
                if isinstance(survey, Survey)
                else Inventory.without_driver(survey)
            )
            if not (now.devices or now.faulty or survey is _NOT_YET or self._any_installed):
                now = replace(now, vacant=True)
            if now == before:
                return
            self.inventory = now
        if not now.vacant and survey is not _NOT_YET:
            warn_of_new(self._reporter, now.problems + now.warnings, before.problems + before.warnings)
        self._triggers.fire(Trigger.INVENTORY, now.cards_changed_since(before))

    def _name(self, cards: Sequence[Card]) -> None:
        with self._turns.hold(["card file"]):
            named = replace(self._known, names=name_cards(cards, self._names_in_use()))
            if named != self._known:
                # A name is published only once it is safely stored.
                self._card_file.save(named)
                self._known = named

    def _names_in_use(self) -> dict[str, str]:
        """If the file of names was lost, the ledger still knows what its claims call their cards."""
        names = dict(self._known.names)
        for hold in (hold for record in self._ledger.records() for hold in record.holds):
            if hold.uuid not in names and card_name_of(hold.device) not in names.values():
                names[hold.uuid] = card_name_of(hold.device)
        return names

    def _accepts_its_time_slice(self, card: Card) -> bool:
        current = TimeSlice.DEFAULT
        with suppress(NotSupported):
            current = self._gpus.time_slice(card.uuid)
        try:
            self._gpus.set_time_slice(card.uuid, current)
        except NotSupported:
            return False
        return True


def _as_left(card: Card, records: Sequence[Record]) -> Card:
    holds = (hold for record in records for hold in record.holds if hold.uuid == card.uuid)
    return as_left(card, (hold for hold in holds if hold.made or hold.changes))


def _with_cards(survey: Survey | Problem, newer: Mapping[str, Card]) -> Survey | Problem:
    if isinstance(survey, Problem) or not newer:
        return survey
    return replace(survey, cards=tuple(newer.get(card.uuid, card) for card in survey.cards))


def _probe_failed(card: Card, problem: Problem) -> Problem:
    cause = f"Whether {card} lets its time slice be set could not be learnt: {problem.cause}"
    return Problem(Code.TUNING_FAILED, cause, problem.remedy)
