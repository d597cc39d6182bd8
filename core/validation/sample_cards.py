"""The cards on which a claim or a config is tried.

What fails on the known models probably fails everywhere. What fails on the best conceivable cards certainly
does, so only that is an error.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from core.cards import Card, Driver
from core.config import Config, MigLayout
from core.mig import Partition, Placement, Profile
from core.node.inventory import NodeDevice
from core.node.policy import Policy
from core.offering.division import divide
from core.offering.offers import Offer
from core.problems import Problem
from core.quantity import MEBIBYTE, whole_mebibytes
from core.report import Door

PROFILE_NAME = re.compile(r"(?P<slices>[0-9]{1,2})g\.(?P<gigabytes>[0-9]{1,4})gb([-+][a-z.]+)?")
MOST_PARTITIONS = 8
RECENT_DRIVER = Driver(None, None, "")

_BOUNDLESS_BYTES = 2**60
_ANY_PROFILE = Profile("MIG", 0, 1, 1, (0,), MOST_PARTITIONS, _BOUNDLESS_BYTES, 1)
BEST_CARD = Card(
    "GPU-", 0, 0, None, None, "Hopper", None, _BOUNDLESS_BYTES, mig_capable=True, mig_profiles=(_ANY_PROFILE,)
)
"""It stands for every model that gpudra does not know."""


def at_its_best(model: Card) -> Card:
    """Return a known model with as much memory as any card of it can report."""
    memory = model.memory_bytes
    if memory and not model.mig_capable:
        # On GDDR memory ECC takes a sixteenth, and can be switched off. Known cards with MIG have HBM.
        memory = whole_mebibytes(memory * 107 // 100)
    return replace(model, memory_bytes=memory, mig_profiles=tuple(map(_largest, model.mig_profiles)))


def card_with_profile(name: str) -> Card | None:
    """Return the best card that has this profile, or None if no profile is spelt so."""
    if not PROFILE_NAME.fullmatch(name):
        return None
    return replace(BEST_CARD, mig_profiles=(_largest(replace(_ANY_PROFILE, name=name)),))


def _largest(profile: Profile) -> Profile:
    """The size shifts between drivers, but the driver's own part keeps it below that in the name."""
    found = PROFILE_NAME.fullmatch(profile.name)
    return replace(profile, memory_bytes=int(found["gigabytes"]) * 1024**3 - MEBIBYTE) if found else profile


def partitioned(card: Card, profile: Profile, count: int = 1) -> Card:
    """Return the card in MIG mode with this many partitions, whose places do not matter here."""
    partitions = (Partition(Placement(profile, at), at, 0, f"MIG-{at}") for at in range(count))
    return replace(card, mig_enabled=True, partitions=tuple(partitions))


def in_every_form(cards: Iterable[Card]) -> Iterator[Card]:
    """Yield each card whole, and with a partition of each profile."""
    for card in cards:
        yield card
        yield from (partitioned(card, profile) for profile in card.mig_profiles)


def divided(
    cards: Sequence[Card], config: Config, door: Door, mig: MigLayout = MigLayout.STATIC
) -> tuple[list[Offer], list[Problem]]:
    """Return what an agent makes of these cards, in a cluster that has every feature."""
    devices = [
        NodeDevice(f"gpu-{number}", card, time_slice_configurable=True) for number, card in enumerate(cards)
    ]
    return divide(devices, Policy(config, door, "", mig, dra_served=True), RECENT_DRIVER)
