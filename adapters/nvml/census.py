"""Goes over the cards of one session, sorting the healthy from the faulty."""

import secrets
from dataclasses import replace

from adapters.nvml.describe import Descriptions
from adapters.nvml.errors import Hung, Interrupted
from adapters.nvml.events import Inbox
from adapters.nvml.installation import Installation
from adapters.nvml.quarantine import Quarantine
from adapters.nvml.session import Session
from core.cards import Card, Driver, FaultyCard, Survey
from core.problems import DriverUnavailable, GpuCallFailed, GpudraError, NotSupported

# The card that drives a DGX Station's monitor is not meant for work.
_DISPLAY_CARDS = ("DGX Display", "NVIDIA DGX Display")

Findings = list[Card | FaultyCard]


class Census:
    def __init__(self, descriptions: Descriptions, quarantine: Quarantine, inbox: Inbox) -> None:
        self.unwanted: frozenset[str] = frozenset()
        """The cards that no session should hold. One that is known is reported as it was last seen."""
        self._inbox = inbox
        self._descriptions = descriptions
        self._quarantine = quarantine
        self._last_seen: dict[str, Card] = {}
        self._uuids: dict[int, str] = {}
        self._held: set[str] = set()
        self._epoch = ""
        self._installation: Installation | None = None

    def note(self, installation: Installation) -> None:
        before, self._installation = self._installation, installation
        if before and not before.same_driver(installation):
            self.start_afresh()
        elif before != installation:
            # A card came or went, so the indexes may have moved.
            self._quarantine.clear()
            self._uuids.clear()

    def take(self, session: Session, retry: set[int], *, new: bool) -> Findings:
        """Leaves quarantined cards alone, except those in `retry`. Raises Interrupted if the child fails."""
        barred = {index: card for index, card in self._quarantine.cards().items() if index not in retry}
        for index in barred:
            self._uuids.pop(index, None)
        return [barred.get(index) or self._find(session, index, new) for index in range(session.count)]

    def resting_index(self, uuid: str) -> int | None:
        """Where a card is, if it has been let go of."""
        indexes = (index for index, known in list(self._uuids.items()) if known == uuid)
        return next(indexes, None) if uuid in self.unwanted else None

    def report(self, session: Session, findings: Findings) -> Survey:
        """A card that has not been held all along may have been reset or torn down, so it begins an epoch."""
        cards = [card for card in findings if isinstance(card, Card)]
        held = {card.uuid for card in cards} - self.unwanted
        session.events.forward_to(self._inbox)
        if not self._epoch or held - self._held:
            self._epoch = secrets.token_hex(8)
        self._held = held
        return Survey(
            Driver(session.version, session.cuda_version, self._epoch),
            tuple(card for card in cards if card.product_name not in _DISPLAY_CARDS),
            tuple(self._with_history(card) for card in findings if isinstance(card, FaultyCard)),
        )

    def end_epoch(self) -> None:
        self._epoch = ""

    def start_afresh(self) -> None:
        """Nothing learnt under one driver holds under the next."""
        self.end_epoch()
        self._descriptions.forget()
        self._uuids.clear()
        self._quarantine.clear()

    def examine(self, session: Session, index: int, new: bool) -> Card | FaultyCard:
        try:
            return self._describe(session, index)
        except DriverUnavailable:
            raise
        except Interrupted as error:
            # An old process can die of anything. A card gets the blame when it kills a new one.
            if new or isinstance(error, Hung):
                self._admit(session, index, error)
            raise
        except NotSupported as error:
            return self._admit(session, index, GpuCallFailed(error.problem.cause))
        except GpudraError as error:
            return self._admit(session, index, error)

    def _find(self, session: Session, index: int, new: bool) -> Card | FaultyCard:
        uuid = self._uuids.get(index, "")
        card = self._last_seen[uuid] if uuid in self.unwanted else self.examine(session, index, new)
        if card.uuid in self.unwanted:
            session.give_up(index)
        return card

    def _describe(self, session: Session, index: int) -> Card:
        device, uuid = session.attach(index)
        card = self._descriptions.of(device, uuid)
        self._last_seen[uuid] = card = replace(card, monitored=session.events.register(device, card))
        self._uuids[index] = uuid
        return card

    def _admit(self, session: Session, index: int, error: GpudraError) -> FaultyCard:
        return self._quarantine.admit(session, index, error, known_as=self._uuids.pop(index, None))

    def _with_history(self, card: FaultyCard) -> FaultyCard:
        return replace(card, last_seen=self._last_seen.get(card.uuid or ""))
