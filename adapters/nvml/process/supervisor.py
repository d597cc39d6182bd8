"""Knows a machine's cards by their PCI addresses, and has each one supervised."""

import secrets
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from typing import TypeVar

from adapters.nvml.errors import Disrupted
from adapters.nvml.host.libraries import Installation, InstalledDriver
from adapters.nvml.process.child import ChildProcess
from adapters.nvml.process.gpu_supervisor import CardSupervisor, ReleasedGpus, SupervisorContext
from adapters.nvml.process.session import Address, DriverFacts, Excluded, Hidden, Session, describe_address
from adapters.nvml.queries.device import NvmlDevice
from core.errors import Code, DriverUnavailable, GpuLost, Problem
from core.model.gpu import Card, DiscoveryResult, DriverInfo, FaultyCard

# The card that drives a DGX Station's monitor is not meant for work.
_DISPLAY_CARDS = ("DGX Display", "NVIDIA DGX Display")
_LOOK_SECONDS = 0.05

_Result = TypeVar("_Result")


class NvmlSupervisor:
    def __init__(self, driver: InstalledDriver, context: SupervisorContext) -> None:
        self._driver = driver
        self._context = context
        self._surveying = threading.Lock()
        self._surveyor = ThreadPoolExecutor(1, "nvml-survey")
        self._let_go = ReleasedGpus()
        self._installation: Installation | None = None
        self._facts: DriverFacts | None = None
        self._cards: Sequence[CardSupervisor] = ()
        """In order of address."""
        self._known: dict[Address, str | None] = {}
        """The UUID at each address that the module has listed. One that goes is lost, and keeps its index."""
        self._last_seen: dict[str, Card] = {}
        self._sessions: set[Session] = set()
        self._epoch = ""

    def survey(self) -> DiscoveryResult:
        with self._surveying:
            if self._cards:
                with suppress(DriverUnavailable):  # The driver may be back already.
                    return self._survey()
            return self._survey()

    def describe(self, uuid: str) -> Card:
        card = self._last_seen[uuid] = self._with_card(uuid, CardSupervisor.describe)
        return card

    def on_card(self, uuid: str, operation: Callable[[NvmlDevice], _Result]) -> _Result:
        return self._with_card(uuid, lambda card: card.call(operation))

    def repartition(self, uuid: str, operation: Callable[[NvmlDevice], _Result]) -> _Result:
        """Like `on_card`, for an operation that changes the card's MIG mode or its partitions."""
        return self._with_card(uuid, lambda card: card.repartition(operation))

    def let_go(self, cards: ReleasedGpus) -> None:
        self._let_go = cards
        ChildProcess.end_all([child for card in self._cards if (child := card.release_if_let_go())])

    def pause(self) -> bool:
        """It waits for no survey: one that is under way fails as its processes end."""
        return self._context.launcher.stop()

    def resume(self) -> None:
        with self._surveying:
            self._start_afresh()
            self._context.launcher.resume()

    def close(self) -> None:
        self.pause()
        with self._surveying:
            self._start_afresh()

    def _with_card(self, uuid: str, use: Callable[[CardSupervisor], _Result]) -> _Result:
        """If the card is unknown or its driver has gone, wait for a survey, but only until that finds it."""
        if known := self._find(uuid):
            with suppress(DriverUnavailable):
                return use(known)
        survey = self._surveyor.submit(self.survey)
        while not wait([survey], _LOOK_SECONDS).done:
            if (card := self._find(uuid)) and card is not known and card.card:
                return use(card)
        survey.result()
        if card := self._find(uuid):
            return use(card)
        raise GpuLost(f"The driver knows no GPU {uuid}")

    def _find(self, uuid: str) -> CardSupervisor | None:
        self._context.launcher.require_running()
        # A card that has moved to another address is still known, as lost, at its old one.
        matching = (card for card in self._cards if card.uuid == uuid)
        return min(matching, key=lambda card: bool(card.fault), default=None)

    def _survey(self) -> DiscoveryResult:
        try:
            facts = self._follow(self._driver.inspect())
            self._examine_all()
            self._context.launcher.require_running()
        except DriverUnavailable:
            self._start_afresh()  # A client would keep the old module from being unloaded.
            raise
        return self._report(facts)

    def _start_afresh(self) -> None:
        """Nothing learnt under one driver holds under the next."""
        cards, self._cards, self._facts, self._epoch = self._cards, (), None, ""
        ChildProcess.end_all([child for card in cards if (child := card.retire())])
        self._context.partitioner.forget()

    def _follow(self, installation: Installation) -> DriverFacts:
        before, self._installation = self._installation, installation
        if self._facts and self._cards and installation == before:
            return self._facts
        by_index = any(isinstance(address, int) for address in self._known)
        if not before or before.module != installation.module or (by_index and installation.bus_ids):
            self._start_afresh()
            self._known = {}
        self._facts = facts = self._context.probe.ask(installation)
        cards = {card.address: card for card in self._cards}
        for address in {*self._known, *installation.bus_ids, *range(facts.unlisted_cards)} - cards.keys():
            cards[address] = CardSupervisor(address, installation, self._context, lambda: self._let_go)
            cards[address].uuid = self._known.get(address)
        self._cards = [cards[address] for address in sorted(cards, key=_in_bus_order)]
        for card in self._cards:
            card.installation = installation
        return facts

    def _examine_all(self) -> None:
        """Waits until all have answered, or the rest lag too far behind the last that did."""
        self._number_cards()
        awaited = [card.is_awaited for card in self._cards]
        pending = set(compress([card.examine() for card in self._cards], awaited))
        done, pending = wait(pending, return_when=FIRST_COMPLETED)
        while done:
            for examination in done:
                examination.result()
            done, pending = wait(pending, self._context.deadlines.lag_seconds, FIRST_COMPLETED)

    def _number_cards(self) -> list[CardSupervisor]:
        """Returns those that nvidia-smi would list, and numbers them as it does while all are sound."""
        listed = [card for card in self._cards if not (card.fault and isinstance(card.fault.error, Hidden))]
        for index, card in enumerate(listed):
            card.index = index
        return listed

    def _report(self, facts: DriverFacts) -> DiscoveryResult:
        findings = [self._finding(card) for card in self._number_cards()]
        cards = [card for card in findings if isinstance(card, Card)]
        self._known = {card.address: card.uuid for card in self._cards}
        self._last_seen |= {card.uuid: card for card in cards}
        # A card that has not been held all along may have been reset or torn down.
        before, self._sessions = self._sessions, {it for card in self._cards if (it := card.session)}
        if not self._epoch or self._sessions - before:
            self._epoch = secrets.token_hex(8)
        return DiscoveryResult(
            DriverInfo(facts.version, facts.cuda_version, self._epoch),
            tuple(card for card in cards if card.product_name not in _DISPLAY_CARDS),
            tuple(card for card in findings if isinstance(card, FaultyCard)),
            self._warnings(facts),
        )

    def _finding(self, supervisor: CardSupervisor) -> Card | FaultyCard:
        is_late = supervisor.is_being_examined and not supervisor.session
        fault, card, index, uuid = supervisor.fault, supervisor.card, supervisor.index, supervisor.uuid
        last_seen = self._last_seen.get(uuid or "")
        if fault:
            return FaultyCard(index, uuid, fault.error.problem, last_seen, isinstance(fault.error, Disrupted))
        if card and not is_late:
            return replace(card, index=index)
        cause = f"{describe_address(supervisor.address, index)} did not open in time"
        remedy = "Wait: it is offered once it opens, and the reason is reported if it does not"
        return FaultyCard(
            index, uuid, Problem(Code.GPU_CALL_FAILED, cause, remedy), last_seen, is_opening=True
        )

    def _warnings(self, facts: DriverFacts) -> tuple[Problem, ...]:
        errors = (fault.error for card in self._cards if (fault := card.fault))
        warnings = [it.problem for it in errors if isinstance(it, Hidden) and not isinstance(it, Excluded)]
        if facts.why_not_isolated and len(self._cards) > 1:
            warnings.append(_not_isolated(facts.why_not_isolated))
        return tuple(warnings)


def _in_bus_order(address: Address) -> tuple[int, str]:
    return len(str(address)), str(address)


def _not_isolated(why: str) -> Problem:
    cause = (
        f"gpudra cannot hide cards from NVML ({why}), "
        "so it cannot close one for a reset, and one that hangs may cost the others"
    )
    return Problem(Code.GPUS_NOT_ISOLATED, cause, "Run the agent as root, in a privileged container")
