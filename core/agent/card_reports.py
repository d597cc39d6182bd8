"""Each card of a node as its report shows it: how it is offered, to whom it has gone, or why it is not."""

from collections.abc import Sequence

from core.devices import card_name_of
from core.holders import NamespacedName
from core.node.availability import card_availability
from core.node.inventory import Inventory, NodeDevice
from core.offering.listing import Listing
from core.offering.offers import Offer
from core.report import CardReport, Door, PartitionReport, ProfileReport
from core.units import Assignment, card_of


def report_cards(
    inventory: Inventory, listing: Listing | None, assignments: Sequence[Assignment]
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
    device: NodeDevice, inventory: Inventory, listing: Listing | None, assignments: Sequence[Assignment]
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
        api=offers[0].door if offers else Door.NONE,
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


def _resource(offer: Offer) -> str | None:
    return offer.resource if offer.door is Door.DEVICE_PLUGIN else None


def _pods(uuid: str | None, assignments: Sequence[Assignment]) -> tuple[NamespacedName, ...]:
    return tuple(sorted((held.pod_name for held in assignments if card_of(held.unit) == uuid), key=str))
