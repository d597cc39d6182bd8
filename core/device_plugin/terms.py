"""Whether a hold agrees with how its device is offered now, and what waits if it does not."""

from collections.abc import Mapping

from core.offering.offers import Offer
from core.problems import Code, Problem
from core.records import Hold, Record, overlap
from core.report import Door

LEASE_PREFIX = "device-plugin-"

Offers = Mapping[str, Offer]
"""By device name."""


def lease_uid(offer: Offer) -> str:
    return f"{LEASE_PREFIX}{offer.device.uuid}"


def is_in_place(record: Record, hold: Hold, offers: Offers) -> bool:
    """Whether the device is still offered on the terms on which it is held."""
    offer = offers.get(hold.device)
    if offer is None or (hold.shared, hold.mps if hold.shared else None) != (offer.shared, offer.mps):
        return False
    if hold.resource is None:
        return offer.door is Door.DRA
    same_units = record.claim.uid == lease_uid(offer) and (hold.shared or hold.resource == offer.resource)
    return offer.door is Door.DEVICE_PLUGIN and same_units


def is_in_the_way(record: Record, hold: Hold, offer: Offer, offers: Offers) -> bool:
    if hold.released:
        return (
            offer.door is Door.DEVICE_PLUGIN and hold.obstructs and overlap(hold.slices, offer.device.slices)
        )
    if hold.admin_access or is_in_place(record, hold, offers):
        return False
    of_the_other_api = bool(hold.resource) != (offer.door is Door.DEVICE_PLUGIN)
    return of_the_other_api or overlap(hold.slices, offer.device.slices)


def awaits(offer: Offer, holder: str) -> Problem:
    terms = {Door.DRA: "through DRA", Door.DEVICE_PLUGIN: f"as {offer.resource}"}.get(offer.door)
    fate = f"offered {_manner(offer)} {terms}" if terms else "excluded"
    return Problem(
        Code.GPU_AWAITS_HOLDERS,
        f"{offer.device.card} is to be {fate}, and waits for {holder}",
        "Nothing is needed: it then changes over by itself",
    )


def _manner(offer: Offer) -> str:
    if offer.shared:
        return "in shares"
    return "in partitions" if offer.device.placement else "whole"
