"""The devices by which a shared card or partition is published.

The scheduler takes the first device that fits, so claims spread over cards only if each replica is a device.
A claim can also ask for a number of `shares`, which takes one shareable device for the whole card. The
scheduler counts the two apart, so each lists only the room that the holders of the other leave.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fractions import Fraction

from core.config import Sharing
from core.devices import SHARES, Device, RequestPolicy, replica_name
from core.offering.offers import Offer
from core.quantity import MEBIBYTE, whole_mebibytes
from core.records import Hold

_NONE, _ONE = Fraction(0), Fraction(1)


@dataclass(frozen=True)
class Taken:
    """What claims have of one shared device."""

    replicas: tuple[str, ...] = ()
    """These are the names of replica devices."""
    shares: int = 0
    """These were allocated from the shareable device."""
    any_by_default: bool = False
    """A claim that named no shares has one, from when the card had no replica devices."""


def taken_by(holds: Iterable[Hold]) -> dict[str, Taken]:
    """Return what is taken of each shared device that any claim holds, by the device's name."""
    by_device = defaultdict[str, list[Hold]](list)
    for hold in (hold for hold in holds if hold.is_claims_share):
        by_device[hold.device].append(hold)
    return {
        device: Taken(
            tuple(sorted(hold.allocated or "" for hold in its if hold.allocated != device)),
            sum(hold.shares or 1 for hold in its if hold.allocated == device),
            any(hold.shares is None for hold in its if hold.allocated == device),
        )
        for device, its in by_device.items()
    }


def replica_devices(device: Device, offer: Offer, taken: Taken, consumable: bool) -> list[Device]:
    """Return the replicas that are held, and as many free ones as there is room for."""
    if offer.sharing is Sharing.MEMORY:
        return []
    room = offer.replicas - len(taken.replicas) - taken.shares
    if consumable and _is_all_shares(offer, taken):
        room = 0
    names, held = [replica_name(device.name, number) for number in range(offer.replicas)], set(taken.replicas)
    # The last stay listed, since the controller gives those to claims that the agent has not seen yet.
    listed = held.union([name for name in reversed(names) if name not in held][: max(room, 0)])
    replica = _as_replica(device, offer) if consumable else device
    return [replace(replica, name=name) for name in names if name in listed]


def shareable_device(device: Device, offer: Offer, taken: Taken) -> Device | None:
    """Return the device that gives out shares, if there is one. It needs consumable capacity."""
    room = offer.replicas - len(taken.replicas)
    if room < 1:
        return None
    if _is_all_shares(offer, taken):
        return _in_shares(device, offer, room)
    if offer.mps:
        return None
    # A default that can never be had keeps out the claims that name no shares, which would overbook the card.
    return _in_shares(device, offer, room, default=offer.replicas + 1)


def _is_all_shares(offer: Offer, taken: Taken) -> bool:
    """The first release published replicas as shares alone. A card stays so while claims hold those."""
    return offer.sharing is Sharing.MEMORY or taken.any_by_default or bool(offer.mps and taken.shares)


def _as_replica(device: Device, offer: Offer) -> Device:
    """It states its one share, since a selector that meets a missing capacity stops its pod everywhere."""
    if offer.mps:
        # Only a shareable device can keep a request for memory within what the daemon gives a client.
        return _in_shares(device, offer, 1)
    return replace(device, capacity={**device.capacity, SHARES: _ONE})


def _in_shares(device: Device, offer: Offer, shares: int, default: int = 1) -> Device:
    """A claim would take all of every other capacity, unless that is given a default of none."""
    capacity = {**device.capacity, SHARES: Fraction(shares)}
    policies = {name: RequestPolicy(_NONE, minimum=_NONE) for name in capacity}
    # The server refuses a step that leads beyond the capacity.
    policies[SHARES] = RequestPolicy(Fraction(default), minimum=_ONE, step=_ONE if shares > 1 else None)
    if offer.sharing is Sharing.MEMORY:
        mebibyte, capacity["memory"] = Fraction(MEBIBYTE), Fraction(whole_mebibytes(capacity["memory"]))
        policies["memory"] = RequestPolicy(capacity["memory"], minimum=mebibyte, step=mebibyte)
    elif mps := offer.mps:
        # The daemon gives every client one replica's part, so the scheduler must promise no more.
        policies[SHARES] = RequestPolicy(_ONE, valid_values=(_ONE,))
        if most := mps.limits.memory_bytes:
            policies["memory"] = RequestPolicy(_NONE, minimum=_NONE, maximum=Fraction(most))
    return replace(device, capacity=capacity, shareable=True, policies=policies)
