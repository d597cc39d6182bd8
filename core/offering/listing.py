"""What a node offers at one moment, and how that reads through each API."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property

from core.config import ReplicaPolicy, Sharing
from core.devices import Attribute, CounterId, Device, Feature, card_name_of
from core.node.injection import Injection
from core.node.inventory import Inventory
from core.node.policy import Policy
from core.offering.attributes import describe, nvlink_groups, within_entry_limit
from core.offering.offers import Offer
from core.offering.partitioning import counters_of
from core.offering.shared_devices import Taken, replica_devices, shareable_device
from core.problems import Code, Problem
from core.report import Door
from core.units import Unit, unit_ids


@dataclass(frozen=True)
class Listing:
    inventory: Inventory
    policy: Policy
    offers: tuple[Offer, ...] = ()
    withheld: Mapping[str, Problem] = field(default_factory=dict)
    """By device name, why an offer cannot be taken up now."""
    problems: tuple[Problem, ...] = ()
    injection: Injection = field(default_factory=Injection)
    unservable: frozenset[str] = frozenset()
    """The withheld devices that are sound, but that the host cannot put into a container."""
    held_units: frozenset[str] = frozenset()
    """The units of those devices that pods have."""
    taken: Mapping[str, Taken] = field(default_factory=dict)
    """What claims have of the shared devices, by name."""
    is_provisional: bool = False
    """Some devices are being set up and are expected in a moment, so it is not worth announcing."""

    @cached_property
    def by_name(self) -> Mapping[str, Offer]:
        """For prepare. It must fail where the runtime would start the container without its devices."""
        blocked = self.injection.blocked
        return {
            offer.device.name: replace(offer, fault=offer.fault or blocked.get(offer.door))
            for offer in self.offers
        }

    def through(self, door: Door) -> list[Offer]:
        """The offers that are open."""
        return [
            offer for offer in self.offers if offer.door is door and offer.device.name not in self.withheld
        ]

    @property
    def uses_dra(self) -> bool:
        if doors := {offer.door for offer in self.offers if not offer.fault}:
            return Door.DRA in doors
        return self.policy.door is Door.DRA and not self.inventory.vacant

    @property
    def why_nothing_is_served(self) -> Problem | None:
        """Return what the host lacks or the server refuses, if for that reason no device is on offer."""
        codes = Code.SLICE_REFUSED, Code.DISK_FAILED
        refused = (name for name, problem in self.withheld.items() if problem.code in codes)
        first = min((*self.unservable, *refused), default=None)
        if first is None or self.through(Door.DRA) or self.through(Door.DEVICE_PLUGIN):
            return None
        return self.withheld[first]

    @property
    def published_cards(self) -> set[str]:
        """Return the names of the cards that the slices are to list, tainted or not."""
        return {card_name_of(offer.device.name) for offer in self.offers if self._is_published(offer)}

    @cached_property
    def has_shared_devices(self) -> bool:
        return any(offer.shared and offer.door is Door.DRA for offer in self.offers)

    def has_replica_devices(self, offer: Offer) -> bool:
        return offer.shared and offer.sharing is not Sharing.MEMORY

    def units(self) -> dict[str, list[Unit]]:
        """A withheld device is listed as unhealthy, so that the node's capacity shows what is meant to be.

        `held_units` are left out: the kubelet would tell their pods that their devices had failed.
        """
        resources: dict[str, list[Unit]] = defaultdict(list)
        for offer in self.offers:
            if offer.door is Door.DEVICE_PLUGIN and (uuid := offer.device.uuid):
                healthy, numa_node = offer.device.name not in self.withheld, offer.device.card.numa_node
                ids = (id for id in unit_ids(uuid, offer.replicas) if id not in self.held_units)
                resources[offer.resource] += [Unit(id, healthy, numa_node) for id in ids]
        return dict(resources)

    @cached_property
    def devices(self) -> tuple[Device, ...]:
        """The scheduler takes the first fit, so the order of replicas decides whether they spread or pack."""
        numbered = [each for offer, device in self._described() for each in self._numbered(offer, device)]
        if self.policy.config.options.replica_policy is ReplicaPolicy.DISTRIBUTED:
            numbered.sort(key=lambda each: each[0])
        return tuple(within_entry_limit(device) for _, device in numbered)

    @cached_property
    def counters(self) -> Mapping[CounterId, Fraction]:
        counted = {card_name_of(device.name) for device in self.devices if device.counters}
        cards = {card_name_of(offer.device.name): offer.device for offer in self.offers}
        wholes = (replace(cards[name], placement=None) for name in sorted(counted))
        return {counter: amount for whole in wholes for counter, amount in counters_of(whole).items()}

    def _described(self) -> Iterator[tuple[Offer, Device]]:
        if not (driver := self.inventory.driver):
            return
        groups = nvlink_groups(
            list({offer.device.card.uuid: offer.device.card for offer in self.offers}.values())
        )
        for offer in filter(self._is_published, self.offers):
            device = describe(offer.device, driver, groups[offer.device.card.uuid])
            if offer.on_demand and self.policy.has(Feature.PARTITIONABLE_DEVICES):
                device = replace(device, counters=counters_of(offer.device))
            withdrawal = self.inventory.withdrawal_of(offer.device)
            yield offer, replace(device, taints=(withdrawal.taint,)) if withdrawal else device

    def _is_published(self, offer: Offer) -> bool:
        if offer.door is not Door.DRA or not self.inventory.driver:
            return False
        # The publisher is still given a device that the server has refused, so that it can try again.
        if (problem := self.withheld.get(offer.device.name)) is None or problem.code is Code.SLICE_REFUSED:
            return True
        withdrawal = self.inventory.withdrawal_of(offer.device)
        return bool(withdrawal and withdrawal.problem == problem and self.policy.has(Feature.DEVICE_TAINTS))

    def _numbered(self, offer: Offer, device: Device) -> Iterator[tuple[float, Device]]:
        """Yield the devices of one offer, each with the round in which it is given out if claims spread."""
        if not offer.shared:
            yield 0, device
            return
        sharing: dict[str, Attribute] = {"replicas": offer.replicas, "sharing": offer.sharing.value}
        device = replace(device, attributes={**device.attributes, **sharing})
        taken, consumable = self.taken.get(device.name, Taken()), self.policy.has(Feature.CONSUMABLE_CAPACITY)
        yield from enumerate(replica_devices(device, offer, taken, consumable))
        if consumable and (shareable := shareable_device(device, offer, taken)):
            yield 0 if offer.sharing is Sharing.MEMORY else math.inf, shareable
