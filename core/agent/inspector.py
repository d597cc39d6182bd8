"""Describes the node as it is now: whether it can serve, what is wrong, and who holds each card."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from core.agent.card_reports import report_cards
from core.agent.dispatcher import Dispatcher
from core.agent.group_pods import GroupPods
from core.agent.holders import UnitHolders
from core.cards import Usage
from core.health.monitor import Monitor
from core.holders import Holder, NamespacedName, device_plugin_holders
from core.node.inventory import Inventory
from core.node.ledger import Ledger
from core.node.policy import PolicyKeeper
from core.node.stock import Stock
from core.offering.labels import node_labels
from core.offering.listing import Listing
from core.offering.offers import outcome
from core.ports.gpus import Gpus
from core.problems import STARTING, Code, GpudraError, Problem
from core.records import Hold, Record
from core.report import CardReport, ConfigReport, Door, NodeReport, Readiness, Reading, RuntimeReport


class Inspector:
    def __init__(
        self,
        stock: Stock,
        ledger: Ledger,
        policies: PolicyKeeper,
        dispatcher: Dispatcher,
        holders: UnitHolders,
        monitor: Monitor,
        gpus: Gpus,
        group_pods: GroupPods,
    ) -> None:
        self._stock = stock
        self._ledger = ledger
        self._policies = policies
        self._dispatcher = dispatcher
        self._holders = holders
        self._monitor = monitor
        self._gpus = gpus
        self._group_pods = group_pods

    def report(
        self, blank: NodeReport, obstacles: Sequence[Problem] = (), warnings: Sequence[Problem] = ()
    ) -> NodeReport:
        """`obstacles` are what keeps the agent from serving, apart from the hardware and the config."""
        inventory, policy, listing = self._stock.inventory, self._policies.policy, self._dispatcher.listing
        if inventory.vacant:
            return replace(blank, readiness=Readiness.IDLE)
        config_faults = [self._policies.fault] if self._policies.fault else []
        if listing and listing.is_provisional and not self._dispatcher.has_offered:
            obstacles = [*obstacles, STARTING]
        # One bad card is not a reason to hold up a rollout; a node with nothing but bad cards is.
        cardless = not inventory.devices and (not policy or policy.config.options.fail_on_init_error)
        if listing and (lack := listing.why_nothing_is_served):
            obstacles = [*obstacles, lack]
        blocking = (*(inventory.problems if cardless else ()), *(() if policy else config_faults), *obstacles)
        others = (
            *inventory.problems,
            *inventory.warnings,
            *config_faults,
            *(policy.config.warnings if policy else ()),
            *(listing.problems if listing else ()),
            *self._monitor.problems,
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
            runtime=_report_runtime(listing) if listing else None,
        )

    def labels(self, machine: str | None, present: Iterable[str]) -> dict[str, str | None]:
        """None at all while the cards are not known, so that a driver upgrade changes no label."""
        listing = self._dispatcher.listing
        if not (listing and listing.offers and listing.inventory.driver):
            return {}
        strategy = listing.policy.config.options.mig_strategy
        return node_labels(listing.inventory.driver, listing.offers, machine, strategy, present)

    def read_card(self, card: CardReport) -> Reading:
        usage = Usage()
        if card.uuid and not card.problem:
            with suppress(GpudraError):
                usage = self._gpus.usage(card.uuid)
        by_claim = [
            self._holder(record, hold)
            for record, hold in self._ledger.holds_on(card.uuid or "")
            if not hold.released and hold.resource is None
        ]
        by_unit = [*device_plugin_holders(card.pods, card.resource)]
        for partition in card.partitions:
            by_unit += device_plugin_holders(partition.pods, partition.resource)
        xids = {number: count for (uuid, number), count in self._monitor.heard.items() if uuid == card.uuid}
        return Reading(usage, (*by_claim, *by_unit), xids)

    def _holder(self, record: Record, hold: Hold) -> Holder:
        pods = tuple(map(NamespacedName.of, self._group_pods.of(record)))
        claim = NamespacedName.of(record.claim)
        return Holder(claim, pods, admin_access=hold.admin_access, shares=hold.shares or 1)

    def _cards(self, inventory: Inventory) -> tuple[CardReport, ...]:
        listing = self._dispatcher.listing
        return report_cards(inventory, listing, self._holders.assignments)


def _report_runtime(listing: Listing) -> RuntimeReport:
    injection, doors = listing.injection, {offer.door for offer in listing.offers} or {listing.policy.door}
    doubts = (
        it for door, it in injection.warnings.items() if door in doors and it.code is Code.RUNTIME_UNKNOWN
    )
    runtime, classic = injection.software.runtime, Door.DEVICE_PLUGIN in doors
    return RuntimeReport(
        str(runtime) if runtime.name else "",
        injection.options.list_strategies if classic else (),
        injection.reason if classic else "",
        next(doubts, injection.software.doubt),
    )
