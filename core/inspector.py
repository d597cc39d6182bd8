"""Describes the node as it is now: whether it can serve, what is wrong, and who holds each card."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from core.cards import Usage
from core.dispatcher import Dispatcher
from core.inventory import Gpu, Inventory
from core.labels import node_labels
from core.ledger import Ledger
from core.offers import Offer, outcome
from core.policy import PolicyKeeper
from core.ports.gpus import Gpus
from core.problems import GpudraError, Problem
from core.report import CardReport, ConfigReport, Door, Holder, NodeReport, Readiness, Reading
from core.stock import Stock
from core.units import Assignment, card_of


class Inspector:
    def __init__(
        self, stock: Stock, ledger: Ledger, policies: PolicyKeeper, dispatcher: Dispatcher, gpus: Gpus
    ) -> None:
        self._stock = stock
        self._ledger = ledger
        self._policies = policies
        self._dispatcher = dispatcher
        self._gpus = gpus

    def report(
        self, blank: NodeReport, obstacles: Sequence[Problem] = (), warnings: Sequence[Problem] = ()
    ) -> NodeReport:
        """`obstacles` are what keeps the agent from serving, apart from the hardware and the config."""
        inventory, policy, listing = self._stock.inventory, self._policies.policy, self._dispatcher.listing
        if inventory.vacant:
            return replace(blank, readiness=Readiness.IDLE)
        config_faults = [self._policies.fault] if self._policies.fault else []
        # One bad card is not a reason to hold up a rollout; a node with nothing but bad cards is.
        cardless = not inventory.gpus and (not policy or policy.config.options.fail_on_init_error)
        blocking = (*(inventory.problems if cardless else ()), *(() if policy else config_faults), *obstacles)
        others = (
            *inventory.problems,
            *config_faults,
            *(policy.config.warnings if policy else ()),
            *(listing.problems if listing else ()),
            *warnings,
        )
        return replace(
            blank,
            readiness=Readiness.NOT_READY if blocking else Readiness.READY,
            driver_version=inventory.driver.version if inventory.driver else None,
            cards=self._cards(inventory),
            problems=tuple(dict.fromkeys((*blocking, *others))),
            config=ConfigReport(
                policy.config.name if policy else None,
                self._policies.available,
                outcome(listing.offers) if listing else "",
                policy.reason if policy else "",
            ),
        )

    def labels(self, machine: str | None) -> dict[str, str | None]:
        """None at all while the cards are not known, so that a driver upgrade changes no label."""
        listing = self._dispatcher.listing
        if not (listing and listing.offers and listing.inventory.driver):
            return {}
        return node_labels(listing.inventory.driver, listing.offers, machine)

    def missing_files(self) -> list[Problem]:
        """What would fail the next prepare, found before a pod has to meet it."""
        listing = self._dispatcher.listing
        try:
            if listing and listing.through(Door.DRA):
                self._gpus.driver_edits(listing.inventory.working_driver())
        except GpudraError as error:
            return [error.problem]
        return []

    def read_card(self, card: CardReport) -> Reading:
        usage = Usage()
        if card.uuid and not card.problem:
            with suppress(GpudraError):
                usage = self._gpus.usage(card.uuid)
        by_claim = [
            Holder(record.claim.namespace, pod, record.claim.name)
            for record, hold in self._ledger.holds_on(card.uuid or "")
            if not hold.released and hold.resource is None
            for pod in [pod.name for pod in record.pods] or [""]
        ]
        by_unit = [Holder(held.namespace, held.pod) for held in self._assigned(card.uuid)]
        return Reading(usage, tuple(dict.fromkeys((*by_claim, *by_unit))))

    def _cards(self, inventory: Inventory) -> tuple[CardReport, ...]:
        # A card that has stopped answering is still on offer, as it was last seen.
        gpus = {gpu.name: gpu for gpu in (*(offer.gpu for offer in self._offers()), *inventory.gpus)}
        known = [self._card(gpu, inventory) for gpu in gpus.values()] if inventory.driver else []
        strangers = [
            CardReport(name, card.index, card.uuid, problem=card.problem)
            for name, card in inventory.faulty
            if name not in gpus
        ]
        return tuple(sorted([*known, *strangers], key=lambda card: card.index))

    def _card(self, gpu: Gpu, inventory: Inventory) -> CardReport:
        card, listing = gpu.card, self._dispatcher.listing
        pods = tuple(sorted(f"{held.namespace}/{held.pod}" for held in self._assigned(card.uuid)))
        problem = inventory.withdrawn.get(gpu.name) or (listing.withheld.get(card.uuid) if listing else None)
        report = CardReport(
            gpu.name,
            card.index,
            card.uuid,
            card.product_name,
            card.memory_bytes,
            Door.NONE,
            pods=pods,
            problem=problem,
        )
        for offer in (offer for offer in self._offers() if offer.gpu.name == gpu.name):
            resource = offer.resource if offer.door is Door.DEVICE_PLUGIN else None
            report = replace(report, api=offer.door, resource=resource, replicas=offer.replicas)
        return report

    def _offers(self) -> Sequence[Offer]:
        return listing.offers if (listing := self._dispatcher.listing) else ()

    def _assigned(self, uuid: str | None) -> list[Assignment]:
        return [held for held in self._dispatcher.assignments or () if card_of(held.unit) == uuid]
