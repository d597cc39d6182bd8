"""Describes a node's devices as its ResourceSlices list them, in the names and formats of NVIDIA's driver.

A shared device is published in two forms. The scheduler takes the first device that fits, so claims spread
over GPUs only if each replica is a device. A claim can also ask for a number of `shares`, which takes one
shareable device for the whole GPU. The scheduler counts the two forms apart, so each lists only the room that
the holders of the other leave.

Placeholder devices work around kubernetes#133705, in Kubernetes 1.34 with consumable capacity on. For a
request's nth device that scheduler also checks the capacity of the slice's nth, whichever that is, and
crashes if there is none. Large devices that no class selects always pass that check, and leave the right
device to decide.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import assert_never

from core.model.checkpoint import DeviceHold, DeviceKind
from core.model.claim_spec import MAX_DEVICES
from core.model.config import Sharing
from core.model.gpu import DriverInfo, Gpu
from core.model.quantity import MEBIBYTE, whole_mebibytes
from core.model.releases import SAFE_DEVICES_PER_SLICE, WRONG_DEVICE_CHECKED, Release, SliceSupport
from core.model.resource_slice import (
    PLACEHOLDER,
    SHARES,
    Attribute,
    Device,
    Feature,
    RequestPolicy,
    Taint,
    Version,
    replica_name,
)
from core.node.allocatable.mig import capacities
from core.node.allocatable.offers import DeviceOffer
from core.node.inventory import NodeDevice

_LONGEST_STRING_BYTES = 64
# This counts attributes and capacities together. One device with more gets its whole slice rejected.
_MAX_ENTRIES = 32
_SLICE_CAPACITY = "memorySlice"

_ZERO, _ONE = Fraction(0), Fraction(1)

_PLACEHOLDER_VALUES: dict[type, Attribute] = {bool: False, int: -1, str: "", Version: Version("0.0.0")}
_PLACEHOLDER_TAINT = Taint("gpudra.dev/placeholder")


def nvlink_groups(gpus: Sequence[Gpu]) -> dict[str, int]:
    """Return by UUID the lowest index among the GPUs that each reaches over NVLink, itself included."""
    groups: list[tuple[set[str], list[Gpu]]] = []
    for gpu in gpus:
        ends, members = {gpu.pci_bus_id or gpu.uuid, *gpu.nvlinks}, [gpu]
        for other_ends, others in [group for group in groups if group[0] & ends]:
            groups.remove((other_ends, others))
            ends, members = ends | other_ends, members + others
        groups.append((ends, members))
    return {gpu.uuid: min(peer.index for peer in members) for _, members in groups for gpu in members}


def slice_device(device: NodeDevice, driver: DriverInfo, nvlink_group: int) -> Device:
    """Return the device with its attributes and capacities, before any sharing, counters or taints."""
    gpu = device.gpu
    attributes: dict[str, Attribute | None] = {
        "type": device.kind.value,
        "uuid": device.uuid,
        "productName": gpu.product_name,
        "brand": gpu.brand,
        "architecture": gpu.architecture,
        "cudaComputeCapability": _version(gpu.compute_capability),
        "driverVersion": _version([int(part) for part in re.findall("[0-9]+", driver.version or "")]),
        "cudaDriverVersion": _version(driver.cuda_version),
        "addressingMode": gpu.addressing_mode,
        "resource.kubernetes.io/pciBusID": gpu.pci_bus_id,
        "resource.kubernetes.io/pcieRoot": gpu.pci_path[0] if gpu.pci_path else None,
        "resource.kubernetes.io/numaNode": gpu.numa_node,
        "numaNode": gpu.numa_node,
        "index": gpu.index,
        "nvlinkGroup": nvlink_group,
        **_attributes_of_kind(device),
    }
    return Device(
        device.name,
        {name: _within_limit(value) for name, value in attributes.items() if value is not None},
        {name: Fraction(amount) for name, amount in _capacity(device).items() if amount is not None},
    )


def within_entry_limit(device: Device) -> Device:
    """Drop the memory slices from the capacities of a device that has too many entries.

    Only the biggest MIG partition has, when it is shared, and it spans all memory slices anyway.
    """
    if len(device.attributes) + len(device.capacity) <= _MAX_ENTRIES:
        return device
    kept = [name for name in device.capacity if not name.startswith(_SLICE_CAPACITY)]
    return replace(
        device,
        capacity={name: device.capacity[name] for name in kept},
        policies={name: policy for name, policy in device.policies.items() if name in kept},
    )


def _attributes_of_kind(device: NodeDevice) -> dict[str, Attribute | None]:
    """Return the attributes of one kind. A MIG partition has few, to leave room for its capacities."""
    match device.kind:
        case DeviceKind.GPU:
            return {
                "minor": device.gpu.minor,
                "migCapable": device.gpu.mig_capable,
                # False until known, never absent: a selector that meets a missing attribute stops its pod
                # everywhere.
                "timeSliceConfigurable": bool(device.time_slice_configurable),
            }
        case DeviceKind.MIG:
            return {"parentUUID": device.gpu.uuid, "profile": device.mig_placement.profile.name}
        case _:
            assert_never(device.kind)


def _capacity(device: NodeDevice) -> Mapping[str, int | None]:
    match device.kind:
        case DeviceKind.GPU:
            return {"memory": device.gpu.memory_bytes}
        case DeviceKind.MIG:
            placement = device.mig_placement
            slices = placement.span if device.partition else ()
            return capacities(placement.profile) | {f"{_SLICE_CAPACITY}{number}": 1 for number in slices}
        case _:
            assert_never(device.kind)


def _version(numbers: Sequence[int] | None) -> Version | None:
    """Return exactly three numbers with no leading zeros: anything else gets the whole slice rejected."""
    return Version(".".join(map(str, [*numbers, 0, 0][:3]))) if numbers else None


def _within_limit(value: Attribute) -> Attribute:
    if isinstance(value, str):
        return value.encode()[:_LONGEST_STRING_BYTES].decode(errors="ignore")
    return value


@dataclass(frozen=True)
class SharesTaken:
    """Says what claims hold of one shared device."""

    replicas: tuple[str, ...] = ()
    """These are the names of replica devices."""
    shares: int = 0
    """These were allocated from the shareable device."""
    any_by_default: bool = False
    """It is true if a claim that named no shares has one, from when the GPU had no replica devices."""


def taken_by(holds: Iterable[DeviceHold]) -> dict[str, SharesTaken]:
    """Return what is taken of each shared device that any claim holds, by the device's name."""
    by_device = defaultdict[str, list[DeviceHold]](list)
    for hold in (hold for hold in holds if hold.is_dra_share):
        by_device[hold.device].append(hold)
    return {
        device: SharesTaken(
            replicas=tuple(sorted(hold.allocated or "" for hold in device_holds if hold.allocated != device)),
            shares=sum(hold.shares or 1 for hold in device_holds if hold.allocated == device),
            any_by_default=any(hold.shares is None for hold in device_holds if hold.allocated == device),
        )
        for device, device_holds in by_device.items()
    }


def replica_devices(device: Device, offer: DeviceOffer, taken: SharesTaken, consumable: bool) -> list[Device]:
    """Return the replicas that are held, and as many free ones as there is room for."""
    if offer.sharing is Sharing.MEMORY:
        return []
    room = offer.replicas - len(taken.replicas) - taken.shares
    if consumable and _is_all_shares(offer, taken):
        room = 0
    names, held = [replica_name(device.name, number) for number in range(offer.replicas)], set(taken.replicas)
    # The last stay listed, since the controller gives those to claims that the agent has not seen yet.
    free = [name for name in reversed(names) if name not in held]
    listed = held.union(free[: max(room, 0)])
    replica = _as_replica(device, offer) if consumable else device
    return [replace(replica, name=name) for name in names if name in listed]


def shareable_device(device: Device, offer: DeviceOffer, taken: SharesTaken) -> Device | None:
    """Return the device that gives out shares, if there is one. It needs consumable capacity."""
    room = offer.replicas - len(taken.replicas)
    if room < 1:
        return None
    if _is_all_shares(offer, taken):
        return _in_shares(device, offer, room)
    if offer.mps:
        return None
    # A default that can never be met keeps out the claims that name no shares, which would overbook the GPU.
    return _in_shares(device, offer, room, default=offer.replicas + 1)


def _is_all_shares(offer: DeviceOffer, taken: SharesTaken) -> bool:
    """Return whether the device is published as shares alone, without free replica devices.

    The first release published all replicas that way. A GPU stays so while claims hold such shares.
    """
    return offer.sharing is Sharing.MEMORY or taken.any_by_default or bool(offer.mps and taken.shares)


def _as_replica(device: Device, offer: DeviceOffer) -> Device:
    """Give a replica its one share: a selector that meets a missing capacity stops its pod everywhere."""
    if offer.mps:
        # Only a shareable device can keep a request for memory within what the daemon gives a client.
        return _in_shares(device, offer, 1)
    return replace(device, capacity={**device.capacity, SHARES: _ONE})


def _in_shares(device: Device, offer: DeviceOffer, shares: int, default: int = 1) -> Device:
    """Make the device shareable. Other capacities default to zero, or one claim would take all of them."""
    capacity = {**device.capacity, SHARES: Fraction(shares)}
    policies = {name: RequestPolicy(_ZERO, minimum=_ZERO) for name in capacity}
    # The server refuses a step that leads beyond the capacity.
    policies[SHARES] = RequestPolicy(Fraction(default), minimum=_ONE, step=_ONE if shares > 1 else None)
    if offer.sharing is Sharing.MEMORY:
        mebibyte = Fraction(MEBIBYTE)
        capacity["memory"] = Fraction(whole_mebibytes(capacity["memory"]))
        policies["memory"] = RequestPolicy(capacity["memory"], minimum=mebibyte, step=mebibyte)
    elif mps := offer.mps:
        # The daemon gives every client one replica's part, so the scheduler must promise no more.
        policies[SHARES] = RequestPolicy(_ONE, valid_values=(_ONE,))
        if most := mps.limits.memory_bytes:
            policies["memory"] = RequestPolicy(_ZERO, minimum=_ZERO, maximum=Fraction(most))
    return replace(device, capacity=capacity, shareable=True, policies=policies)


def scheduler_checks_wrong_device(
    support: SliceSupport, kubelet_release: Callable[[], Release | None]
) -> bool:
    """Return whether the scheduler may have the bug. The kubelet is asked for only if that matters."""
    if WRONG_DEVICE_CHECKED.needs not in support.features:
        return False
    # In an upgrade the scheduler may be a release behind the API server, but never behind a kubelet.
    major, minor, *_ = support.release
    kubelet = kubelet_release()
    oldest = max((major, minor - 1, 0), kubelet) if kubelet else support.release
    return any(map(WRONG_DEVICE_CHECKED.fixed_in, (support.release, oldest)))


def placeholders_needed(devices: Sequence[Device]) -> int:
    """Return how many must lead each slice: as many as one request could get, or none if all are alike."""
    if all(it.capacity == devices[0].capacity and not (it.shareable or it.counters) for it in devices):
        return 0 if len(devices) <= SAFE_DEVICES_PER_SLICE else MAX_DEVICES
    # That scheduler may give one request several shares of a device, so each share counts.
    return min(sum(int(device.capacity.get(SHARES, 1)) for device in devices), MAX_DEVICES)


def with_placeholders(
    devices: tuple[Device, ...], slice_number: int, count: int, support: SliceSupport
) -> tuple[Device, ...]:
    """Return one slice's devices, led by this many placeholders. A slice without devices gets none."""
    if not (count and devices):
        return devices
    taints = (_PLACEHOLDER_TAINT,) if Feature.DEVICE_TAINTS in support.features else ()
    model = replace(_placeholder_for(devices), taints=taints)
    return (*(replace(model, name=f"placeholder-{slice_number}-{n}") for n in range(count)), *devices)


def _placeholder_for(devices: Sequence[Device]) -> Device:
    """Return a placeholder that has every attribute of these devices, and their largest capacities."""
    # A selector that meets a missing attribute stops its pod everywhere.
    attributes = {
        name: _PLACEHOLDER_VALUES[type(value)] for it in devices for name, value in it.attributes.items()
    }
    capacity: dict[str, Fraction] = {}
    for name, amount in (each for device in devices for each in device.capacity.items()):
        if not name.startswith(_SLICE_CAPACITY):  # A device has no room for them too.
            capacity[name] = max(amount, capacity.get(name, amount))
    return Device("", {**attributes, "type": PLACEHOLDER}, capacity)
