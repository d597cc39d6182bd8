"""Passes work from the dispatcher to each card's worker, and the outcome back, so that neither waits."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from core.device_plugin.grants import Wiring
from core.device_plugin.leases import Leases
from core.device_plugin.terms import Offers
from core.device_plugin.wirer import HostTerms, Wirer
from core.offering.offers import Offer
from core.problems import Problem
from core.report import Door
from core.triggers import Cards, Trigger, Triggers
from core.units import Assignment


@dataclass(frozen=True)
class Plan:
    """How the node's cards are to be offered."""

    offers: Offers
    servable: frozenset[str]
    """The names of the devices that neither a fault nor the host keeps from pods."""
    host: HostTerms | None
    assignments: Sequence[Assignment]
    dra_served: bool

    def cards_changed_since(self, before: "Plan | None") -> Cards:
        if before is None or replace(self, offers=before.offers, servable=before.servable) != before:
            return None
        return {
            offer.device.card.uuid
            for one, other in ((self, before), (before, self))
            for name, offer in one.offers.items()
            if offer != other.offers.get(name) or (name in one.servable) != (name in other.servable)
        }


@dataclass(frozen=True)
class Outcome:
    """What has come of one offer. With no problem, a device of DRA's is ready."""

    terms: object
    awaits: Problem | None = None
    """It waits for its present holders, or for an answer about them."""
    failure: Problem | None = None
    wiring: Wiring | None = None


class CardSetup:
    def __init__(self, leases: Leases, wirer: Wirer, triggers: Triggers) -> None:
        self._leases = leases
        self._wirer = wirer
        self._triggers = triggers
        self._lock = threading.Lock()
        self.plan: Plan | None = None
        self.outcomes: Mapping[str, Mapping[str, Outcome]] = {}
        """By card, and then by device name. It is replaced whole."""

    def order(self, plan: Plan) -> None:
        if plan != self.plan:
            before, self.plan = self.plan, plan
            self._triggers.fire(Trigger.PLAN, plan.cards_changed_since(before))

    def is_waiting(self, uuid: str) -> bool:
        """Return whether something on the card waits for its holders to end, or for another try."""
        outcomes = self.outcomes.get(uuid, {}).values()
        return self._leases.is_closing(uuid) or any(it.awaits or it.failure for it in outcomes)

    def reconcile(self, uuid: str) -> None:
        """Bring one card's leases and wiring in line with the plan. Only its own worker calls this."""
        if not (plan := self.plan):
            return
        offers = {name: offer for name, offer in plan.offers.items() if offer.device.card.uuid == uuid}
        # What is about to be taken down must not be handed out, even if the plan changes back meanwhile.
        before = self.outcomes.get(uuid, {})
        self._report(uuid, {name: it for name, it in before.items() if _stands(it, offers.get(name))})
        waiting = self._leases.settle(uuid, offers, plan.assignments, plan.dra_served)
        ready = [it for name, it in offers.items() if name in plan.servable and name not in waiting]
        wired = self._wirer.wire(uuid, [it for it in ready if it.door is Door.DEVICE_PLUGIN], plan.host)
        self._report(
            uuid, {name: _outcome(it, waiting.get(name), wired.get(name)) for name, it in offers.items()}
        )

    def _report(self, uuid: str, outcomes: Mapping[str, Outcome]) -> None:
        with self._lock:
            if outcomes == self.outcomes.get(uuid, {}):
                return
            self.outcomes = {**self.outcomes, uuid: outcomes}
        self._triggers.fire(Trigger.SET_UP)


def outcome_of(offer: Offer, outcomes: Mapping[str, Mapping[str, Outcome]]) -> Outcome | None:
    """Return None until the card's worker has dealt with the offer on its present terms."""
    outcome = outcomes.get(offer.device.card.uuid, {}).get(offer.device.name)
    return outcome if outcome and _stands(outcome, offer) else None


def _stands(outcome: Outcome, offer: Offer | None) -> bool:
    return offer is not None and outcome.terms == _terms(offer)


def _terms(offer: Offer) -> object:
    """Return what a holder is promised. While only other details change, a device stays on offer."""
    return offer.door, offer.device.uuid, offer.resource, offer.shared, offer.mps


def _outcome(offer: Offer, awaits: Problem | None, wired: Wiring | Problem | None) -> Outcome:
    if isinstance(wired, Problem):
        return Outcome(_terms(offer), failure=wired)
    return Outcome(_terms(offer), awaits, wiring=wired)
