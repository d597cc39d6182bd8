"""Describes the node as it is now: whether it can serve, what is wrong, and who holds each card."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from core.cards import Usage
from core.inventory import Inventory
from core.ledger import Ledger
from core.ports.gpus import Gpus
from core.problems import GpudraError, Problem
from core.report import CardReport, Holder, NodeReport, Readiness, Reading
from core.stock import Stock


class Inspector:
    def __init__(self, stock: Stock, ledger: Ledger, gpus: Gpus) -> None:
        self._stock = stock
        self._ledger = ledger
        self._gpus = gpus

    def report(
        self, blank: NodeReport, obstacles: Sequence[Problem], warnings: Sequence[Problem]
    ) -> NodeReport:
        """`obstacles` are what keeps the agent from serving, apart from the hardware."""
        inventory = self._stock.inventory
        if inventory.vacant:
            return replace(blank, readiness=Readiness.IDLE)
        # One bad card is not a reason to hold up a rollout; a node with nothing but bad cards is.
        blocking = (*(() if inventory.gpus else inventory.problems), *obstacles)
        return replace(
            blank,
            readiness=Readiness.NOT_READY if blocking else Readiness.READY,
            driver_version=inventory.driver.version if inventory.driver else None,
            cards=_cards(inventory),
            problems=tuple(dict.fromkeys((*blocking, *inventory.problems, *warnings))),
        )

    def missing_files(self) -> list[Problem]:
        """What would fail the next prepare, found before a pod has to meet it."""
        inventory = self._stock.inventory
        try:
            if inventory.offered:
                self._gpus.driver_edits(inventory.working_driver())
        except GpudraError as error:
            return [error.problem]
        return []

    def read_card(self, card: CardReport) -> Reading:
        usage = Usage()
        if card.uuid and not card.problem:
            with suppress(GpudraError):
                usage = self._gpus.usage(card.uuid)
        holders = [
            Holder(record.claim.namespace, pod, record.claim.name)
            for record, hold in self._ledger.holds_on(card.uuid or "")
            if not hold.released
            for pod in [pod.name for pod in record.pods] or [""]
        ]
        return Reading(usage, tuple(holders))


def _cards(inventory: Inventory) -> tuple[CardReport, ...]:
    working = [
        CardReport(
            gpu.name,
            gpu.card.index,
            gpu.card.uuid,
            gpu.card.product_name,
            gpu.card.memory_bytes,
            problem=inventory.withdrawn.get(gpu.name),
        )
        for gpu in inventory.gpus
    ]
    faulty = [
        CardReport(name, card.index, card.uuid, problem=card.problem) for name, card in inventory.faulty
    ]
    return tuple(sorted([*working, *faulty], key=lambda card: card.index))
