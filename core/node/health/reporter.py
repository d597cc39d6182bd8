"""Tells those who hold a device that it has failed: in Events on their pods, and through the kubelet."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from core.errors import GpudraError, Problem
from core.model.checkpoint import ClaimCheckpoint, overlap
from core.model.claim import ObjectRef
from core.model.config import ServingApi
from core.model.device_plugin import card_of
from core.model.node_status import NamespacedName
from core.model.resource_slice import replica_name
from core.node.advertisement import AdvertisementReconciler
from core.node.device_plugin.pod_devices import PodDeviceTracker
from core.node.discovery import DeviceDiscovery
from core.node.inventory import Availability, Withdrawal, availability_by_name, device_availability
from core.node.prepared_claims import PreparedClaims
from core.ports.cluster import ClaimReader, NodeView
from core.ports.events import EventRecorder


class HealthReporter:
    def __init__(
        self,
        stock: DeviceDiscovery,
        ledger: PreparedClaims,
        dispatcher: AdvertisementReconciler,
        holders: PodDeviceTracker,
        claims: ClaimReader,
        node: NodeView,
        reporter: EventRecorder,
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
        for offer in (offer for offer in (listing.offers if listing else ()) if offer.door is ServingApi.DRA):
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

    def _claims_hit(self, fault: Withdrawal) -> Iterator[ClaimCheckpoint]:
        for record, hold in self._ledger.holds_on(fault.uuid or ""):
            if record.claim.namespace and not hold.released and overlap(hold.slices, fault.slices):
                yield record

    def _pods_of(self, record: ClaimCheckpoint) -> tuple[ObjectRef, ...]:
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
