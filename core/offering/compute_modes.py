"""Narrows the offers of a card to what can run in the compute mode that its administrator left it in."""

from collections.abc import Sequence
from dataclasses import replace

from core.cards import Card, ComputeMode
from core.offering.offers import Offer
from core.problems import Code, Problem
from core.report import Door


def fit_compute_modes(offers: Sequence[Offer]) -> tuple[list[Offer], list[Problem]]:
    """Return the offers that can be served, and a warning for each card that loses its replicas."""
    fitted = [_fit(offer) for offer in offers]
    return [offer for offer, _ in fitted], [problem for _, problem in fitted if problem]


def admits_one_process(card: Card) -> bool:
    return _mode(card) is ComputeMode.EXCLUSIVE_PROCESS


def mode_conflict(card: Card, consequence: str) -> Problem:
    mode = card.compute_mode or ComputeMode.DEFAULT
    return Problem(
        Code.COMPUTE_MODE_CONFLICT,
        f"{card} was left in compute mode {mode.value}, {consequence}",
        f"Run `nvidia-smi -i {card.index} -c DEFAULT` on the node",
    )


def _fit(offer: Offer) -> tuple[Offer, Problem | None]:
    card = offer.device.card
    if offer.door is Door.NONE:
        return offer, None
    if _mode(card) is ComputeMode.PROHIBITED:
        fault = mode_conflict(card, "which admits no process, so it is not offered")
        # A daemon's lease would set a mode of its own, and so hide the administrator's next change.
        return replace(offer, fault=fault, replicas=1 if offer.mps else offer.replicas), None
    if admits_one_process(card) and offer.shared and not offer.mps:
        consequence = (
            f"which admits one process, so it is offered once instead of as {offer.replicas} replicas"
        )
        return replace(offer, replicas=1), mode_conflict(card, consequence)
    return offer, None


def _mode(card: Card) -> ComputeMode | None:
    """The mode is the whole card's, and does not govern partitions."""
    return None if card.mig_enabled else card.compute_mode
