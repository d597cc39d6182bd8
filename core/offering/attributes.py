"""How a node's cards are described to the scheduler. Names and formats are those of NVIDIA's DRA driver."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import assert_never

from core.cards import Card, Driver
from core.devices import Attribute, Device, Version
from core.node.inventory import NodeDevice
from core.offering.partitioning import capacities
from core.records import DeviceKind

_LONGEST_STRING_BYTES = 64
# Attributes and capacities together. One device with more gets its whole slice rejected.
_MOST_ENTRIES = 32
_SLICE_CAPACITY = "memorySlice"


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


def describe(device: NodeDevice, driver: Driver, nvlink_group: int) -> Device:
    card = device.card
    attributes: dict[str, Attribute | None] = {
        "type": device.kind.value,
        "uuid": device.uuid,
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
        "nvlinkGroup": nvlink_group,
        **_attributes_of_kind(device),
    }
    return Device(
        device.name,
        {name: _within_limit(value) for name, value in attributes.items() if value is not None},
        {name: Fraction(amount) for name, amount in _capacity(device).items() if amount is not None},
    )


def within_entry_limit(device: Device) -> Device:
    """The biggest partition, when it is shared, has no room to list its slices, which are all of them."""
    if len(device.attributes) + len(device.capacity) <= _MOST_ENTRIES:
        return device
    kept = [name for name in device.capacity if not name.startswith(_SLICE_CAPACITY)]
    return replace(
        device,
        capacity={name: device.capacity[name] for name in kept},
        policies={name: policy for name, policy in device.policies.items() if name in kept},
    )


def _attributes_of_kind(device: NodeDevice) -> dict[str, Attribute | None]:
    """A partition goes without the whole card's, since it needs the room for its capacities."""
    match device.kind:
        case DeviceKind.GPU:
            return {
                "minor": device.card.minor,
                "migCapable": device.card.mig_capable,
                # False until known, never absent: a selector that meets a missing attribute stops its pod
                # everywhere.
                "timeSliceConfigurable": bool(device.time_slice_configurable),
            }
        case DeviceKind.MIG:
            return {"parentUUID": device.card.uuid, "profile": device.mig_placement.profile.name}
        case _:
            assert_never(device.kind)


def _capacity(device: NodeDevice) -> Mapping[str, int | None]:
    match device.kind:
        case DeviceKind.GPU:
            return {"memory": device.card.memory_bytes}
        case DeviceKind.MIG:
            placement = device.mig_placement
            slices = placement.span if device.partition else ()
            return capacities(placement.profile) | {f"{_SLICE_CAPACITY}{number}": 1 for number in slices}
        case _:
            assert_never(device.kind)


def _version(numbers: Sequence[int] | None) -> Version | None:
    """Exactly three numbers with no leading zeros: anything else gets the whole slice rejected."""
    return Version(".".join(map(str, [*numbers, 0, 0][:3]))) if numbers else None


def _within_limit(value: Attribute) -> Attribute:
    if isinstance(value, str):
        return value.encode()[:_LONGEST_STRING_BYTES].decode(errors="ignore")
    return value
