"""Tells those who hold a device that it has failed: in Events on their pods, and through the kubelet."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from core.agent.dispatcher import Dispatcher
from core.agent.holders import UnitHolders
from core.claims import Ref
from core.devices import replica_name
from core.holders import NamespacedName
from core.node.availability import Availability, availability_by_name, device_availability
from core.node.inventory import Withdrawal
from core.node.ledger import Ledger
from core.node.stock import Stock
from core.ports.cluster import Claims, NodeView, Reporter
from core.problems import GpudraError, Problem
from core.records import Record, overlap
from core.report import Door
from core.units import card_of


class Herald:
    def __init__(
        self,
        stock: Stock,
        ledger: Ledger,
        dispatcher: Dispatcher,
        holders: UnitHolders,
        claims: Claims,
        node: NodeView,
        reporter: Reporter,
    ) -> None:
        self._stock = stock
        self._ledger = ledger
        self._dispatcher = dispatcher
        self._holders = holders
        self._claims = claims
        self._node = node
        self._reporter = reporter
        self._told: set[tuple[str | NamespacedName, Problem]] = set()
        """The faults that have been told to a claim, by its UID, or to a pod of the device-plugin API."""

    def warn_holders(self) -> None:
        """Each once for each fault. For one thread. Raises if pods cannot be listed; a repeat goes on."""
        faults = [it for it in self._stock.inventory.withdrawals if not Availability(it.problem).healthy]
        self._told = {told for told in self._told if any(told[1] == it.problem for it in faults)}
        for fault in faults:
            for record in self._claims_hit(fault):
                if (record.claim.uid, fault.problem) not in self._told:
                    self._reporter.warn_claim(record.claim, self._pods_of(record), fault.problem)
                    self._told.add((record.claim.uid, fault.problem))
        for fault in faults:
            self._warn_classic_pods(fault)

    def device_health(self) -> Mapping[str, Problem | None]:
        """By name, every device that a claim could have, with its fault if it has one."""
        inventory, listing = self._stock.inventory, self._dispatcher.listing
        health: dict[str, Problem | None] = {}
        for offer in (offer for offer in (listing.offers if listing else ()) if offer.door is Door.DRA):
            in_replicas = listing and listing.has_replica_devices(offer)
            replicas = (
                replica_name(offer.device.name, n) for n in range(offer.replicas if in_replicas else 0)
            )
            fault = device_availability(offer.device, inventory).fault
            health |= dict.fromkeys((offer.device.name, *replicas), fault)
        # A card that was lost before the agent started is known only from its holders.
        for hold in (it for record in self._ledger.records() for it in record.live_holds if not it.resource):
            if hold.device not in health:
                health[hold.device] = availability_by_name(hold.device, inventory).fault
        return health

    def _claims_hit(self, fault: Withdrawal) -> Iterator[Record]:
        for record, hold in self._ledger.holds_on(fault.uuid or ""):
            if record.claim.namespace and not hold.released and overlap(hold.slices, fault.slices):
                yield record

    def _pods_of(self, record: Record) -> tuple[Ref, ...]:
        """The record knows only those that the claim had when it was prepared."""
        with suppress(GpudraError):
            return self._claims.fetch(record.claim).pods
        return record.pods

    def _warn_classic_pods(self, fault: Withdrawal) -> None:
        listing = self._dispatcher.listing
        devices = (offer.device for offer in (listing.offers if listing else ()))
        hit = {
            device.uuid
            for device in devices
            if device.card.uuid == fault.uuid and overlap(device.slices, fault.slices)
        }
        held = (it for it in self._holders.assignments if card_of(it.unit) in {*hit, fault.uuid})
        untold = {(it.pod_name, fault.problem) for it in held} - self._told
        for pod in self._node.gpu_pods() if untold else ():
            if (NamespacedName.of(pod.ref), fault.problem) in untold:
                self._reporter.warn_pod(pod.ref, fault.problem)
        self._told |= untold
