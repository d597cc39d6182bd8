"""Tells those who hold a device that it has failed: in Events on their pods, and through the kubelet."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from core.errors import GpudraError, Problem
from core.model.checkpoint import ClaimCheckpoint, overlap
from core.model.claim import ObjectRef
from core.model.config import ServingApi
from core.model.device_plugin import gpu_of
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
        discovery: DeviceDiscovery,
        prepared_claims: PreparedClaims,
        advertisement: AdvertisementReconciler,
        holders: PodDeviceTracker,
        claims: ClaimReader,
        node: NodeView,
        recorder: EventRecorder,
    ) -> None:
        self._discovery = discovery
        self._prepared_claims = prepared_claims
        self._advertisement = advertisement
        self._holders = holders
        self._claims = claims
        self._node = node
        self._recorder = recorder
        self._told: set[tuple[str | NamespacedName, Problem]] = set()
        """The faults that have been told to a claim, by its UID, or to a pod of the device-plugin API."""

    def warn_holders(self) -> None:
        """Each once for each fault. For one thread. Raises if pods cannot be listed; a repeat goes on."""
        faults = [it for it in self._discovery.inventory.withdrawals if not Availability(it.problem).healthy]
        self._told = {told for told in self._told if any(told[1] == it.problem for it in faults)}
        for fault in faults:
            for checkpoint in self._claims_hit(fault):
                if (checkpoint.claim.uid, fault.problem) not in self._told:
                    self._recorder.warn_claim(checkpoint.claim, self._pods_of(checkpoint), fault.problem)
                    self._told.add((checkpoint.claim.uid, fault.problem))
        for fault in faults:
            self._warn_classic_pods(fault)

    def device_health(self) -> Mapping[str, Problem | None]:
        """By name, every device that a claim could have, with its fault if it has one."""
        inventory, allocatable = self._discovery.inventory, self._advertisement.allocatable
        health: dict[str, Problem | None] = {}
        for offer in (
            offer
            for offer in (allocatable.offers if allocatable else ())
            if offer.serving_api is ServingApi.DRA
        ):
            in_replicas = allocatable and allocatable.has_replica_devices(offer)
            replicas = (
                replica_name(offer.device.name, n) for n in range(offer.replicas if in_replicas else 0)
            )
            fault = device_availability(offer.device, inventory).fault
            health |= dict.fromkeys((offer.device.name, *replicas), fault)
        # A GPU that was lost before the agent started is known only from its holders.
        for hold in (
            it
            for checkpoint in self._prepared_claims.checkpoints()
            for it in checkpoint.live_holds
            if not it.resource
        ):
            if hold.device not in health:
                health[hold.device] = availability_by_name(hold.device, inventory).fault
        return health

    def _claims_hit(self, fault: Withdrawal) -> Iterator[ClaimCheckpoint]:
        for checkpoint, hold in self._prepared_claims.holds_on(fault.uuid or ""):
            if checkpoint.claim.namespace and not hold.released and overlap(hold.slices, fault.slices):
                yield checkpoint

    def _pods_of(self, checkpoint: ClaimCheckpoint) -> tuple[ObjectRef, ...]:
        """The record knows only those that the claim had when it was prepared."""
        with suppress(GpudraError):
            return self._claims.fetch(checkpoint.claim).pods
        return checkpoint.pods

    def _warn_classic_pods(self, fault: Withdrawal) -> None:
        allocatable = self._advertisement.allocatable
        devices = (offer.device for offer in (allocatable.offers if allocatable else ()))
        hit = {
            device.uuid
            for device in devices
            if device.gpu.uuid == fault.uuid and overlap(device.slices, fault.slices)
        }
        held = (it for it in self._holders.assignments if gpu_of(it.unit) in {*hit, fault.uuid})
        untold = {(it.pod_name, fault.problem) for it in held} - self._told
        for pod in self._node.gpu_pods() if untold else ():
            if (NamespacedName.of(pod.ref), fault.problem) in untold:
                self._recorder.warn_pod(pod.ref, fault.problem)
        self._told |= untold
