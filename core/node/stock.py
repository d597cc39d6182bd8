"""Keeps the node's inventory in step with its hardware."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from core.cards import Card, Survey, TimeSlice
from core.devices import card_name_of
from core.node.inventory import Inventory, Withdrawal, as_left, name_cards, take_inventory
from core.node.ledger import Ledger
from core.node.news import warn_of_new
from core.node.policy import PolicyKeeper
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
        self._survey_lock = threading.Lock()
        self._survey: Survey | Problem = _NOT_YET
        self._pause: Problem | None = None
        self._withdrawals: tuple[Withdrawal, ...] = ()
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

    def name_of(self, uuid: str) -> str:
        return self._known.names.get(uuid, uuid)

    def uuids(self) -> list[str]:
        """Of every card that the node has ever had."""
        return list(self._known.names)

    def refresh(self) -> Inventory:
        """Look at the hardware again, and try out any card that is new."""
        if survey := self._look():
            self._probe_idle_cards(survey)
        self._take_stock()
        return self.inventory

    def look_again(self) -> None:
        """Unlike `refresh`, it may be called with a card locked."""
        self._look()
        self._take_stock()

    def withdraw(self, withdrawals: Sequence[Withdrawal]) -> None:
        """In place of the last list."""
        if tuple(withdrawals) != self._withdrawals:
            self._withdrawals = tuple(withdrawals)
            self._take_stock()

    def pause(self, why: Problem) -> None:
        """Offer nothing, for this reason, until `resume`. It waits for no survey that is under way."""
        self._pause = why
        self._take_stock()

    def resume(self) -> None:
        """Nothing is offered until the next look, which is left to the caller since it may be slow."""
        self._survey, self._pause = _NOT_YET, None
        self._take_stock()

    def learn(self, card: Card, time_slice_configurable: bool) -> None:
        """Correct what is known of a card, from how it answered a claim."""
        if isinstance(survey := self._survey, Survey):
            with self._lock:
                self._remember(card, survey, time_slice_configurable)
            self._take_stock()

    def _look(self) -> Survey | None:
        with self._survey_lock:
            try:
                with self._ledger.witnessing() as records:
                    survey = self._gpus.survey()
                holds = [hold for record in records for hold in record.holds if hold.made or hold.changes]
                cards = (as_left(card, (it for it in holds if it.uuid == card.uuid)) for card in survey.cards)
                self._name(survey := replace(survey, cards=tuple(cards)))
            except GpudraError as error:
                self._survey = error.problem
                return None
            self._survey = survey
            return survey

    def _take_stock(self) -> None:
        """Reports each problem that is new."""
        with self._lock:
            survey, before = self._pause or self._survey, self.inventory
            now = (
                take_inventory(survey, self._known, self._withdrawals)
                if isinstance(survey, Survey)
                else Inventory.without_driver(survey)
            )
            if not (now.gpus or now.faulty or survey is _NOT_YET or self._gpus.any_installed()):
                now = replace(now, vacant=True)
            if now == before:
                return
            self.inventory = now
        if not now.vacant and survey is not _NOT_YET:
            warn_of_new(self._reporter, now.problems + now.warnings, before.problems + before.warnings)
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
            if hold.uuid not in names and card_name_of(hold.device) not in names.values():
                names[hold.uuid] = card_name_of(hold.device)
        return names

    def _probe_idle_cards(self, survey: Survey) -> None:
        offered = take_inventory(survey, self._known, self._withdrawals).offered
        untried = [
            gpu.card for gpu in offered if gpu.time_slice_configurable is None and not gpu.card.mig_enabled
        ]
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
