"""Looks for the files and programs that a prepare needs, so that no pod is sent where they are missing."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from core.cards import Card
from core.fitting.fitter import Fitter
from core.offering.offers import Offer
from core.ports.clock import Clock
from core.ports.gpus import Gpus
from core.ports.mps import MpsDaemons
from core.problems import Code, GpudraError, Problem
from core.report import Door

_LOOK_SECONDS, _TROUBLED_LOOK_SECONDS = 5, 1
# A card or a driver that has failed is for the survey to find.
_OF_HARDWARE = (Code.DRIVER_UNAVAILABLE, Code.GPU_LOST, Code.GPU_CALL_FAILED)


@dataclass(frozen=True)
class MissingFiles:
    common: Problem | None = None
    """Of those that every container needs."""
    by_device: Mapping[str, Problem] = field(default_factory=dict)

    def of(self, offer: Offer) -> Problem | None:
        return self.common or self.by_device.get(offer.gpu.name)


class FileCheck:
    """For one thread."""

    def __init__(
        self, fitter: Fitter, gpus: Gpus, mps: MpsDaemons, clock: Clock, check_disk: Callable[[], None]
    ) -> None:
        """`check_disk` raises while a record or a CDI spec could not be written."""
        self._check_disk = check_disk
        self._fitter = fitter
        self._gpus = gpus
        self._mps = mps
        self._clock = clock
        self._offers: Sequence[Offer] = ()
        self._looked_at = 0.0
        self.missing = MissingFiles()

    @property
    def is_troubled(self) -> bool:
        return self.missing != MissingFiles()

    def look(self, offers: Sequence[Offer]) -> MissingFiles:
        self._offers, self._looked_at = offers, self._clock.seconds()
        common = (_problem_of(self._fitter.common_edits) or _problem_of(self._check_disk)) if offers else None
        self.missing = MissingFiles(common, {} if common else self._by_device(offers))
        return self.missing

    def is_outdated(self) -> bool:
        """Files come and go under the same driver, as while a toolkit is installed."""
        before = self.missing
        if self._clock.seconds() - self._looked_at >= (
            _TROUBLED_LOOK_SECONDS if self.is_troubled else _LOOK_SECONDS
        ):
            self.look(self._offers)
        return self.missing != before

    def _by_device(self, offers: Sequence[Offer]) -> dict[str, Problem]:
        cards: dict[str, Card] = {offer.gpu.card.uuid: offer.gpu.card for offer in offers}
        of_card = {uuid: _problem_of(partial(self._gpus.card_edits, card)) for uuid, card in cards.items()}
        found = {}
        for gpu in (offer.gpu for offer in offers):
            # A partition that is made on demand has no files of its own yet.
            if gpu.partition and gpu.partition.uuid:
                found[gpu.name] = _problem_of(partial(self._gpus.partition_edits, gpu.card, gpu.partition))
            else:
                found[gpu.name] = of_card[gpu.card.uuid]
        # Under the device-plugin API a daemon is started before its device is offered.
        if under_mps := [offer.gpu.name for offer in offers if offer.mps and offer.door is Door.DRA]:
            no_mps = _problem_of(self._mps.require_available)
            found |= {name: found[name] or no_mps for name in under_mps}
        return {name: problem for name, problem in found.items() if problem}


def _problem_of(look: Callable[[], object]) -> Problem | None:
    try:
        look()
    except GpudraError as error:
        return None if error.problem.code in _OF_HARDWARE else error.problem
    return None
