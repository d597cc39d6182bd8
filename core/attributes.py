"""How a node's cards are described to the scheduler. Names and formats are those of NVIDIA's DRA driver."""

import re
from collections.abc import Sequence
from fractions import Fraction

from core.cards import Card, Driver
from core.devices import Attribute, Device, Version
from core.inventory import Gpu, Inventory

_LONGEST_STRING_BYTES = 64


def describe_devices(inventory: Inventory) -> tuple[Device, ...]:
    if inventory.driver is None:
        return ()
    groups = nvlink_groups([gpu.card for gpu in inventory.gpus])
    return tuple(_describe(gpu, inventory.driver, groups[gpu.card.uuid]) for gpu in inventory.offered)


def nvlink_groups(cards: Sequence[Card]) -> dict[str, int]:
    """By UUID, the lowest index among the cards that each card reaches over NVLink, itself included."""
    groups: list[tuple[set[str], list[Card]]] = []
    for card in cards:
        ends, members = {card.pci_bus_id or card.uuid, *card.nvlinks}, [card]
        for joined in [group for group in groups if group[0] & ends]:
            groups.remove(joined)
            ends, members = ends | joined[0], members + joined[1]
        groups.append((ends, members))
    return {card.uuid: min(peer.index for peer in members) for _, members in groups for card in members}


def _describe(gpu: Gpu, driver: Driver, nvlink_group: int) -> Device:
    card = gpu.card
    attributes: dict[str, Attribute | None] = {
        "type": "gpu",
        "uuid": card.uuid,
        "productName": card.product_name,
        "brand": card.brand,
        "architecture": card.architecture,
        "cudaComputeCapability": _version(card.compute_capability),
        "driverVersion": _version([int(part) for part in re.findall("[0-9]+", driver.version or "")]),
        "cudaDriverVersion": _version(driver.cuda_version),
        "addressingMode": card.addressing_mode,
        "resource.kubernetes.io/pciBusID": card.pci_bus_id,
        "resource.kubernetes.io/pcieRoot": card.pci_path[0] if card.pci_path else None,
        "resource.kubernetes.io/numaNode": card.numa_node,
        "numaNode": card.numa_node,
        "index": card.index,
        "minor": card.minor,
        "migCapable": card.mig_capable,
        "nvlinkGroup": nvlink_group,
        # False until known, never absent: a selector that meets a missing attribute stops its pod everywhere.
        "timeSliceConfigurable": bool(gpu.time_slice_configurable),
    }
    return Device(
        gpu.name,
        {name: _within_limit(value) for name, value in attributes.items() if value is not None},
        {} if card.memory_bytes is None else {"memory": Fraction(card.memory_bytes)},
    )


def _version(numbers: Sequence[int] | None) -> Version | None:
    """Exactly three numbers with no leading zeros: anything else gets the whole slice rejected."""
    return Version(".".join(map(str, [*numbers, 0, 0][:3]))) if numbers else None


def _within_limit(value: Attribute) -> Attribute:
    if isinstance(value, str):
        return value.encode()[:_LONGEST_STRING_BYTES].decode(errors="ignore")
    return value
