"""Tries prepare's own plan on the most favourable allocations of some devices to a claim."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from core.allocation.requests import MOST_DEVICES, Ask
from core.claims import AllocatedDevice, Claim, ConfigKind, DeviceConfig, Mps, Ref
from core.config import Sharing
from core.devices import DRIVER_NAME
from core.fitting.plan import plan_claim
from core.node.inventory import NodeDevice
from core.offering.architectures import most_mps_clients
from core.offering.offers import Offer
from core.problems import Refusal
from core.quantity import MEBIBYTE
from core.validation.findings import Budget
from core.validation.sample_cards import RECENT_DRIVER
from core.validation.selector_facts import Facts

_POSITION = re.compile("0|[1-9][0-9]?")
# A partition that is made on demand has no UUID yet, and goes by its device's name.
_IDENTITIES = {
    ConfigKind.GPU: re.compile("GPU-.+"),
    ConfigKind.MIG: re.compile("MIG-.+|gpu-[0-9]+-mig-.+"),
}


@dataclass(frozen=True)
class Choice:
    """One alternative of a request is given devices of one sort."""

    ask: Ask
    offer: Offer
    facts: Facts
    distinct: bool
    """A constraint keeps it from getting several replicas of one device."""

    @property
    def allocated(self) -> AllocatedDevice:
        device = AllocatedDevice(
            self.ask.name, DRIVER_NAME, "", self.offer.device.name, self.ask.admin_access
        )
        if not self.offer.shared:
            return device
        mebibytes = math.ceil(dict(self.ask.capacity).get("memory", 0) / MEBIBYTE)
        consumed = (("memory", Fraction(mebibytes * MEBIBYTE)),) if self.offer.mps else ()
        return replace(device, share_id="share", consumed=consumed)

    @property
    def fits_one_device(self) -> bool:
        if not self.offer.shared or self.distinct:
            return False
        stated = [int(it) for it in self.facts.get("replicas", ()) if it.isdecimal()]
        return not self.offer.mps or (self.ask.count or 1) <= max(
            stated or [most_mps_clients(self.offer.device)]
        )


def refusal_of(choices: Sequence[Choice], config: DeviceConfig | None, budget: Budget) -> Refusal | None:
    """Return why prepare refuses these devices under this config, however their UUIDs fall."""
    claim, first = Claim(Ref("", "", ""), (), (config,) if config else ()), None
    for identified in _identified(choices, config):
        budget.spend(len(identified))
        offers = [_offer(choice, f"gpu-{at}", uuid) for at, (choice, uuid) in enumerate(identified)]
        devices = [(choice.allocated, it.device) for (choice, _), it in zip(identified, offers, strict=True)]
        try:
            plan_claim(claim, devices, {offer.device.name: offer for offer in offers}, RECENT_DRIVER)
        except Refusal as refusal:
            first = first or refusal.with_traceback(None)
        else:
            return None
    return first


def device_keys(config: DeviceConfig | None) -> list[str]:
    """Return the UUIDs and positions by which a config limits single devices."""
    wish = config.sharing if config else None
    return [key for key, _ in wish.device_memory_limits] if isinstance(wish, Mps) else []


def _identified(choices: Sequence[Choice], config: DeviceConfig | None) -> Iterator[list[tuple[Choice, str]]]:
    """Yield each way of giving the devices the UUIDs and positions that the config names."""
    keys, identity = device_keys(config), _IDENTITIES.get(config.kind if config else ConfigKind.GPU)
    named = [key for key in keys if identity and identity.fullmatch(key) and _may_be_got(key, choices)]
    positions = [int(key) for key in keys if _POSITION.fullmatch(key)]
    enough = min(max(len(named), max(positions, default=0) + 1), MOST_DEVICES)
    counts = [
        1 if it.fits_one_device else it.ask.count or (1 if it.offer.shared else enough) for it in choices
    ]
    if not keys:  # Two devices then show all that more would.
        counts = [min(count, 2) for count in counts]
    named = named[: sum(counts)]
    spare = sum(counts) - len(named)
    for before in range(spare + 1 if named and positions else 1):
        # These sort before and after any UUID.
        uuids = [f"{'!' if at < before else '~'}{at:02}" for at in range(spare)]
        for order in _orders(counts):
            yield [
                (choices[at], named[0] if named and choices[at].fits_one_device else uuid)
                for at, uuid in zip(order, sorted([*named, *uuids]), strict=True)
            ]
            if not keys:
                return


def _may_be_got(uuid: str, choices: Sequence[Choice]) -> bool:
    return any(uuid in choice.facts.get("uuid", [uuid]) for choice in choices)


def _orders(counts: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """Yield each distinct sequence in which every index appears as often as its count says."""
    if not any(counts):
        yield ()
    for first in (at for at, count in enumerate(counts) if count):
        rest = [count - (at == first) for at, count in enumerate(counts)]
        yield from ((first, *order) for order in _orders(rest))


def _offer(choice: Choice, name: str, uuid: str) -> Offer:
    offer, card = choice.offer, choice.offer.device.card
    card = replace(card, uuid=uuid, partitions=tuple(replace(it, uuid=uuid) for it in card.partitions))
    offer = replace(offer, device=NodeDevice(name, card, True, offer.device.placement))
    if offer.sharing is Sharing.MPS and choice.fits_one_device:
        return replace(offer, replicas=max(offer.replicas, choice.ask.count or 1))
    return offer
