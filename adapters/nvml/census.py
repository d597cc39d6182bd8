"""Goes over the cards of one session, sorting the healthy from the faulty."""

import secrets

from adapters.nvml.describe import Descriptions
from adapters.nvml.errors import Hung, Interrupted
from adapters.nvml.installation import Installation
from adapters.nvml.quarantine import Quarantine
from adapters.nvml.session import Session
from core.cards import Card, Driver, FaultyCard, Survey
from core.problems import DriverUnavailable, GpuCallFailed, GpudraError, NotSupported

# The card that drives a DGX Station's monitor is not meant for work.
_DISPLAY_CARDS = ("DGX Display", "NVIDIA DGX Display")

Findings = list[Card | FaultyCard]


class Census:
    def __init__(self, descriptions: Descriptions, quarantine: Quarantine) -> None:
        self._descriptions = descriptions
        self._quarantine = quarantine
        self._held: set[str] = set()
        self._epoch = ""
        self._installation: Installation | None = None

    def note(self, installation: Installation) -> None:
        before, self._installation = self._installation, installation
        if before and not before.same_driver(installation):
            self.start_afresh()
        elif before != installation:
            self._quarantine.clear()  # A card came or went, so the indexes may have moved.

    def take(self, session: Session, retry: set[int], *, new: bool) -> Findings:
        """Leaves quarantined cards alone, except those in `retry`. Raises Interrupted if the child fails."""
        barred = {index: card for index, card in self._quarantine.cards().items() if index not in retry}
        return [barred.get(index) or self._examine(session, index, new) for index in range(session.count)]

    def report(self, session: Session, findings: Findings) -> Survey:
        """A card that has not been held all along may have been reset or torn down, so it begins an epoch."""
        cards = [card for card in findings if isinstance(card, Card)]
        held = {card.uuid for card in cards}
        if not self._epoch or held - self._held:
            self._epoch = secrets.token_hex(8)
        self._held = held
        return Survey(
            Driver(session.version, session.cuda_version, self._epoch),
            tuple(card for card in cards if card.product_name not in _DISPLAY_CARDS),
            tuple(card for card in findings if isinstance(card, FaultyCard)),
        )

    def end_epoch(self) -> None:
        self._epoch = ""

    def start_afresh(self) -> None:
        """Nothing learnt under one driver holds under the next."""
        self.end_epoch()
        self._descriptions.forget()
        self._quarantine.clear()

    def _examine(self, session: Session, index: int, new: bool) -> Card | FaultyCard:
        try:
            return self._descriptions.of(*session.attach(index))
        except DriverUnavailable:
            raise
        except Interrupted as error:
            # An old process can die of anything. A card gets the blame when it kills a new one.
            if new or isinstance(error, Hung):
                self._quarantine.admit(session, index, error)
            raise
        except NotSupported as error:
            return self._quarantine.admit(session, index, GpuCallFailed(error.problem.cause))
        except GpudraError as error:
            return self._quarantine.admit(session, index, error)
