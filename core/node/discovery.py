"""Keeps the node's inventory in step with its hardware."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from core.concurrency import NamedLocks, Trigger, Triggers
from core.errors import Code, GpudraError, NotSupported, Problem, Unreachable
from core.model.checkpoint import ClaimCheckpoint, KnownCards, TimeSliceProbe
from core.model.config import ServingApi
from core.model.gpu import Card, DiscoveryResult, TimeSlice
from core.model.resource_slice import card_name_of
from core.node.config_manager import ConfigManager
from core.node.inventory import Inventory, Withdrawal, as_left, build_inventory, name_cards
from core.node.prepared_claims import PreparedClaims
from core.ports.cluster import NodeView
from core.ports.events import EventRecorder, warn_of_new
from core.ports.gpus import GpuBackend
from core.ports.mps import MpsDaemons
from core.ports.storage import KnownGpuStore

# MERGED: Keeps the node's inventory in step with its hardware.


_NOT_YET = Problem(Code.DRIVER_UNAVAILABLE, "The GPUs are still being discovered", "Wait a moment")
_CARD_FILE_DAMAGED = Problem(
    Code.STATE_DAMAGED,
    "The file of device names was damaged and has been set aside; free cards are named by their minor again",
    "Nothing is needed, unless cards have been replaced on this node: then recreate its GPU pods",
)


class DeviceDiscovery:
    """Any thread may call it. `withdraw`, `pause` and `resume` wait for no card and no disk."""

    def __init__(
        self,
        gpus: GpuBackend,
        card_file: KnownGpuStore,
        ledger: PreparedClaims,
        policies: ConfigManager,
        reporter: EventRecorder,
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
        self._survey: DiscoveryResult | Problem = _NOT_YET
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
            is_empty = not isinstance(survey, DiscoveryResult) or not (survey.cards or survey.faulty)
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
        if attempt in self._tried or self._policies.door_of(device.card) is not ServingApi.DRA:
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
        if not isinstance(survey := self._survey, DiscoveryResult):
            return
        probe = TimeSliceProbe(card.product_name, survey.driver.version, time_slice_configurable)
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

    def _surveyed(self) -> DiscoveryResult | Problem:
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
                build_inventory(survey, self._known, self._withdrawals)
                if isinstance(survey, DiscoveryResult)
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


def _as_left(card: Card, records: Sequence[ClaimCheckpoint]) -> Card:
    holds = (hold for record in records for hold in record.holds if hold.uuid == card.uuid)
    return as_left(card, (hold for hold in holds if hold.made or hold.changes))


def _with_cards(survey: DiscoveryResult | Problem, newer: Mapping[str, Card]) -> DiscoveryResult | Problem:
    if isinstance(survey, Problem) or not newer:
        return survey
    return replace(survey, cards=tuple(newer.get(card.uuid, card) for card in survey.cards))


def _probe_failed(card: Card, problem: Problem) -> Problem:
    cause = f"Whether {card} lets its time slice be set could not be learnt: {problem.cause}"
    return Problem(Code.TUNING_FAILED, cause, problem.remedy)


# MERGED: Lets go of the driver while the GPU Operator replaces it or repartitions the cards.
# MERGED: The Operator sends its own components away by rewriting their labels. The agent stays, so that pods can end.


_DEPLOY_LABELS = "nvidia.com/gpu.deploy."
# A label whose value was not `true` keeps that value in front of this.
_PAUSED = "paused-for-"
# Before 0.13 the MIG manager could leave this one paused for good. Nothing pauses it alone.
_NEVER_RESTORED = f"{_DEPLOY_LABELS}nvsm"


def pause_reason(labels: Mapping[str, str]) -> str | None:
    """Return the first label by which the Operator has paused the node's GPU clients, as key=value."""
    keys = sorted(key for key in labels if key.startswith(_DEPLOY_LABELS) and key != _NEVER_RESTORED)
    return next((f"{key}={labels[key]}" for key in keys if _PAUSED in labels[key]), None)


class DriverPause:
    """For one thread."""

    def __init__(self, node: NodeView, stock: DeviceDiscovery, gpus: GpuBackend, mps: MpsDaemons) -> None:
        self._node = node
        self._stock = stock
        self._gpus = gpus
        self._mps = mps
        self._paused = False
        self.is_closing = False
        """Whether something still has the driver open, so that `follow` should be called again soon."""

    def follow(self) -> None:
        """Pause or resume, as the Node's labels say."""
        if reason := pause_reason(self._node.labels()):
            self._pause(f"The GPU Operator has paused this node's GPU clients ({reason})")
        elif self._paused:
            self._gpus.resume()
            self._stock.resume()
            self._paused = self.is_closing = False

    def _pause(self, asked: str) -> None:
        if not self._paused:
            self._paused = self.is_closing = True
            self._stock.pause(_closing(asked))  # No device may be on offer once the driver is closed.
        self.is_closing = not self._gpus.pause() or bool(self._mps.daemons())
        self._stock.pause(_closing(asked) if self.is_closing else _paused(asked))


def _closing(asked: str) -> Problem:
    remedy = "If this lasts, end the node's pods that use MPS, and look for a hung card in the kernel log"
    return Problem(Code.DRIVER_CLOSING, f"{asked}, and gpudra is letting go of the driver", remedy)


def _paused(asked: str) -> Problem:
    remedy = "Nothing is needed; if it lasts, see why the Operator has not restored that label"
    return Problem(Code.DRIVER_PAUSED, f"{asked}, so gpudra has closed the driver and offers no GPU", remedy)
