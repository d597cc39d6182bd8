"""What a node offers at one moment, and how that reads through each API."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property

from core.attributes import describe_devices
from core.config import ReplicaPolicy
from core.devices import SHARES, Device, Feature, RequestPolicy, replica_name
from core.inventory import Inventory
from core.offers import Offer
from core.policy import Policy
from core.problems import Problem
from core.report import Door
from core.units import Unit, unit_ids

_MIB = Fraction(1024**2)


@dataclass(frozen=True)
class Listing:
    inventory: Inventory
    policy: Policy
    offers: tuple[Offer, ...] = ()
    withheld: Mapping[str, Problem] = field(default_factory=dict)
    """By UUID, why an offer cannot be taken up now."""
    problems: tuple[Problem, ...] = ()

    def through(self, door: Door) -> list[Offer]:
        """The offers that are open."""
        return [o for o in self.offers if o.door is door and o.gpu.card.uuid not in self.withheld]

    @property
    def uses_dra(self) -> bool:
        if self.offers:
            return any(offer.door is Door.DRA for offer in self.offers)
        return self.policy.door is Door.DRA and not self.inventory.vacant

    def units(self) -> dict[str, list[Unit]]:
        """A withheld card is listed as unhealthy, so that the node's capacity shows what is meant to be."""
        resources: dict[str, list[Unit]] = defaultdict(list)
        for offer in (offer for offer in self.offers if offer.door is Door.DEVICE_PLUGIN):
            card = offer.gpu.card
            healthy = card.uuid not in self.withheld
            resources[offer.resource] += [
                Unit(id, healthy, card.numa_node) for id in unit_ids(card.uuid, offer.replicas)
            ]
        return dict(resources)

    @cached_property
    def devices(self) -> tuple[Device, ...]:
        whole = {device.name: device for device in describe_devices(self.inventory)}
        offers = self.through(Door.DRA)
        if self.policy.has(Feature.CONSUMABLE_CAPACITY):
            return tuple(
                _in_shares(whole[o.gpu.name], o.replicas) if o.shared else whole[o.gpu.name] for o in offers
            )
        # The scheduler takes the first fit, so the order decides between spreading and packing.
        replicas = [(number, offer) for offer in offers for number in range(offer.replicas)]
        if self.policy.config.options.replica_policy is ReplicaPolicy.DISTRIBUTED:
            replicas.sort(key=lambda replica: replica[0])
        return tuple(
            _replica(whole[o.gpu.name], n, o.replicas) if o.shared else whole[o.gpu.name] for n, o in replicas
        )


def _replica(card: Device, number: int, replicas: int) -> Device:
    return replace(
        card, name=replica_name(card.name, number), attributes={**card.attributes, "replicas": replicas}
    )


def _in_shares(card: Device, replicas: int) -> Device:
    """A claim takes one share, and no memory unless it asks: otherwise the first would take all of it."""
    one, none = Fraction(1), Fraction(0)
    policies = {
        SHARES: RequestPolicy(one, minimum=one, step=one),
        "memory": RequestPolicy(none, none, step=_MIB),
    }
    capacity = {**card.capacity, SHARES: Fraction(replicas)}
    return Device(
        card.name,
        {**card.attributes, "replicas": replicas},
        capacity,
        shareable=True,
        policies={name: policies[name] for name in capacity},
    )
