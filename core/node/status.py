"""Describes the node as it is now: whether it can serve, what is wrong, and who holds each card."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from core.errors import STARTING, Code, GpudraError, Problem
from core.model.checkpoint import ClaimCheckpoint, DeviceHold
from core.model.claim import ObjectRef
from core.model.config import ServingApi
from core.model.device_plugin import PodDevice, card_of
from core.model.gpu import GpuUsage
from core.model.node_status import (
    CardReport,
    ConfigReport,
    GpuReading,
    Holder,
    NamespacedName,
    NodeReport,
    PartitionReport,
    ProfileReport,
    Readiness,
    RuntimeReport,
    device_plugin_holders,
)
from core.model.resource_slice import card_name_of
from core.node.advertisement import AdvertisementReconciler
from core.node.allocatable.devices import AllocatableDevices
from core.node.allocatable.labels import node_labels
from core.node.allocatable.offers import DeviceOffer, outcome
from core.node.config_manager import ConfigManager
from core.node.device_plugin.pod_devices import PodDeviceTracker
from core.node.discovery import DeviceDiscovery
from core.node.health.monitor import HealthMonitor
from core.node.inventory import Inventory, NodeDevice, card_availability
from core.node.prepared_claims import PreparedClaims
from core.ports.clock import Clock
from core.ports.cluster import NodeView
from core.ports.gpus import GpuBackend

# MERGED: Each card of a node as its report shows it: how it is offered, to whom it has gone, or why it is not.


def report_cards(
    inventory: Inventory, listing: AllocatableDevices | None, assignments: Sequence[PodDevice]
) -> tuple[CardReport, ...]:
    if inventory.driver is None:
        return ()
    # A card that has stopped answering is still on offer, as it was last seen.
    offered = {
        card_name_of(offer.device.name): offer.device.card for offer in (listing.offers if listing else ())
    }
    faulty = {name: card.last_seen for name, card in inventory.faulty if card.last_seen}
    cards = faulty | offered | {device.name: device.card for device in inventory.devices}
    known = [
        _card(NodeDevice(name, card, None), inventory, listing, assignments) for name, card in cards.items()
    ]
    strangers = [
        CardReport(name, it.index, it.uuid, problem=it.problem)
        for name, it in inventory.faulty
        if name not in cards
    ]
    return tuple(sorted([*known, *strangers], key=lambda card: card.index))


def _card(
    device: NodeDevice,
    inventory: Inventory,
    listing: AllocatableDevices | None,
    assignments: Sequence[PodDevice],
) -> CardReport:
    card, withheld = device.card, listing.withheld if listing else {}
    offers = [offer for offer in (listing.offers if listing else ()) if offer.device.card.uuid == card.uuid]
    whole = next((offer for offer in offers if offer.device.placement is None), None)
    availability = card_availability(card.uuid, inventory, [withheld.get(it.device.name) for it in offers])
    return CardReport(
        device.name,
        card.index,
        card.uuid,
        card.product_name,
        card.memory_bytes,
        api=offers[0].door if offers else ServingApi.NONE,
        resource=_resource(whole) if whole else None,
        replicas=whole.replicas if whole else 1,
        pods=_pods(card.uuid, assignments),
        problem=availability.reason,
        sharing=whole.sharing.value if whole and whole.shared else None,
        on_demand=any(offer.on_demand for offer in offers),
        monitored=card.monitored,
        partitions=tuple(
            PartitionReport(
                offer.device.name,
                partition.placement.profile.name,
                partition.placement.span,
                str(partition.uuid),
                _resource(offer),
                offer.replicas,
                offer.sharing.value if offer.shared else None,
                _pods(partition.uuid, assignments),
                withheld.get(offer.device.name),
            )
            for offer in offers
            if (partition := offer.device.partition)
        ),
        profiles=tuple(
            ProfileReport(it.name, it.id, it.memory_slices, it.memory_bytes)
            for it in (card.mig_profiles if any(offer.device.placement for offer in offers) else ())
        ),
    )


def _resource(offer: DeviceOffer) -> str | None:
    return offer.resource if offer.door is ServingApi.DEVICE_PLUGIN else None


def _pods(uuid: str | None, assignments: Sequence[PodDevice]) -> tuple[NamespacedName, ...]:
    return tuple(sorted((held.pod_name for held in assignments if card_of(held.unit) == uuid), key=str))


# MERGED: Finds the pods of claims that are reserved for a PodGroup, which names none of them.


# A group's later pods start without a call to the agent.
_LOOK_EVERY_SECONDS = 30


class PodGroupCache:
    def __init__(self, ledger: PreparedClaims, node: NodeView, clock: Clock) -> None:
        self._ledger = ledger
        self._node = node
        self._clock = clock
        self._pods: Mapping[ObjectRef, Sequence[ObjectRef]] = {}
        self._looked_at = 0.0

    def of(self, record: ClaimCheckpoint) -> Sequence[ObjectRef]:
        """Return the pods of any claim, as last seen."""
        return record.pods or self._pods.get(record.claim, ())

    def seconds_until_due(self) -> float | None:
        return _LOOK_EVERY_SECONDS if self._pods else None

    def refresh(self) -> None:
        """List the node's pods, but only while it has such a claim. Raises if they cannot be listed."""
        held = (it for it in self._ledger.records() if it.claim.namespace and it.live_holds)
        claims, now = {it.claim for it in held if not it.pods}, self._clock.seconds()
        if not claims:
            self._pods = {}
        elif claims - self._pods.keys() or now - self._looked_at >= _LOOK_EVERY_SECONDS:
            self._pods, self._looked_at = self._node.pods_using(claims), now


# MERGED: Describes the node as it is now: whether it can serve, what is wrong, and who holds each card.


class NodeStatusBuilder:
    def __init__(
        self,
        stock: DeviceDiscovery,
        ledger: PreparedClaims,
        policies: ConfigManager,
        dispatcher: AdvertisementReconciler,
        holders: PodDeviceTracker,
        monitor: HealthMonitor,
        gpus: GpuBackend,
        group_pods: PodGroupCache,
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

    def read_card(self, card: CardReport) -> GpuReading:
        usage = GpuUsage()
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
        return GpuReading(usage, (*by_claim, *by_unit), xids)

    def _holder(self, record: ClaimCheckpoint, hold: DeviceHold) -> Holder:
        pods = tuple(map(NamespacedName.of, self._group_pods.of(record)))
        claim = NamespacedName.of(record.claim)
        return Holder(claim, pods, admin_access=hold.admin_access, shares=hold.shares or 1)

    def _cards(self, inventory: Inventory) -> tuple[CardReport, ...]:
        listing = self._dispatcher.listing
        return report_cards(inventory, listing, self._holders.assignments)


def _report_runtime(listing: AllocatableDevices) -> RuntimeReport:
    injection, doors = listing.injection, {offer.door for offer in listing.offers} or {listing.policy.door}
    doubts = (
        it for door, it in injection.warnings.items() if door in doors and it.code is Code.RUNTIME_UNKNOWN
    )
    runtime, classic = injection.software.runtime, ServingApi.DEVICE_PLUGIN in doors
    return RuntimeReport(
        str(runtime) if runtime.name else "",
        injection.options.list_strategies if classic else (),
        injection.reason if classic else "",
        next(doubts, injection.software.doubt),
    )
